"""A rollout through the GitHub stand-in. test_forges.py has the tests that both forges share."""

import pytest
import yaml

from tests.support.github.hub import OWNER, USER
from tests.support.github.server import TOKEN, hang_up, refusal

QUEUE = {"type": "merge_queue"}


def test_a_fork_pull_request_is_merged_and_no_token_is_kept(github, project, home):
    project.playbook(forge=github.forge, checks={"environment": "env"})
    github.hub.lag = 4
    project("run")
    (pull,) = github.hub.pulls
    assert pull.owner == USER
    assert pull.title == "Add the feature"
    assert pull.draft is False
    pull.body = f"A person's words.\r\n\r\n{pull.body}\r\nAnd more."
    project.checkout.commit("More", {"more": "x\n"})
    done = project.roll_out()
    assert done.exit_code == 0
    assert done.step("merge")["mergedCommit"] == project.upstream.head
    assert github.hub.lag == 0
    assert pull.body.startswith("A person's words.")
    assert pull.body.endswith("And more.")
    assert pull.body.count("rollproof:begin") == 1
    assert project("evidence.verify")["digest"] in pull.body
    assert not [path for path in home.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
    assert not [record for record in done.records() if TOKEN in record.model_dump_json()]


def test_a_branch_in_the_repository_itself_is_merged_as_its_settings_allow(github, project):
    project.playbook(forge=github.forge | {"pushRemote": "upstream"})
    github.hub.settings = {"allow_merge_commit": False}
    base = project.upstream.head
    assert project.roll_out().exit_code == 0
    assert github.hub.pulls[0].owner == OWNER
    assert project.upstream.git("log", "-1", "--format=%P") == base


@pytest.mark.parametrize(
    ("forge", "variables", "outcome"),
    [
        ({"pushRemote": "upstream"}, {}, (1, "NO_WRITABLE_REMOTE")),
        ({"pushRemote": "nowhere"}, {}, (1, "NO_WRITABLE_REMOTE")),
        ({"repo": "acme/other"}, {}, (2, "BAD_FORGE")),
        ({"apiUrl": None}, {}, (2, "BAD_FORGE")),
        ({}, {"GH_TOKEN": ""}, (3, "NO_TOKEN")),
        ({}, {"GH_TOKEN": "expired-token"}, (3, "TOKEN_REJECTED")),
    ],
)
def test_a_forge_that_cannot_be_used_is_named(github, project, forge, variables, outcome):
    github.writable = {USER}
    project.playbook(forge={key: value for key, value in (github.forge | forge).items() if value})
    assert project("run", **variables).outcome == outcome
    assert github.count("push") == 0


def test_doctor_checks_the_token(github, project):
    assert project("doctor").item("checks", "forge")["verdict"] == "PASS"
    assert project("doctor", GH_TOKEN="expired-token").item("checks", "forge")["code"] == "TOKEN_REJECTED"


def test_doctor_tries_the_reads_that_a_rollout_needs(github, project):
    for operation in ("checks_list_for_ref", "actions_list_workflow_runs_for_repo", "pulls_list"):
        github.before[operation].append(refusal(403, "Resource not accessible by personal access token"))

        assert project("doctor").item("checks", "forge")["code"] == "TOKEN_UNDER_SCOPED", operation


def test_a_repository_that_has_moved_is_named_before_anything_is_pushed(github, project):
    github.hub.settings = {"full_name": "neworg/widget"}

    answer = project("run")

    assert answer.outcome == (2, "BAD_FORGE")
    assert "moved to neworg/widget" in answer.text
    assert github.count("push") == 0


def test_a_fork_in_the_same_organisation_is_named_in_full(github, project):
    project.checkout.git("remote", "set-url", "fork", f"{github.url}/{OWNER}/widget-fork.git")

    assert project("run").exit_code == 4


def test_a_token_is_sent_over_https_only(project):
    project.playbook(forge={"kind": "github", "apiUrl": "http://code.example.invalid/api/v3"})
    assert project("status").outcome == (2, "BAD_PLAYBOOK")


def test_an_under_scoped_token_is_told_what_it_needs(github, project):
    needs = {"X-Accepted-GitHub-Permissions": "pull_requests=write"}
    github.before["pulls_create"].append(refusal(403, "Resource not accessible by personal access token", needs))
    answer = project("run")
    assert answer.outcome == (3, "TOKEN_UNDER_SCOPED")
    assert "pull_requests=write" in answer.text


def test_a_request_that_may_have_succeeded_is_looked_up_and_not_repeated(github, project):
    times_made_ready = []
    github.hub.on_ready = times_made_ready.append
    github.after["pulls_create"].append(refusal(502))
    github.after["graphql"].append(hang_up)
    github.before["pulls_merge"].append(refusal(503))
    github.after["pulls_merge"].append(refusal(504))
    assert project.roll_out().exit_code == 0
    assert [github.count(name) for name in ("pulls_create", "pulls_merge")] == [1, 2]
    assert len(times_made_ready) == 1
    assert len(github.hub.pulls) == 1
    assert github.hub.merges == 1


def test_a_push_in_the_last_moment_is_not_merged(github, project):
    project("run")
    project.approve()
    fork = github.hub.repositories[USER]
    github.before["pulls_merge"].append(lambda: fork.git("update-ref", "refs/heads/rollproof/feature", "main"))
    assert project("run").outcome == (1, "HEAD_MOVED")
    assert github.hub.merges == 0


def test_ci_is_bound_again_after_ready_and_before_the_merge(github, project):
    hub = github.hub
    hub.on_ready = lambda head: hub.workflow(head, "Full", {"full": "failure"})
    answer = project("run")
    assert answer.outcome == (1, "CI_FAILED")
    assert answer.states["ci"] == "FAIL"
    assert "Rollproof: FAIL" in hub.pulls[0].body
    hub.rerun(hub.suites[-1], {"full": "success"}, "success")
    assert project("run").exit_code == 4
    assert project.approve().exit_code == 0
    hub.require("audit")
    project.playbook(forge=github.forge | {"timeout": "100ms"})
    assert project("run").outcome == (3, "REQUIRED_CHECK_MISSING")
    assert hub.merges == 0
    hub.status(answer["head"], "audit", "success")
    assert project("run").exit_code == 0


def test_ci_that_only_starts_out_of_draft(github, project):
    hub = github.hub
    hub.on_ready = hub.on_head
    hub.on_head = lambda head: hub.workflow(head, "CI", {"test": "skipped"})
    assert project("run").outcome == (3, "NOTHING_RAN")
    forge = github.forge | {"ciAfterReady": True}
    project.playbook(forge=forge, criteria=[{"text": "Nothing shows this."}])
    assert project("run").outcome == (3, "REVIEW_NOT_PASSED")
    assert hub.pulls[0].draft is True
    project.playbook(forge=forge, criteria=[{"text": "CI passes.", "steps": ["ci"]}])
    done = project.roll_out()
    assert done.exit_code == 0
    assert list(done.states)[2:6] == ["pr", "ready", "ci", "review"]


def test_a_second_person_approves_with_a_review_of_that_head(github, project):
    project.playbook(forge=github.forge, approval={"allowSelf": False})
    hub = github.hub
    head = project("run")["head"]
    hub.review("of-an-older-head", "APPROVED", "0" * 40)
    hub.review("outsider", "APPROVED", head, permission="read")
    hub.review("helper[bot]", "APPROVED", head, kind="Bot")
    hub.review(USER, "APPROVED", head)
    hub.review("changed-their-mind", "APPROVED", head)
    hub.review("changed-their-mind", "DISMISSED", head)
    assert project("run").exit_code == 4

    approving = hub.review("maintainer", "APPROVED", head)
    github.before["repos_get_collaborator_permission_level"] += [refusal(403)] * 2
    assert project("run").exit_code == 4
    hub.review("maintainer", "COMMENTED", head)
    approval = project("approve")
    assert approval["approver"] == "maintainer"
    assert approval["selfApproval"] is False
    objection = hub.review("objector", "CHANGES_REQUESTED", head)
    assert project("run").outcome == (4, "CHANGES_REQUESTED")
    objection["state"] = approving["state"] = "DISMISSED"
    assert project("run").outcome == (4, "APPROVAL_WITHDRAWN")
    assert project("status").states["approve"] == "WAITING"

    approving["state"] = "APPROVED"
    project.playbook(forge=github.forge, approval={"allowSelf": False}, checks={"weaker": "true"})
    assert project("run").exit_code == 4
    assert hub.merges == 0
    hub.review("maintainer", "APPROVED", head)
    assert project("run").step("merge")["approved"] is True


def test_a_review_that_github_moves_to_a_new_head_does_not_approve_it(github, project):
    review = github.hub.review("maintainer", "APPROVED", project("run")["head"])
    project.move_upstream({"new.txt": "x\n"})
    project("port")
    answer = project("run")
    assert answer.exit_code == 4
    assert review["commit_id"] == answer["head"]
    assert github.hub.merges == 0


@pytest.mark.parametrize("method", ["squash", "rebase"])
def test_a_contributor_waits_for_a_maintainers_merge(github, project, method):
    project.checkout.commit("More", {"more": "x\n"})
    github.hub.permissions[USER] = "read"
    assert project.roll_out().outcome == (4, "MAINTAINER_MERGES")
    fork = github.hub.repositories[USER]
    project.maintainer.git("pull", "--ff-only", fork.path, "rollproof/feature")
    project.maintainer.commit("A maintainer's touch", {"touch": "x\n"})
    project.maintainer.git("push", fork.path, "HEAD:rollproof/feature")
    github.hub.pulls_merge(1, project.maintainer.head, method)
    fork.git("branch", "--delete", "--force", "rollproof/feature")
    answer = project("run")
    merge = answer.step("merge")
    assert answer.exit_code == 0
    assert merge["code"] == "FOUND_MERGED"
    assert merge["approved"] is False
    assert answer.states["recheck"] == "PASS"


def test_enqueued_is_not_merged(github, project):
    hub = github.hub
    hub.rules.append(QUEUE)
    project.playbook(forge=github.forge | {"timeout": "1s"})
    assert project.roll_out().outcome == (3, "MERGE_ENQUEUED")
    hub.pulls[0].queued = False
    github.after["graphql"] += [None, None, lambda: setattr(hub.pulls[0], "queued", False)]
    assert project("run").outcome == (3, "MERGE_NOT_SHOWN")
    assert hub.merges == 0

    hub.pulls[0].queued = True
    project.move_upstream({"ahead-in-the-queue": "x\n"})
    github.after["graphql"] += [None, lambda: hub.merge(hub.pulls[0], "squash")]
    answer = project("run")
    assert answer.exit_code == 0
    assert answer.states["recheck"] == "PASS"
    assert github.count("pulls_merge_async") == 2


def test_a_closed_or_retargeted_pull_request_is_not_replaced_or_merged(github, project):
    project("run")
    project.approve()
    pull = github.hub.pulls[0]
    project.upstream.git("branch", "release")
    pull.base = "release"
    assert project("run").outcome == (1, "PR_RETARGETED")
    pull.base = "main"
    pull.state = "closed"
    assert project("run").outcome == (1, "NOT_MERGEABLE")
    assert project("pr").outcome == (1, "PR_CLOSED")
    assert len(github.hub.pulls) == 1
    assert github.hub.merges == 0


def test_a_conflict_on_the_forge_leads_to_a_new_port(github, project):
    github.after["pulls_create"].append(lambda: project.move_upstream({"src/feature.txt": "theirs\n"}))
    assert project("run").outcome == (1, "PR_CONFLICTED")
    assert project("run").outcome == (1, "PORT_CONFLICT")


def test_init_finds_the_forge_and_the_fork(project):
    project.checkout.git("remote", "set-url", "upstream", "https://github.com/acme/widget.git")
    project.checkout.git("remote", "add", "origin", "git@github.com:contributor/widget.git")
    project.playbook_path.unlink()
    assert project("init").exit_code == 0
    written = yaml.safe_load(project.playbook_path.read_text())
    assert written["forge"] == {"kind": "github", "repo": "acme/widget", "pushRemote": "origin"}
