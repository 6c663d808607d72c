"""Whether CI proves one exact head. No I/O.

1. The pull request must be at that head, and only results for that head count.
2. A failure fails. An unknown conclusion, or a required check with no success, is UNKNOWN.
3. A skipped result is shown apart and proves nothing, so at least one must be a success.
"""

from collections.abc import Sequence

from rollproof_evidence.model import Model
from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.forges.interface import CiResult, Conclusion, Pull
from rollproof_playbooks.rollout.outcome import Item, Outcome, conclude

_VERDICTS = {
    Conclusion.SUCCESS: (Verdict.PASS, "PASSED"),
    Conclusion.FAILURE: (Verdict.FAIL, "CI_FAILED"),
    Conclusion.UNKNOWN: (Verdict.UNKNOWN, "CI_UNKNOWN"),
}


class Bound(Model):
    results: tuple[Item, ...]
    skipped: tuple[str, ...]


def judge(head: str, pull: Pull | None, results: Sequence[CiResult], required: Sequence[str]) -> Outcome:
    if pull is None:
        return Outcome(Verdict.UNKNOWN, "NO_PULL_REQUEST", "The forge has no pull request. Run `rollproof pr`.")
    if pull.head != head:
        summary = f"The pull request is at {pull.head[:12]}, not at the checked head, {head[:12]}."
        return Outcome(Verdict.FAIL, "HEAD_MOVED", summary, basis=Basis.FORGE)
    own = [result for result in results if result.head == head]
    items = [
        Item(name=each.name, verdict=found[0], code=found[1], summary=each.summary, log=each.log)
        for each in own
        if (found := _VERDICTS.get(each.conclusion))
    ]
    items += [
        Item(name=name, verdict=Verdict.UNKNOWN, code="REQUIRED_CHECK_MISSING", summary="Required, and it did not run.")
        for name in required
        if all(item.name != name for item in items)
    ]
    skipped = tuple(each.name for each in own if each.conclusion is Conclusion.SKIPPED)
    bound = Bound(results=tuple(items), skipped=skipped)
    return Outcome(*conclude(items, f"CI results for {head[:12]}", "CI_PASSED"), bound, basis=Basis.FORGE)
