"""Whether CI proves one exact head. No I/O.

1. The pull request must be at that head, and only results for that head count.
2. A failure fails. A result that is pending, awaits approval or has an unknown conclusion is UNKNOWN.
3. A skipped result is shown apart and proves nothing, so at least one must be a success.
4. A required check needs a success, from the app that is required. A forge takes a skip for one; we don't.
5. A forge runs no pull request workflow on a conflict, so an open pull request must be known to have none.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.details import CiDetails
from rollproof_playbooks.forges.interface import CiResult, CiSnapshot, Conclusion, PullRequest, RequiredCheck
from rollproof_playbooks.outcome import Item, Outcome, combine_items

PENDING = "CI_PENDING"
_MISSING = "REQUIRED_CHECK_MISSING"
_VERDICTS = {
    Conclusion.FAILURE: (Verdict.FAIL, "CI_FAILED"),
    Conclusion.AWAITING_APPROVAL: (Verdict.UNKNOWN, "CI_AWAITS_APPROVAL"),
    Conclusion.UNKNOWN: (Verdict.UNKNOWN, "CI_UNKNOWN"),
    Conclusion.PENDING: (Verdict.UNKNOWN, PENDING),
    Conclusion.SUCCESS: (Verdict.PASS, "PASSED"),
}


@dataclass(frozen=True)
class RequiredChecks:
    """What the user asks, on top of the forge's own rules."""

    required: Sequence[str] = ()
    may_skip: Sequence[str] = ()


def judge(head: str, ci: CiSnapshot, required_checks: RequiredChecks) -> Outcome:
    pull = ci.pull
    if pull is None:
        return Outcome(Verdict.UNKNOWN, "NO_PULL_REQUEST", "The forge has no pull request. Run `rollproof pr`.")
    if pull.head != head:
        summary = f"The pull request is at {pull.head[:12]}, not at the checked head, {head[:12]}."
        return Outcome(Verdict.FAIL, "HEAD_MOVED", summary, basis=Basis.FORGE)
    own = sorted((result for result in ci.results if result.head == head), key=lambda result: result.name)
    required = list(dict.fromkeys([*ci.required, *map(RequiredCheck, required_checks.required)]))
    items = [
        Item(name=each.name, verdict=verdict, code=code, summary=each.summary, log=each.log, url=each.url)
        for conclusion, (verdict, code) in _VERDICTS.items()
        for each in own
        if each.conclusion is conclusion
    ]
    items += [*_unmet(required, own, required_checks.may_skip), *_conflict(pull)]
    skipped = tuple(each.name for each in own if each.conclusion is Conclusion.SKIPPED)
    names = tuple(dict.fromkeys(each.name for each in required))
    bound = CiDetails(results=tuple(items), skipped=skipped, required=names, url=pull.url, base=pull.base)
    verdict, code, summary = combine_items(items, f"CI results for {head[:12]}", "CI_PASSED")
    if skipped:
        summary += f" {len(skipped)} skipped or neutral, which proves nothing."
    return Outcome(verdict, code, summary, bound, basis=Basis.FORGE)


def may_still_change(outcome: Outcome) -> bool:
    """Whether waiting may yet change it, with nobody lifting a finger."""
    if not isinstance(outcome.details, CiDetails) or outcome.verdict is not Verdict.UNKNOWN:
        return False
    if outcome.code == "CI_AWAITS_APPROVAL":
        return False
    codes = {item.code for item in outcome.details.results}
    return bool(codes & {PENDING, _MISSING}) or not (codes or outcome.details.skipped)


def _unmet(required: list[RequiredCheck], results: list[CiResult], may_skip: Sequence[str]) -> Iterator[Item]:
    named = defaultdict(list)
    for result in results:
        named[result.name].append(result)
    for check in required:
        found = {each.conclusion for each in named[check.name] if check.app in (None, each.app)}
        if not found:
            other = f" from app {check.app}" if named[check.name] else ""
            summary = f"Required, and there is no result{other}."
            yield Item(name=check.name, verdict=Verdict.UNKNOWN, code=_MISSING, summary=summary)
        elif found == {Conclusion.SKIPPED} and check.name not in may_skip:
            summary = "Required, and it was skipped or neutral."
            yield Item(name=check.name, verdict=Verdict.UNKNOWN, code="REQUIRED_CHECK_SKIPPED", summary=summary)


def _conflict(pull: PullRequest) -> Iterator[Item]:
    if pull.merged or pull.closed or pull.mergeable:
        return
    if pull.mergeable is None:
        yield Item(name="mergeable", verdict=Verdict.UNKNOWN, code=PENDING, summary="Not worked out yet.")
    else:
        summary = "The head conflicts with its target, so pull request workflows do not run. Port it again."
        yield Item(name="mergeable", verdict=Verdict.FAIL, code="PR_CONFLICTED", summary=summary)
