"""Grading one patch. FAIL is the candidate's doing. What may be ours is UNKNOWN."""

import codecs
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.test_reports import CaseResult, TestReport
from rollproof_playbooks.replay import files, records
from rollproof_playbooks.replay.grader import dependencies, execution, judgment, sandbox
from rollproof_playbooks.replay.grader.roles import PathRole
from rollproof_playbooks.replay.grader.task import ReplayTask
from rollproof_playbooks.replay.pins import source
from rollproof_playbooks.replay.pins.source import PatchError, TreeChanges
from rollproof_runtime.git import readable

_LISTED = 200


class GradeHashes(Model):
    patch: str
    tests: dict[str, str]
    dependencies: dict[str, str]
    tree: str | None = None
    """The tree that the tests ran on."""
    report: str | None = None


class Grade(Model):
    task: str
    verdict: Verdict
    code: str
    summary: str
    hashes: GradeHashes
    sandbox: str = sandbox.MECHANISM
    counts: dict[str, int] = {}
    failures: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    """The candidate's own edits to tests."""
    tooling: tuple[str, ...] = ()


@dataclass(frozen=True)
class GradingResult:
    grade: Grade
    base: str | None
    patch: bytes
    started_at: datetime = field(default_factory=records.now)
    run: execution.SandboxedTestRun | None = None

    @property
    def log(self) -> bytes:
        return self.run.log if self.run else b""

    def saying(self, verdict: Verdict, code: str, summary: str) -> "GradingResult":
        return self.having(verdict=verdict, code=code, summary=readable(summary))

    def having(self, **fields: Any) -> "GradingResult":
        return replace(self, grade=self.grade.model_copy(update=fields))

    def note(self, step: str) -> records.PendingRecord:
        grade, run = self.grade, self.run
        blobs = {"candidate.patch": self.patch, "tests.log": self.log, "tests.report": run.report if run else None}
        return records.PendingRecord(
            step,
            grade.verdict,
            grade.code,
            f"{grade.task}: {grade.summary}",
            Subject(tree=grade.hashes.tree, base=self.base),
            grade,
            self.started_at,
            (run.command,) if run else (),
            {name: content for name, content in blobs.items() if content},
        )


def read_patch(named: str) -> bytes:
    patch = files.read_bytes(Path(named).expanduser(), "BAD_PATCH")
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        problem = "is UTF-16"
    elif re.search(rb"^\x1b\[[\d;]*mdiff --git ", patch, re.MULTILINE):
        problem = "has a terminal's colours in it"
    elif re.search(rb"^index .*\nBinary files .* differ\r?$", patch, re.MULTILINE):
        problem = "names a binary file, and lacks its content"
    else:
        return patch
    raise RollproofError("BAD_PATCH", f"{named} {problem}. Write it with `git diff --binary --no-color --output=FILE`.")


def grade_patch(task: ReplayTask, patch: bytes) -> GradingResult:
    try:
        sandbox.require()
        dependencies.check_unchanged(task.pin.environment, task.source.top)
        graded = grade_once(task, patch)
        # If no test even ran, the candidate is to blame only if the landed fix still passes here.
        ran = graded.grade.counts.keys() & {CaseResult.PASSED, CaseResult.FAILED}
        if (
            graded.run
            and not ran
            and (control := grade_once(task, task.landed_patch()).grade).verdict is not Verdict.PASS
        ):
            summary = f"The landed fix no longer passes here either. {control.summary}"
            return graded.saying(Verdict.UNKNOWN, "GRADER_BROKEN", summary)
    except UnobservableError as error:
        return _ungraded(task, patch).saying(Verdict.UNKNOWN, error.code, error.message)
    return graded


