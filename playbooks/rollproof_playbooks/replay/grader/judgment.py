"""What a run of the held-out tests proves. No I/O.

A pass needs all of these:
1. The command ended by itself, with exit code 0.
2. There is a report, and nothing in it failed.
3. No test in a pinned file was skipped, unless it was also skipped for the landed fix.
4. Each pinned test passed, exactly as often as it did for the landed fix.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rollproof_evidence.text import list_some
from rollproof_playbooks.checks.test_reports import CaseResult, ReportedCase
from rollproof_playbooks.replay.pins.manifest import HeldOutFile

PASSED = "PASSED"
_MAX_LISTED_NAMES = 3
_MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class HeldOutJudgment:
    code: str
    summary: str


def judge_run(
    pinned: Sequence[HeldOutFile], exit_code: int | None, cases: Sequence[ReportedCase] | None, report_problem: str
) -> HeldOutJudgment:
    """Judge a run against the pinned tests. `exit_code` is None after a timeout, and `cases` without a report."""
    if failure := _find_failure(exit_code, cases, report_problem):
        return failure
    expected = Counter(name for file in pinned for name in file.passed)
    may_skip = Counter(name for file in pinned for name in file.skipped)
    passed = Counter(case.name for case in cases or () if case.result is CaseResult.PASSED)
    # The command may run other files too. A case with no file counts as pinned.
    paths = {"", *(file.path for file in pinned)}
    skipped = Counter(case.name for case in cases or () if case.result is CaseResult.SKIPPED and case.file in paths)

    if newly_skipped := skipped - may_skip:
        return HeldOutJudgment("TESTS_SKIPPED", f"Skipped: {_list_names(newly_skipped)}.")
    missing = expected - passed
    if missing or not expected:
        summary = f"{missing.total()} of {expected.total()} pinned tests did not run: {_list_names(missing)}."
        return HeldOutJudgment("TESTS_MISSING", summary)
    duplicated = [name for name in expected if passed[name] + skipped[name] > expected[name] + may_skip[name]]
    if duplicated:
        return HeldOutJudgment("TESTS_DUPLICATED", f"Reported more than once: {_list_names(duplicated)}.")
    return HeldOutJudgment(PASSED, f"All {expected.total()} pinned tests passed.")


def explain_unusable_file(exit_code: int | None, cases: Sequence[ReportedCase], report_problem: str) -> str | None:
    """Return why a test file cannot grade candidates, judging by its run after the fix. Return None if it can.

    The reason is stored in the pin, so its wording is part of the pin's digest.
    """
    if not cases and not report_problem and exit_code is not None:
        return "It has no tests."
    if failure := _find_failure(exit_code, None if report_problem else cases, report_problem):
        return f"It fails even after the fix. {failure.summary}"
    if not any(case.result is CaseResult.PASSED for case in cases):
        return "All of its tests are skipped."
    return None


def failed_names(cases: Iterable[ReportedCase]) -> list[str]:
    """Return the name of each case that failed or had an error, without duplicates."""
    return list(dict.fromkeys(case.name for case in cases if case.result in (CaseResult.FAILED, CaseResult.ERROR)))


def _find_failure(
    exit_code: int | None, cases: Sequence[ReportedCase] | None, report_problem: str
) -> HeldOutJudgment | None:
    if exit_code is None:
        return HeldOutJudgment("TIMEOUT", "The tests ran out of time.")
    if cases is None:
        summary = f"The runner exited with code {exit_code}, and there is no report to go by: {report_problem}."
        return HeldOutJudgment("NO_REPORT", summary)
    if failed := failed_names(cases):
        return HeldOutJudgment("TESTS_FAILED", f"Failed: {_list_names(failed)}.")
    if exit_code:
        return HeldOutJudgment("TESTS_FAILED", f"The runner exited with code {exit_code}.")
    return None


def _list_names(names: Iterable[str]) -> str:
    return list_some((name[:_MAX_NAME_LENGTH] for name in names), _MAX_LISTED_NAMES)
