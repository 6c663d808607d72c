"""Grading one patch. FAIL means that the candidate is at fault. If the fault may be ours, the verdict is UNKNOWN."""

import codecs
import os
import re
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.home import expand_path
from rollproof_evidence.model import Model
from rollproof_evidence.record import Subject
from rollproof_evidence.text import list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.test_reports import CaseResult, TestReport
from rollproof_playbooks.replay import files, records
from rollproof_playbooks.replay.grader import dependencies, execution, judgment, sandbox
from rollproof_playbooks.replay.grader.roles import PathRole
from rollproof_playbooks.replay.grader.task import ReplayTask
from rollproof_playbooks.replay.pins.manifest import FixPin
from rollproof_playbooks.replay.pins.source import LINK_MODE, PatchError, SourceEntry, SourceRepository, TreeChanges
from rollproof_runtime.git import escape_undecodable

_MAX_LISTED_NAMES = 200


class GradeHashes(Model):
    """The hashes of everything that a grade depends on."""

    patch: str
    tests: dict[str, str]
    dependencies: dict[str, str]
    tree: str | None = None
    """The tree that the tests ran on."""
    report: str | None = None


class Grade(Model):
    """The verdict on one patch, as it is recorded and printed."""

    task: str
    verdict: Verdict
    code: str
    summary: str
    hashes: GradeHashes
    sandbox: str = sandbox.MECHANISM
    counts: dict[str, int] = {}
    failures: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    """The test files that the candidate edited. Those edits are dropped."""
    tooling: tuple[str, ...] = ()
    """The tooling files that the candidate changed."""


@dataclass(frozen=True)
class GradingResult:
    """A grade, with the patch and the test run that are its evidence."""

    grade: Grade
    base_commit: str | None
    patch: bytes
    started_at: datetime = field(default_factory=records.now)
    run: execution.SandboxedTestRun | None = None

    @property
    def log(self) -> bytes:
        return self.run.log if self.run else b""

    def with_verdict(self, verdict: Verdict, code: str, summary: str) -> Self:
        return self.with_grade_fields(verdict=verdict, code=code, summary=escape_undecodable(summary))

    def with_grade_fields(self, **fields: Any) -> Self:
        return replace(self, grade=self.grade.model_copy(update=fields))

    def to_record(self, step: str) -> records.PendingRecord:
        report = self.run.report if self.run else None
        blobs = {"candidate.patch": self.patch, "tests.log": self.log, "tests.report": report}
        return records.PendingRecord(
            step=step,
            verdict=self.grade.verdict,
            code=self.grade.code,
            summary=f"{self.grade.task}: {self.grade.summary}",
            subject=Subject(tree=self.grade.hashes.tree, base=self.base_commit),
            details=self.grade,
            started_at=self.started_at,
            commands=(self.run.command,) if self.run else (),
            blobs={name: content for name, content in blobs.items() if content},
        )


def read_patch(path: str) -> bytes:
    """Read a patch file. Refuse a patch that was saved in a form that git cannot apply."""
    patch = files.read_bytes(expand_path(path), "BAD_PATCH")
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        problem = "is UTF-16"
    elif re.search(rb"^\x1b\[[\d;]*mdiff --git ", patch, re.MULTILINE):
        problem = "contains terminal colour codes"
    elif re.search(rb"^index .*\nBinary files .* differ\r?$", patch, re.MULTILINE):
        problem = "names a binary file but lacks its content"
    else:
        return patch
    raise RollproofError("BAD_PATCH", f"{path} {problem}. Write it with `git diff --binary --no-color --output=FILE`.")


def grade_patch(task: ReplayTask, patch: bytes) -> GradingResult:
    """Grade a patch. The verdict is UNKNOWN if the sandbox, the dependencies or the grader itself is broken."""
    try:
        sandbox.require()
        dependencies.check_unchanged(task.pin.environment, task.source.top)
        result = grade_once(task, patch)
        any_test_ran = CaseResult.PASSED in result.grade.counts or CaseResult.FAILED in result.grade.counts
        if result.run and not any_test_ran:
            # The candidate is at fault only if the landed fix still passes on this machine.
            control = grade_once(task, task.landed_patch()).grade
            if control.verdict is not Verdict.PASS:
                summary = f"The landed fix no longer passes here either. {control.summary}"
                return result.with_verdict(Verdict.UNKNOWN, "GRADER_BROKEN", summary)
    except UnobservableError as error:
        return _start_result(task.pin, patch).with_verdict(Verdict.UNKNOWN, error.code, error.message)
    return result


