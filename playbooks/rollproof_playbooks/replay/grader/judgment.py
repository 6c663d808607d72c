"""What a run of the held-out tests proves. No I/O.

A pass needs all of these:
1. The command ended by itself, with exit code 0.
2. There is a report, and nothing in it failed.
3. Nothing in a pinned file was skipped that ran for the landed fix.
4. Each pinned test passed, exactly as often as it did for the landed fix.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from rollproof_playbooks.checks.test_reports import CaseResult, ReportedCase
from rollproof_playbooks.replay.pins.manifest import HeldOutFile

PASSED = "PASSED"


def judge_run(
    pinned: Sequence[HeldOutFile], exit_code: int | None, cases: Sequence[ReportedCase] | None, problem: str
) -> tuple[str, str]:
    """A code and a sentence."""
    if found := _broken(exit_code, cases, problem):
        return found
    wanted = Counter(name for file in pinned for name in file.passed)
    may_skip = Counter(name for file in pinned for name in file.skipped)
    passed = Counter(case.name for case in cases or () if case.result is CaseResult.PASSED)
    ours = {"", *(file.path for file in pinned)}  # The command may run other files too.
    skipped = Counter(case.name for case in cases or () if case.result is CaseResult.SKIPPED and case.file in ours)
    if names := skipped - may_skip:
        return "TESTS_SKIPPED", f"Skipped: {_some(names)}."
    if (names := wanted - passed) or not wanted:
        return "TESTS_MISSING", f"{names.total()} of {wanted.total()} pinned tests did not run: {_some(names)}."
    if twice := [name for name in wanted if passed[name] + skipped[name] > wanted[name] + may_skip[name]]:
        return "TESTS_DUPLICATED", f"Reported more than once: {_some(twice)}."
    return PASSED, f"All {wanted.total()} pinned tests passed."


def explain_unusable_file(exit_code: int | None, cases: Sequence[ReportedCase], problem: str) -> str | None:
    """Why a test file cannot grade, going by its run after the fix."""
    if not (cases or problem or exit_code is None):
        return "It has no tests."
    if found := _broken(exit_code, None if problem else cases, problem):
        return f"It fails even after the fix. {found[1]}"
    return None if any(case.result is CaseResult.PASSED for case in cases) else "All of its tests are skipped."


def failed_names(cases: Iterable[ReportedCase]) -> list[str]:
    return list(dict.fromkeys(case.name for case in cases if case.result in (CaseResult.FAILED, CaseResult.ERROR)))


def _broken(exit_code: int | None, cases: Sequence[ReportedCase] | None, problem: str) -> tuple[str, str] | None:
    if exit_code is None:
        return "TIMEOUT", "The tests ran out of time."
    if cases is None:
        return "NO_REPORT", f"The runner exited with code {exit_code}, and there is no report to go by: {problem}."
    if failed := failed_names(cases):
        return "TESTS_FAILED", f"Failed: {_some(failed)}."
    if exit_code:
        return "TESTS_FAILED", f"The runner exited with code {exit_code}."
    return None


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(name[:200] for name in listed[:3]) + (f" and {len(listed) - 3} more" if listed[3:] else "")
