"""From each state in which a task stops, following its "Next:" line leads to a pass."""

import json

import pytest

from tests.support.repositories import Repo

BREAK = {"tools/hello": None, "tools/other": "x"}


def failed_check(releases):
    releases.branch("one", {"broken": "x", "tools/one": "x"})
    answer = releases("run")
    releases.checkout.commit("Fix", {"broken": None})
    return answer


def conflict(releases, task="run"):
    releases.branch("one", {"README.md": "ours\n"})
    releases.merge_by_hand("theirs", {"README.md": "theirs\n"})
    answer = releases(task)
    Repo(answer.step("port")["worktree"]).sh("echo both > README.md; git add README.md")
    return answer


def conflict_in_a_rehearsal(releases):
    resumed = releases.follow(conflict(releases, "rehearse"))
    assert resumed["next"] == "rollproof rehearse"
    return resumed


def moved_upstream(releases):
    releases.branch("one")
    releases.follow(releases("run", "--source", "one", "--name", "named"))
    releases.merge_by_hand("meanwhile")
    return releases("run", "--name", "named")


def unattested_criterion(releases):
    releases.branch("one")
    releases.checkout.write(
        "one.yaml", json.dumps({"extends": "rollout.yaml", "criteria": [{"text": "Fine.", "attest": True}]})
    )
    return releases("run", "--playbook", "one.yaml")


def nothing_to_port(releases):
    releases.branch("one")
    releases.checkout.git("push", "upstream", "one:main")
    return releases("run")


def automatic_rollback(releases, *flags):
    releases("deploy", "--env", "staging")
    releases.branch("one", BREAK)
    answer = releases.ship(*flags)
    releases.checkout.git("revert", "--no-edit", "HEAD")
    return answer


def automatic_rollback_under_a_given_name(releases):
    return automatic_rollback(releases, "--name", "named")


def server_that_does_not_start(releases):
    releases.merge_by_hand("bad", {"crash": "x"})
    answer = releases("deploy")
    releases.merge_by_hand("fix", {"crash": None})
    return answer


def server_stopped_before_a_step_by_hand(releases):
    releases.branch("one")
    releases.follow(releases.follow(releases.ship()))
    releases("runtime.stop", "--env", "staging")
    return releases("schema", "--source", "one", "--env", "staging")


def approval_that_a_later_commit_overtook(releases):
    releases.branch("one")
    releases.ship()
    releases.merge_by_hand("two")
    releases.follow(releases.follow(releases("deploy")))
    return releases("status")


def skipped_staging(releases):
    return releases("deploy", "--env", "production")


def staging_that_has_moved_on(releases):
    skipped = releases.merge_by_hand("one")
    releases.merge_by_hand("two")
    releases("deploy", "--env", "staging")
    return releases("deploy", "--env", "production", "--ref", skipped)


def nothing_deployed(releases):
    return releases("verify", "--env", "staging")


def held_environment(releases):
    releases("deploy", "--env", "staging")
    releases.merge_by_hand("bad")
    releases("deploy", "--env", "staging")
    releases("rollback", "--env", "staging")
    releases.branch("fix")
    return releases.ship()


@pytest.mark.parametrize(
    ("reach_state", "code"),
    [
        (failed_check, "CHECK_FAILED"),
        (conflict, "PORT_CONFLICT"),
        (conflict_in_a_rehearsal, "PORTED"),
        (moved_upstream, "UPSTREAM_MOVED"),
        (unattested_criterion, "REVIEW_NOT_PASSED"),
        (nothing_to_port, "NOTHING_TO_PORT"),
        (automatic_rollback, "ROLLED_BACK"),
        (automatic_rollback_under_a_given_name, "ROLLED_BACK"),
        (server_that_does_not_start, "START_FAILED"),
        (server_stopped_before_a_step_by_hand, "INSTANCE_CHANGED"),
        (approval_that_a_later_commit_overtook, "WAITING"),
        (skipped_staging, "NOT_PROMOTED"),
        (staging_that_has_moved_on, "NOT_PROMOTED"),
        (nothing_deployed, "NO_DEPLOYMENT"),
        (held_environment, "HELD"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_following_next_ends_in_a_pass(releases, reach_state, code):
    production = releases.environment("production", after="staging", approval=True)
    releases.begin(
        environments={"staging": releases.environment("staging", rollback="previous"), "production": production}
    )
    answer = reach_state(releases)
    assert answer["code"] == code
    seen = []

    while answer["next"]:
        assert answer["next"] in answer.text
        state = (answer["code"], answer["next"], answer.json.get("head"))
        assert state not in seen, answer.text
        seen.append(state)
        answer = releases.follow(answer)

    assert seen
    assert answer.exit_code == 0, answer.text
