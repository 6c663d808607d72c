"""After a kill at any write of a deployment or a rollback, the same command finishes it and repeats no side effect."""

import itertools
import os
import signal
import subprocess

import pytest

from tests.support import launcher
from tests.support.processes import ROLLPROOF

# A kill just after a write leaves little that a kill before the next does not. KILL_AFTER_WRITES=1 tries those.
SIGN = -1 if os.environ.get("KILL_AFTER_WRITES") else 1
# Every other write is tried, to keep the tests short. KILL_STEP=1 tries them all.
STEP = int(os.environ.get("KILL_STEP", "2"))


@pytest.fixture(params=["start", "reload"])
def served(releases, request, tmp_path):
    """A deployed server that rolls back by itself, and logs the commit of each start."""
    log = {"STARTS": str(tmp_path / "starts")}
    if request.param == "start":
        settings = releases.environment("staging", rollback="previous", env=log)
    else:
        settings = releases.deployed_by_script("staging", env=log, startTimeout="2s")
        settings["rollback"] = f"ROLLPROOF_COMMIT=$ROLLPROOF_PREVIOUS_COMMIT; {settings['reload']}"
    releases.begin(environments={"staging": settings}, checks=None)
    releases.first = releases("deploy")["commit"]
    releases.add_note("precious")
    return releases


def kill_and_resume(releases, number, *task):
    """Return the second run's answer, or None if the first one was not killed."""
    variables = os.environ | {"KILL_AT_WRITE": str(SIGN * number)}
    first = launcher.run([ROLLPROOF, *task], releases.checkout.path, variables, subprocess.DEVNULL)
    if first.returncode != -signal.SIGKILL:
        return None
    answer = releases(*task)
    # Killed in the instant before its command started, a reload cannot know that, and asks to be run again.
    return releases(*task) if answer["code"] == "RELOAD_INTERRUPTED" else answer


def take_starts(tmp_path):
    starts = (tmp_path / "starts").read_text().split()
    (tmp_path / "starts").write_text("")
    return starts


def test_a_deployment_and_a_rollback(served, tmp_path):
    take_starts(tmp_path)
    for number in itertools.count(1, STEP):
        commit = served.merge_by_hand(f"tool{number}")

        deployed = kill_and_resume(served, number, "deploy", "--ref", commit)
        rolled_back = kill_and_resume(served, number, "rollback")

        assert deployed is None or deployed.exit_code == 0, deployed.text
        assert rolled_back is None or rolled_back.exit_code == 0, rolled_back.text
        assert take_starts(tmp_path) == [commit, served.first], number
        assert len(served.servers()) == 1
        if deployed is None and rolled_back is None:
            break
    assert number > 10
    assert served.add_note("last") == ["precious", "last"]
    assert served("verify").exit_code == 0
    assert served("evidence.verify", "--env", "staging").exit_code == 0


def test_an_automatic_rollback(served, tmp_path):
    served.merge_by_hand("bad", {"tools/hello": None, "tools/other": "x"})
    take_starts(tmp_path)
    kills = 0
    for number in itertools.count(10, STEP):  # The writes before that are those of any deployment.
        commit = served.merge_by_hand(f"tool{number}")

        answer = kill_and_resume(served, number, "deploy")

        assert answer is None or answer.outcome == (1, "ROLLED_BACK"), answer.text
        assert take_starts(tmp_path) == [commit, served.first], number
        if answer is None:
            break
        kills += 1
    assert kills * STEP > 5
    assert served.add_note("last") == ["precious", "last"]


def test_verify_and_list_show_an_interrupted_rollback_and_lead_on_with_it(releases):
    first = releases.begin(checks=None)
    releases("deploy")
    releases.merge_by_hand("bad")
    releases("deploy")
    for number in itertools.count(1):
        variables = os.environ | {"KILL_AT_WRITE": str(number)}
        launcher.run([ROLLPROOF, "rollback"], releases.checkout.path, variables, subprocess.DEVNULL)
        if not releases.servers():
            break
        assert number < 20

    stopped = releases("verify")

    assert releases("list")["environments"][0]["verdict"] == "UNKNOWN"
    assert stopped.outcome == (1, "NOT_SERVING")
    assert releases.follow(stopped)["commit"] == first
