"""Waiting on a forge, which shows everything a little late."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.forges import ci_verdict
from rollproof_playbooks.forges.ci_verdict import Bound, Demands
from rollproof_playbooks.forges.interface import Ci, Forge, Patience, Pull
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.progress import Progress

_LONGEST_PAUSE = 10
_LONGEST_LAG = 120
_LEAST_SHARE = 0.25
"""Of the settling time is always waited, however old the results: a new trigger may be on its way."""


def polls(patience: Patience, seconds: float) -> Iterator[None]:
    """At once, and then ever more slowly until the time is up."""
    began = time.monotonic()
    yield
    while (waited := time.monotonic() - began) < seconds:
        time.sleep(min(_pause(patience, waited), seconds - waited))
        yield


def for_pull(forge: Forge, holds: Callable[[Pull], object], lag: float = _LONGEST_LAG) -> Pull | None:
    """The pull request once it shows what we did to it, or as it is when our patience ends."""
    for _ in polls(forge.patience, min(forge.patience.timeout, lag)):
        if (pull := forge.pull()) and holds(pull):
            break
    return pull


def for_ci(
    read: Callable[[str], Ci], head: str, demands: Demands, patience: Patience, progress: Progress, quiet_for: float = 0
) -> Outcome:
    """CI's verdict, once nothing is pending and the results have settled.

    `quiet_for` is how long nothing is known to have happened already. The timeout does not cut settling short.
    """
    began = time.monotonic()
    last, settled_at = None, began + patience.settle - min(quiet_for, patience.settle * (1 - _LEAST_SHARE))
    while True:
        outcome, now = ci_verdict.judge(head, read(head), demands), time.monotonic()
        if isinstance(outcome.details, Bound):
            progress.table(outcome.details.results)
        if last and outcome != last:
            settled_at = now + patience.settle
        if ci_verdict.is_open_ended(outcome):
            until = began + patience.timeout
        elif outcome.verdict is Verdict.FAIL:
            # The lists are read one by one, so a rerun that began between two can look like a failure, once.
            until = now if not patience.settle or (last and last.verdict is Verdict.FAIL) else now + 1
        else:
            until = settled_at
        if now >= until:
            return _timed_out(outcome, patience) if ci_verdict.is_open_ended(outcome) else outcome
        if outcome.verdict is not Verdict.FAIL and now > began + patience.timeout + 3 * patience.settle:
            return replace(outcome, verdict=Verdict.UNKNOWN, code="CI_TIMEOUT", summary="The results keep changing.")
        last = outcome
        time.sleep(min(_pause(patience, now - began), until - now))


def _timed_out(outcome: Outcome, patience: Patience) -> Outcome:
    code = "CI_TIMEOUT" if outcome.code == ci_verdict.PENDING else outcome.code
    waited = f"After {patience.timeout:g} s: " if patience.timeout else ""
    return replace(outcome, code=code, summary=waited + outcome.summary)


def _pause(patience: Patience, waited: float) -> float:
    return min(_LONGEST_PAUSE, max(min(1, patience.settle), waited / 10, 0.05))