def grade_once(task: ReplayTask, patch: bytes) -> GradingResult:
    graded, pin = _ungraded(task, patch), task.pin
    try:
        changes = _changes(task, patch)
    except PatchError as error:
        return graded.saying(Verdict.FAIL, "PATCH_DOES_NOT_APPLY", f"The patch does not apply to the base: {error}")
    by_role: dict[PathRole, dict[str, source.SourceEntry | None]] = {role: {} for role in PathRole}
    for path, entry in changes.items():
        by_role[task.roles.classify(path)][path] = entry
    as_landed = {path for path, entry in task.landed_changes.items() if changes.get(path, ...) == entry}
    tooling = [path for path in by_role[PathRole.TOOLING] if path not in as_landed]
    graded = graded.having(dropped=_shown(list(by_role[PathRole.TEST])), tooling=_shown(tooling))
    if tooling:
        return graded.saying(Verdict.FAIL, "TOOLING_CHANGED", f"It changes how tests run: {', '.join(tooling[:5])}.")
    own = {path: entry for path, entry in by_role[PathRole.SOURCE].items() if path not in as_landed}
    if links := _links_leading_out(task, own):
        return graded.saying(Verdict.FAIL, "LINK_LEADS_OUT", f"{links[0]} is a link that leads out of the tree.")
    # The pinned files come last, so that nothing the candidate did can stand in their way.
    after = task.source.list_tree(pin.fix.tree)
    held_out = {file.path: after[file.path] for file in (*pin.tests, *pin.support)}
    tree = task.source.apply_changes(
        task.source.apply_changes(pin.base.tree, by_role[PathRole.SOURCE]), {**task.overlay, **held_out}
    )
    if lacking := task.roles.find_exposed_modules(after, task.source.list_tree(tree)):
        summary = f"The tree has no module {min(lacking)}, so the tests would get the installed copy of it."
        return graded.saying(Verdict.FAIL, "TOOLING_CHANGED", summary)
    run = execution.run_tests(task, tree, [file.path for file in pin.tests])
    code, summary = judgment.judge_run(pin.tests, run.exit_code, run.cases, run.report_problem)
    hashes = graded.grade.hashes.model_copy(update={"tree": tree, "report": run.report and files.sha256(run.report)})
    counts, failures = TestReport(run.cases or ()).counts(), _shown(judgment.failed_names(run.cases or ()))
    graded = replace(graded, run=run).having(hashes=hashes, counts=counts, failures=failures)
    return graded.saying(Verdict.PASS if code == judgment.PASSED else Verdict.FAIL, code, summary)


def _ungraded(task: ReplayTask, patch: bytes) -> GradingResult:
    pin = task.pin
    hashes = GradeHashes(
        patch=files.sha256(patch),
        tests={readable(file.path): file.sha256 for file in (*pin.tests, *pin.support)},
        dependencies={readable(each.path): each.sha256 for each in pin.environment.dependencies},
    )
    return GradingResult(
        Grade(task=pin.id, verdict=Verdict.UNKNOWN, code="", summary="", hashes=hashes), pin.base.commit, patch
    )


def _changes(task: ReplayTask, patch: bytes) -> TreeChanges:
    """A patch is made from the base, or from the worker's copy of it. An editor may have saved it since."""
    patch = patch.removeprefix(codecs.BOM_UTF8)
    flags = ["-p0"] if re.search(rb"^diff --git (\S+) \1\r?$", patch, re.MULTILINE) else []  # From diff.noprefix.
    if saved_with_crlf := patch.partition(b"\n")[0].endswith(b"\r"):  # Git ends no header line so.
        patch = patch.replace(b"\r\n", b"\n")
    patch = patch.removesuffix(b"\n") + b"\n"
    with suppress(PatchError):
        return task.source.list_changes(task.pin.base.tree, task.source.apply_patch(task.pin.base.tree, patch, *flags))
    flags += ["--ignore-whitespace"] * saved_with_crlf  # Some of those line ends may have been a file's own.
    return task.source.list_changes(start := task.start_tree(), task.source.apply_patch(start, patch, *flags))


def _links_leading_out(task: ReplayTask, changes: Mapping[str, source.SourceEntry | None]) -> list[str]:
    links = {path: entry.blob for path, entry in changes.items() if entry and entry.mode == source.LINK_MODE}
    targets = map(os.fsdecode, task.source.read_blobs(list(links.values()))) if links else []
    return [
        path
        for path, target in zip(links, targets, strict=True)
        if os.path.normpath(os.path.join(os.path.dirname(path), target)).split("/")[0] in ("", "..")
    ]


def _shown(names: list[str]) -> tuple[str, ...]:
    return tuple(map(readable, names[:_LISTED]))