def grade_once(task: ReplayTask, patch: bytes) -> GradingResult:
    """Apply a patch and run the held-out tests, without checking that the grader itself works."""
    result = _start_result(task.pin, patch)
    try:
        changes = _read_changes(task, patch)
    except PatchError as error:
        summary = f"The patch does not apply to the base: {error}"
        return result.with_verdict(Verdict.FAIL, "PATCH_DOES_NOT_APPLY", summary)

    by_role: dict[PathRole, dict[str, SourceEntry | None]] = {role: {} for role in PathRole}
    for path, entry in changes.items():
        by_role[task.roles.classify(path)][path] = entry
    same_as_fix = {path for path, entry in task.landed_changes.items() if path in changes and changes[path] == entry}

    tooling = [path for path in by_role[PathRole.TOOLING] if path not in same_as_fix]
    result = result.with_grade_fields(dropped=_list_names(list(by_role[PathRole.TEST])), tooling=_list_names(tooling))
    if tooling:
        summary = f"The patch changes how the tests run: {list_some(tooling)}."
        return result.with_verdict(Verdict.FAIL, "TOOLING_CHANGED", summary)

    own_changes = {path: entry for path, entry in by_role[PathRole.SOURCE].items() if path not in same_as_fix}
    if link := _find_escaping_link(task.source, own_changes):
        return result.with_verdict(Verdict.FAIL, "LINK_LEADS_OUT", f"{link} is a link that leads out of the tree.")

    tree = _build_graded_tree(task, by_role[PathRole.SOURCE])
    exposed = task.roles.find_exposed_modules(task.source.list_tree(task.pin.fix.tree), task.source.list_tree(tree))
    if exposed:
        summary = f"The tree has no module {min(exposed)}, so the tests would import the installed copy."
        return result.with_verdict(Verdict.FAIL, "TOOLING_CHANGED", summary)
    return _run_and_judge(task, tree, result)


def _start_result(pin: FixPin, patch: bytes) -> GradingResult:
    """Return a result that has the hashes of its inputs, but no verdict yet."""
    hashes = GradeHashes(
        patch=files.sha256(patch),
        tests={escape_undecodable(file.path): file.sha256 for file in (*pin.tests, *pin.support)},
        dependencies={
            escape_undecodable(dependency.path): dependency.sha256 for dependency in pin.environment.dependencies
        },
    )
    grade = Grade(task=pin.id, verdict=Verdict.UNKNOWN, code="", summary="", hashes=hashes)
    return GradingResult(grade, pin.base.commit, patch)


def _read_changes(task: ReplayTask, patch: bytes) -> TreeChanges:
    """Return the changes that a patch makes.

    The patch may have been made from the base or from the worker's copy of the base, and then saved by an editor.
    """
    patch = patch.removeprefix(codecs.BOM_UTF8)
    flags = []
    if re.search(rb"^diff --git (\S+) \1\r?$", patch, re.MULTILINE):  # The patch was made with diff.noprefix.
        flags.append("-p0")
    first_line, _, _ = patch.partition(b"\n")
    saved_with_crlf = first_line.endswith(b"\r")  # Git never ends a header line with CRLF.
    if saved_with_crlf:
        patch = patch.replace(b"\r\n", b"\n")
    patch = patch.removesuffix(b"\n") + b"\n"

    base_tree = task.pin.base.tree
    with suppress_and_log(PatchError):
        return task.source.list_changes(base_tree, task.source.apply_patch(base_tree, patch, *flags))
    if saved_with_crlf:  # Some of the CRLFs that were replaced may have belonged to the patched files.
        flags.append("--ignore-whitespace")
    start_tree = task.start_tree()
    return task.source.list_changes(start_tree, task.source.apply_patch(start_tree, patch, *flags))


def _find_escaping_link(source: SourceRepository, changes: TreeChanges) -> str | None:
    """Return the first changed link whose target is absolute or outside the tree."""
    links = {path: entry.blob for path, entry in changes.items() if entry and entry.mode == LINK_MODE}
    if not links:
        return None
    for path, content in zip(links, source.read_blobs(list(links.values())), strict=True):
        target = os.path.normpath(os.path.join(os.path.dirname(path), os.fsdecode(content)))
        if target == ".." or target.startswith(("/", "../")):
            return path
    return None


def _build_graded_tree(task: ReplayTask, source_changes: TreeChanges) -> str:
    """Apply the candidate's source to the base. The pinned files come last, so the candidate cannot displace them."""
    fix_entries = task.source.list_tree(task.pin.fix.tree)
    pinned_files = {file.path: fix_entries[file.path] for file in (*task.pin.tests, *task.pin.support)}
    candidate_tree = task.source.apply_changes(task.pin.base.tree, source_changes)
    return task.source.apply_changes(candidate_tree, {**task.overlay, **pinned_files})


def _run_and_judge(task: ReplayTask, tree: str, result: GradingResult) -> GradingResult:
    run = execution.run_tests(task, tree, [file.path for file in task.pin.tests])
    judged = judgment.judge_run(task.pin.tests, run.exit_code, run.cases, run.report_problem)
    cases = run.cases or ()
    report_hash = files.sha256(run.report) if run.report else None
    result = replace(result, run=run).with_grade_fields(
        hashes=result.grade.hashes.model_copy(update={"tree": tree, "report": report_hash}),
        counts=TestReport(cases).counts(),
        failures=_list_names(judgment.failed_names(cases)),
    )
    verdict = Verdict.PASS if judged.code == judgment.PASSED else Verdict.FAIL
    return result.with_verdict(verdict, judged.code, judged.summary)


def _list_names(names: list[str]) -> tuple[str, ...]:
    return tuple(map(escape_undecodable, names[:_MAX_LISTED_NAMES]))
