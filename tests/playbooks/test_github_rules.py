"""Merging on the GitHub stand-in: the branch's rules hold for every token, and an approval is a second person's."""

import pytest

from tests.support.github.server import refusal


def test_a_pull_request_that_a_rule_blocks_waits_though_the_token_could_merge_it(github, project):
    github.hub.required_approvals = 1

    blocked = project.roll_out()

    assert blocked.outcome == (4, "MERGE_BLOCKED")
    assert "approving review" in blocked.text
    assert github.count("pulls_merge") == 0
    github.hub.review("maintainer", "APPROVED", github.hub.pulls[0].head)
    assert project("run").exit_code == 0


def test_a_rule_that_wants_a_current_head_leads_to_a_new_port(github, project):
    github.hub.must_be_current = True
    project.playbook(forge=github.forge | {"allowMovedUpstream": True})
    first = project("run")["head"]
    github.hub.review("maintainer", "APPROVED", first)
    assert project("approve").exit_code == 0
    project.move_upstream({"later.txt": "x\n"})

    assert project("merge").outcome == (1, "UPSTREAM_MOVED")
    assert github.hub.merges == 0
    assert project("run")["head"] != first


def test_a_queue_from_branch_protection_is_joined_and_remembered(github, project):
    github.hub.has_classic_queue = True
    project.playbook(forge=github.forge | {"timeout": "1s"})
    assert project.roll_out().outcome == (3, "MERGE_ENQUEUED")
    project.move_upstream({"ahead-in-the-queue": "x\n"})

    assert project("run").outcome == (3, "MERGE_ENQUEUED")
    assert (github.count("pulls_merge"), github.count("pulls_merge_async"), github.count("push")) == (0, 1, 1)


def test_a_merge_that_is_already_in_progress_is_waited_for(github, project):
    hub = github.hub

    def finish_later():
        github.before["pulls_get"] += [None, None, None, lambda: hub.merge(hub.pulls[0], "merge")]
        refusal(405, "Merge already in progress")()

    github.before["pulls_merge"].append(finish_later)

    assert project.roll_out().exit_code == 0
    assert hub.merges == 1


@pytest.mark.parametrize("author", ["writer", None], ids=["a known author", "an unknown author"])
def test_the_author_behind_a_bots_pull_request_is_not_the_second_person(github, project, author):
    hub = github.hub
    hub.pull_author = {"login": "github-actions[bot]", "type": "Bot"}
    hub.commit_author = author
    project.playbook(forge=github.forge, approval={"allowSelf": False})
    head = project("run")["head"]

    hub.review("writer", "APPROVED", head)
    assert project("run").exit_code == 4

    hub.review("maintainer", "APPROVED", head)
    assert project("run").exit_code == (0 if author else 4)


def test_a_check_that_is_always_red_can_be_ignored_after_a_maintainers_merge(github, project):
    hub = github.hub
    assert project("run").exit_code == 4
    hub.status(hub.pulls[0].head, "Vercel", "failure")
    assert project("ci").outcome == (1, "CI_FAILED")
    hub.merge(hub.pulls[0], "squash")
    assert project("run").exit_code == 1

    project.playbook(forge=github.forge | {"ignoreChecks": ["Vercel"]})

    assert project("run").exit_code == 0


def test_an_ignored_check_is_listed_as_relaxed_and_cannot_be_required(github, project):
    forge = github.forge | {"ignoreChecks": ["Vercel"]}
    project.playbook(forge=forge)
    assert project("run").exit_code == 4
    assert "ignored, whatever their result: Vercel" in github.hub.pulls[0].body

    project.playbook(forge=forge | {"requiredChecks": ["Vercel"]})
    assert project("status").outcome == (2, "BAD_PLAYBOOK")
