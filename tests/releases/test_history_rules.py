"""An environment's history, from its records alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollproof_evidence.record import Subject
from rollproof_playbooks.deploy import history
from rollproof_playbooks.details import DeployDetails
from tests.support.records import DIGEST, as_records, claim

pytestmark = pytest.mark.quick


def deployment(commit, *results, needs=("reload", "schema"), **plan):
    """Return the claims of one deployment. Each result is "STEP VERDICT"."""
    about = {"subject": Subject(commit=commit), "environment": "staging"}
    details = DeployDetails(endpoint="1", definitions=dict.fromkeys(needs, DIGEST), **plan).model_dump(mode="json")
    return [claim("deploy", details=details, **about), *(claim(*result.split(), **about) for result in results)]


def passed(commit, **plan):
    return deployment(commit, "reload PASS", "schema PASS", **plan)


def read(*deployments):
    return history.from_records(as_records(*(each for claims in deployments for each in claims)))


@pytest.mark.parametrize(
    ("results", "is_proved"),
    [
        (["reload PASS", "schema PASS"], True),
        (["reload PASS"], False),
        (["reload PASS", "schema FAIL", "schema PASS"], True),
        (["reload PASS", "schema PASS", "schema UNKNOWN"], True),
        (["reload PASS", "schema PASS", "reload PASS"], True),
        (["reload PASS", "schema PASS", "schema FAIL", "schema UNKNOWN"], False),
        (["reload PASS", "schema PASS", "e2e FAIL"], True),
        (["schema PASS", "reload PASS"], False),
        (["reload PASS", "schema FAIL", "reload FAIL"], False),
    ],
)
def test_when_a_deployment_is_proved(results, is_proved):
    assert read(deployment("a", *results)).vouches_for("a") == is_proved


@pytest.mark.parametrize(
    ("results", "verdict"),
    [
        ([], "WAITING"),
        (["approve PASS"], "UNKNOWN"),
        (["approve PASS", "reload UNKNOWN", "reload PASS"], "PASS"),
        (["approve PASS", "reload FAIL"], "WAITING"),
        (["approve PASS", "reload FAIL", "approve PASS", "reload PASS"], "PASS"),
        (["reload PASS"], "WAITING"),
    ],
)
def test_an_approval_lasts_until_a_reload_fails(results, verdict):
    assert read(deployment("a", *results, needs=("approve", "reload"))).latest.verdict == verdict


def test_a_waiting_deployment_does_not_disturb_what_is_proved():
    found = read(passed("a"), deployment("b", needs=("approve", "reload")))

    assert found.proved.commit == "a"
    assert found.waiting_commit == "b"
    assert found.unproved == []


@given(st.lists(st.sampled_from(["pass", "fail", "choose", "rollback"]), max_size=15))
def test_the_history_agrees_with_a_stack_of_good_commits(actions):
    deployments = []
    good = []
    is_held = False
    for commit, action in enumerate(actions):
        if action == "fail":
            deployments.append(deployment(str(commit), "reload PASS", "schema FAIL", is_chosen=True))
        elif action == "rollback" and len(good) > 1:
            good.pop()
            is_held = True
            deployments.append(passed(good[-1], kind="rollback"))
        elif action == "choose" or (action == "pass" and not is_held):
            good.append(str(commit))
            is_held = False
            deployments.append(passed(good[-1], is_chosen=action == "choose"))

    found = read(*deployments)

    assert (found.hold is not None) == is_held
    assert [commit for commit in map(str, range(len(actions))) if found.vouches_for(commit)] == good
    assert (found.previous().commit if found.previous() else None) == (good[-2] if len(good) > 1 else None)


def test_a_rollback_to_a_withdrawn_commit_withdraws_the_one_that_it_leaves():
    earlier = (passed("a"), passed("b"), passed("a", kind="rollback"), passed("c", is_chosen=True))

    found = read(*earlier, passed("b", kind="rollback"))

    assert found.vouches_for("b")
    assert not found.vouches_for("c")
    assert found.previous().commit == "a"


def test_a_rollback_that_fails_still_withdraws_the_commit_that_stays():
    found = read(passed("a"), passed("b"), deployment("a", "reload FAIL", kind="rollback"))

    assert found.proved.commit == "b"
    assert not found.vouches_for("b")
