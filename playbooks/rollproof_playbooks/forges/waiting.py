"""Waiting on a forge, which shows everything a little late."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.details import CiDetails
from rollproof_playbooks.forges import ci_verdict
from rollproof_playbooks.forges.ci_verdict import RequiredChecks
from rollproof_playbooks.forges.interface import CiSnapshot, Forge, PullRequest, Timeouts
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.progress import Progress

_LONGEST_PAUSE = 10
_LONGEST_LAG = 120
_LEAST_SHARE = 0.25
"""Of the settling time is always waited, however old the results: a new trigger may be on its way."""


def polls(timeouts: Timeouts, seconds: float) -> Iterator[None]:
    """At once, and then ever more slowly until the time is up."""
    began = time.monotonic()
    yield
    while (waited := time.monotonic() - began) < seconds:
        time.sleep(min(_pause(timeouts, waited), seconds - waited))
        yield


def wait_for_pull_request(
    forge: Forge, holds: Callable[[PullRequest], object], lag: float = _LONGEST_LAG
) -> PullRequest | None:
    """The pull request once it shows what we did to it, or as it is when our patience ends."""
    for _ in polls(forge.timeouts, min(forge.timeouts.timeout, lag)):
        if (pull := forge.pull_request()) and holds(pull):
            break
    return pull


def wait_for_ci(
    read: Callable[[str], CiSnapshot],
    head: str,
    required_checks: RequiredChecks,
    timeouts: Timeouts,
    progress: Progress,
    quiet_for: float = 0,
) -> Outcome:
    """CI's verdict, once nothing is pending and the results have settled.

    `quiet_for` is how long nothing is known to have happened already. The timeout does not cut settling short.
    """
    began = time.monotonic()
    last, settled_at = None, began + timeouts.settle - min(quiet_for, timeouts.settle * (1 - _LEAST_SHARE))
    while True:
        outcome, now = ci_verdict.judge(head, read(head), required_checks), time.monotonic()
        if isinstance(outcome.details, CiDetails):
            progress.update_items(outcome.details.results)
        if last and outcome != last:
            settled_at = now + timeouts.settle
        if ci_verdict.may_still_change(outcome):
            until = began + timeouts.timeout
        elif outcome.verdict is Verdict.FAIL:
            # The lists are read one by one, so a rerun that began between two can look like a failure, once.
            until = now if not timeouts.settle or (last and last.verdict is Verdict.FAIL) else now + 1
        else:
            until = settled_at
        if now >= until:
            return _timed_out(outcome, timeouts) if ci_verdict.may_still_change(outcome) else outcome
        if outcome.verdict is not Verdict.FAIL and now > began + timeouts.timeout + 3 * timeouts.settle:
            return replace(outcome, verdict=Verdict.UNKNOWN, code="CI_TIMEOUT", summary="The results keep changing.")
        last = outcome
        time.sleep(min(_pause(timeouts, now - began), until - now))


def _timed_out(outcome: Outcome, timeouts: Timeouts) -> Outcome:
    code = "CI_TIMEOUT" if outcome.code == ci_verdict.PENDING else outcome.code
    waited = f"After {timeouts.timeout:g} s: " if timeouts.timeout else ""
    return replace(outcome, code=code, summary=waited + outcome.summary)


def _pause(timeouts: Timeouts, waited: float) -> float:
    return min(_LONGEST_PAUSE, max(min(1, timeouts.settle), waited / 10, 0.05))
