"""Decide whether CI proves one exact head. This module does no I/O.

1. The pull request must be at that head, and only results for that head count.
2. A failed result is FAIL. A result that is pending, awaits approval or has an unknown conclusion is UNKNOWN.
3. A skipped result is shown separately and proves nothing, so at least one result must be a success.
4. A required check needs a success from the required app. A forge accepts a skip in its place, but Rollproof does not.
5. A forge runs no pull request workflow on a conflict, so an open pull request must be known to have no conflict.
6. A result that the user ignores neither passes nor fails. A required check cannot be ignored.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rollproof_evidence.record import Basis
from rollproof_evidence.text import count_of
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.details import CiDetails
from rollproof_playbooks.forges.interface import CiResult, CiSnapshot, Conclusion, PullRequest, RequiredCheck
from rollproof_playbooks.outcome import Item, Outcome, combine_items

CI_PENDING = "CI_PENDING"
_AWAITS_APPROVAL = "CI_AWAITS_APPROVAL"
_REQUIRED_CHECK_MISSING = "REQUIRED_CHECK_MISSING"
_VERDICTS = {
    Conclusion.FAILURE: (Verdict.FAIL, "CI_FAILED"),
    Conclusion.AWAITING_APPROVAL: (Verdict.UNKNOWN, _AWAITS_APPROVAL),
    Conclusion.UNKNOWN: (Verdict.UNKNOWN, "CI_UNKNOWN"),
    Conclusion.PENDING: (Verdict.UNKNOWN, CI_PENDING),
    Conclusion.SUCCESS: (Verdict.PASS, "PASSED"),
}
"""The verdict and code for each conclusion, in the order in which results are listed."""


@dataclass(frozen=True)
class RequiredChecks:
    """The checks that the user requires, allows to be skipped or ignores, on top of the forge's own rules."""

    required: Sequence[str] = ()
    may_skip: Sequence[str] = ()
    ignored: Sequence[str] = ()


def judge(head: str, ci: CiSnapshot, required_checks: RequiredChecks) -> Outcome:
    """Return the verdict for `head` from one reading of CI."""
    pull = ci.pull
    if pull is None and ci.needs_pull:
        return Outcome(Verdict.UNKNOWN, "NO_PULL_REQUEST", "The forge has no pull request. Run `rollproof pr`.")
    if pull and pull.head != head:
        summary = f"The pull request is at {pull.head[:12]}, not at the checked head, {head[:12]}."
        return Outcome(Verdict.FAIL, "HEAD_MOVED", summary, basis=Basis.FORGE)
    results = sorted((result for result in ci.results if result.head == head), key=lambda result: result.name)
    required = list(dict.fromkeys([*ci.required, *map(RequiredCheck, required_checks.required)]))
    required_names = tuple(dict.fromkeys(check.name for check in required))
    if conflicts := [name for name in required_checks.ignored if name in required_names]:
        summary = f"A required check cannot be ignored: {', '.join(conflicts)}."
        return Outcome(Verdict.UNKNOWN, "REQUIRED_CHECK_IGNORED", summary, basis=Basis.FORGE)
    ignored = tuple(dict.fromkeys(result.name for result in results if result.name in required_checks.ignored))
    results = [result for result in results if result.name not in ignored]
    items = [
        *_judge_results(results),
        *_find_unmet_requirements(required, results, required_checks.may_skip),
        *(_find_conflict(pull) if pull else ()),
    ]
    skipped = tuple(result.name for result in results if result.conclusion is Conclusion.SKIPPED)
    details = CiDetails(results=tuple(items), skipped=skipped, required=required_names, ignored=ignored)
    if pull:
        details = details.model_copy(update={"url": pull.url, "base": pull.base})
    verdict, code, summary = combine_items(items, f"CI results for {head[:12]}", "CI_PASSED")
    if skipped:
        summary += f" {count_of(len(skipped), 'result was', 'results were')} skipped or neutral, which proves nothing."
    if ignored:
        summary += f" Ignored: {', '.join(ignored)}."
    return Outcome(verdict, code, summary, details, basis=Basis.FORGE)


def may_still_change(outcome: Outcome) -> bool:
    """Return whether the outcome can change just by waiting, without any action by a person."""
    if not isinstance(outcome.details, CiDetails) or outcome.verdict is not Verdict.UNKNOWN:
        return False
    if outcome.code == _AWAITS_APPROVAL:
        return False
    if not outcome.details.results and not outcome.details.skipped:
        return True  # CI may not have started yet.
    return any(item.code in (CI_PENDING, _REQUIRED_CHECK_MISSING) for item in outcome.details.results)


def _judge_results(results: list[CiResult]) -> Iterator[Item]:
    """Yield an item for each result that was not skipped, with failures first."""
    for conclusion, (verdict, code) in _VERDICTS.items():
        for result in results:
            if result.conclusion is conclusion:
                yield Item(
                    name=result.name, verdict=verdict, code=code, summary=result.summary, log=result.log, url=result.url
                )


def _find_unmet_requirements(
    required: list[RequiredCheck], results: list[CiResult], may_skip: Sequence[str]
) -> Iterator[Item]:
    results_by_name = defaultdict(list)
    for result in results:
        results_by_name[result.name].append(result)
    for check in required:
        conclusions = {result.conclusion for result in results_by_name[check.name] if check.app in (None, result.app)}
        if not conclusions:
            source = f" from app {check.app}" if results_by_name[check.name] else ""
            summary = f"This check is required, but it has no result{source}."
            yield Item(name=check.name, verdict=Verdict.UNKNOWN, code=_REQUIRED_CHECK_MISSING, summary=summary)
        elif conclusions == {Conclusion.SKIPPED} and check.name not in may_skip:
            summary = "This check is required, but it was skipped or neutral."
            yield Item(name=check.name, verdict=Verdict.UNKNOWN, code="REQUIRED_CHECK_SKIPPED", summary=summary)


def _find_conflict(pull: PullRequest) -> Iterator[Item]:
    """Yield an item if an open pull request has a conflict, or may have one."""
    if pull.merged or pull.closed or pull.mergeable:
        return
    if pull.mergeable is None:
        summary = "The forge has not yet worked out whether the head conflicts with its target."
        yield Item(name="mergeable", verdict=Verdict.UNKNOWN, code=CI_PENDING, summary=summary)
    else:
        summary = "The head conflicts with its target, so pull request workflows do not run. Port the change again."
        yield Item(name="mergeable", verdict=Verdict.FAIL, code=codes.PR_CONFLICTED, summary=summary)
