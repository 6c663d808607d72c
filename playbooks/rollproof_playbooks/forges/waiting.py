"""Wait for a forge, which shows every change a little late."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.details import CiDetails
from rollproof_playbooks.forges import ci_verdict
from rollproof_playbooks.forges.ci_verdict import RequiredChecks
from rollproof_playbooks.forges.interface import CiSnapshot, Forge, PullRequest, Timeouts
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.progress import Progress
from rollproof_runtime.polling import poll

_MIN_PAUSE_SECONDS = 0.05
_MAX_PAUSE_SECONDS = 10
_MIN_RARE_PAUSE_SECONDS = 30
MAX_LAG_SECONDS = 120
_MIN_SETTLE_FRACTION = 0.25
"""The part of the settling time that is waited however old the results are, because a new run may be about to start."""


def poll_forge(timeouts: Timeouts, seconds: float) -> Iterator[float]:
    """Yield at once, and then at growing intervals until `seconds` have passed."""
    return poll(seconds, partial(_poll_interval, timeouts))


def wait_for_pull_request(
    forge: Forge, condition: Callable[[PullRequest], object], lag: float = MAX_LAG_SECONDS
) -> PullRequest | None:
    """Return the pull request once it meets the condition, or as it is after `lag` seconds or the forge's timeout."""
    for _ in poll_forge(forge.timeouts, min(forge.timeouts.timeout, lag)):
        pull = forge.pull_request()
        if pull and condition(pull):
            break
    return pull


def wait_for_ci(
    read_ci: Callable[[str], CiSnapshot],
    head: str,
    required_checks: RequiredChecks,
    timeouts: Timeouts,
    progress: Progress,
    quiet_for: float = 0,
) -> Outcome:
    """Return CI's verdict once nothing is pending and the results have stopped changing.

    `quiet_for` is how long the results are already known to have been unchanged. The timeout does not cut the
    settling time short.
    """
    started = time.monotonic()
    settled_at = started + max(timeouts.settle - quiet_for, timeouts.settle * _MIN_SETTLE_FRACTION)
    give_up_at = started + timeouts.timeout + 3 * timeouts.settle
    previous: Outcome | None = None
    while True:
        outcome = ci_verdict.judge(head, read_ci(head), required_checks)
        now = time.monotonic()
        if isinstance(outcome.details, CiDetails):
            progress.update_items(outcome.details.results)
        if previous and outcome != previous:
            settled_at = now + timeouts.settle

        is_pending = ci_verdict.may_still_change(outcome)
        if is_pending:
            wait_until = started + timeouts.timeout
        elif outcome.verdict is Verdict.FAIL:
            # The lists are read one after another, so a rerun that starts in between can look like a failure once.
            is_confirmed = previous is not None and previous.verdict is Verdict.FAIL
            wait_until = now if is_confirmed or not timeouts.settle else now + 1
        else:
            wait_until = settled_at

        if now >= wait_until:
            return _mark_timed_out(outcome, timeouts.timeout) if is_pending else outcome
        if outcome.verdict is not Verdict.FAIL and now > give_up_at:
            summary = "The CI results were still changing at the timeout."
            return replace(outcome, verdict=Verdict.UNKNOWN, code=codes.CI_TIMEOUT, summary=summary)
        previous = outcome
        time.sleep(min(_poll_interval(timeouts, now - started), wait_until - now))


def _mark_timed_out(outcome: Outcome, timeout: float) -> Outcome:
    code = codes.CI_TIMEOUT if outcome.code == ci_verdict.CI_PENDING else outcome.code
    prefix = f"After {timeout:g} s: " if timeout else ""
    return replace(outcome, code=code, summary=prefix + outcome.summary)


def _poll_interval(timeouts: Timeouts, waited: float) -> float:
    """Return the seconds until the next poll: a tenth of the time waited so far, within limits."""
    if timeouts.polls_rarely:
        return max(_MIN_RARE_PAUSE_SECONDS, waited)
    shortest = max(min(1, timeouts.settle), _MIN_PAUSE_SECONDS)
    return min(max(shortest, waited / 10), _MAX_PAUSE_SECONDS)
