"""What holds on both forges: the local one, and GitHub's stand-in."""

from types import SimpleNamespace

import pytest

from tests.support.github.hub import USER


@pytest.fixture(params=["local", "github"])
def forge(request, project):
    if request.param == "local":
        forge = SimpleNamespace(keys={"kind": "local"}, branches=project.upstream, pulls=project.local_pulls)
        forge.merge_by_hand = lambda head: project.upstream.git("update-ref", "refs/heads/main", head)
    else:
        github = request.getfixturevalue("github")
        forge = SimpleNamespace(keys=github.forge, branches=github.hub.repositories[USER])
        forge.pulls = lambda: [vars(pull) for pull in github.hub.pulls]
        forge.merge_by_hand = lambda head: github.hub.pulls_merge(1, head, "merge")
    project.playbook(forge=forge.keys, checks={"unit": "test -e src/feature.txt"})
    return forge


def results(answer):
    return [record.step for record in answer.records() if record.code != "INTENT"]


def test_run_waits_for_a_person_and_then_merges_that_head(project, forge):
    base = project.move_upstream({"new.txt": "x\n"})
    waiting = project("run")
    assert waiting.exit_code == 4
    assert waiting["next"].split()[1] == "approve"
    assert project.upstream.head == base
    assert results(project("run")) == ["port", "check", "pr", "ci", "review", "ready"]
    assert project("merge").exit_code == 4
    assert project("approve").outcome == (4, "NO_TERMINAL")
    assert project.approve("yes").outcome == (4, "NOT_CONFIRMED")

    approval = project.approve()
    assert approval["approver"] == "Tester <tester@localhost>"
    assert approval["selfApproval"] is True
    done = project("run")
    assert done.exit_code == 0
    assert done["next"] is None
    assert done.step("merge")["mergedCommit"] == project.upstream.head
    assert project.upstream.git("diff", "main", waiting["head"]) == ""
    verified = project("evidence.verify", "--expect-head", approval["evidenceDigest"])
    assert verified.exit_code == 0
    assert verified["rehearsal"] is False
    assert len(verified["laterRecords"]) == 3
    (pull,) = forge.pulls()
    assert pull["draft"] is False
    assert verified["digest"] in pull["body"]


def test_a_new_commit_voids_everything_and_updates_the_one_pull_request(project, forge):
    project("run")
    project.approve()
    head = project.checkout.commit("More", {"more": "x\n"})
    status = project("status")
    assert status.exit_code == 3
    assert set(status.states.values()) == {"STALE", "NOT_RUN"}
    assert project("merge").exit_code == 3
    assert project("review").exit_code == 3
    assert project("run").exit_code == 4
    assert len(forge.pulls()) == 1
    assert forge.branches.git("rev-parse", "rollproof/feature") == head


def test_merge_refuses_a_moved_upstream_and_run_ports_again(project, forge):
    project("run")
    project.approve()
    moved = project.move_upstream({"new.txt": "x\n"})
    assert project("run").outcome == (1, "UPSTREAM_MOVED")
    assert project.upstream.head == moved
    assert project("status").states["port"] == "STALE"
    assert project.roll_out().step("port")["base"] == moved


@pytest.mark.parametrize(("name", "verdict"), [("harmless", "PASS"), ("poison", "FAIL")])
def test_a_merged_tree_that_was_not_checked_is_checked(project, forge, name, verdict):
    project.playbook(forge=forge.keys | {"allowMovedUpstream": True}, checks={"unit": "test ! -e poison"})
    project("run")
    project.approve()
    project.move_upstream({name: "x\n"})
    answer = project("run")
    assert answer.states["merge"] == "PASS"
    assert answer.states["recheck"] == verdict
    assert answer["verdict"] == verdict
    assert answer.records()[-1].subject.commit == project.upstream.head != answer["head"]


def test_someone_elses_push_is_neither_merged_nor_overwritten(project, forge):
    project("run")
    project.approve()
    theirs = project.maintainer.commit("Theirs", {"theirs": "x"})
    project.maintainer.git("push", "--force", forge.branches.path, "HEAD:rollproof/feature")
    assert project("merge").outcome == (1, "HEAD_MOVED")
    assert project("pr").outcome == (1, "BRANCH_MOVED")
    assert forge.branches.git("rev-parse", "rollproof/feature") == theirs
    assert project("status").states["approve"] == "STALE"


def test_a_required_check_that_did_not_run_is_no_pass(project, forge):
    project.playbook(forge=forge.keys | {"requiredChecks": ["audit"], "timeout": "100ms"})
    assert project("run").outcome == (3, "REQUIRED_CHECK_MISSING")


def test_a_merge_of_an_older_head_is_noticed_by_any_step_and_says_what_it_lacks(project, forge):
    merged = project("run")["head"]
    project.checkout.commit("A late fix", {"fix": "x"})
    project("port")
    forge.merge_by_hand(merged)
    assert project("port").outcome == (2, "ROLLOUT_CLOSED")
    assert project("run").outcome == (2, "ROLLOUT_CLOSED")
    answer = project("status")
    assert answer["head"] == merged
    assert answer.step("merge")["sourceMoved"] is True
    assert "is not merged" in answer.step("merge")["summary"]
