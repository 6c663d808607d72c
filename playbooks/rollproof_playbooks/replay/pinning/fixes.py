"""Making a task from a landed fix. The fix is pinned only if its tests fail before it and pass with it."""

import fnmatch
import shlex
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.test_reports import CaseResult
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.replay import files, records
from rollproof_playbooks.replay.grader import dependencies, execution, grading, judgment, roles, sandbox
from rollproof_playbooks.replay.grader.task import ReplayTask, read_prompt
from rollproof_playbooks.replay.pinning import toolchains
from rollproof_playbooks.replay.pins import swe_bench
from rollproof_playbooks.replay.pins.manifest import (
    FixPin,
    HashedFile,
    HeldOutFile,
    LeftOutFile,
    Manifest,
    Pin,
    PinnedFile,
    PinnedRevision,
    ReferenceGrade,
    RunnerName,
    SweBenchPin,
)
from rollproof_playbooks.replay.pins.source import SUBMODULE_MODE, SourceRepository, find_top, open_source
from rollproof_playbooks.replay.test_runners.registry import RUNNERS
from rollproof_runtime.git import Git, split_nul
from rollproof_runtime.workspace.files import parent_folder

_REPLAY_FILE_MARKER = '"rollproof-replay-(manifest|plan|report)"'
_MAX_LOG_EXCERPT_BYTES = 1500


@dataclass(frozen=True)
class FixFromCommit:
    """A fix that is a commit in the repository."""

    commit: str
    base: str | None
    """None means the commit's first parent."""
    prompt_file: Path


@dataclass(frozen=True)
class FixFromSweBench:
    """A fix that is a SWE-bench instance. The task's id selects the instance."""

    data_set: Path


@dataclass(frozen=True)
class PinRequest:
    """The flags of `replay.pin` for one fix."""

    task: str
    repo: Path
    fix: FixFromCommit | FixFromSweBench
    runner: RunnerName
    timeout: float
    command: str | None = None
    setup: str | None = None
    tests: tuple[str, ...] = ()
    support: tuple[str, ...] = ()
    withhold: tuple[str, ...] = ()
    deps: tuple[str, ...] = ()
    replace: bool = False


def pin_fix(manifest: Manifest, request: PinRequest, notify: Callable[[str], None]) -> tuple[FixPin, Path]:
    """Prove that the fix's tests can grade it, and add it to the manifest. Return the pin and its evidence folder."""
    with open_source(find_top(request.repo)) as source:
        draft = _draft_pin(manifest, request, source)
        existing = manifest.pins.get(request.task)
        if existing and not request.replace and not _is_same_fix(existing, draft):
            raise task_exists_error(manifest.path, request.task)
        sandbox.require()
        task = _add_tests(ReplayTask(draft, source, prompt=""), request.tests, request.support, notify)
        withheld = _list_withheld(task, request.withhold)
        task = replace(task, pin=task.pin.model_copy(update={"withheld": withheld}))

        notify("Grading the landed patch, which must pass.")
        after = grading.grade_once(task, task.landed_patch())
        if after.grade.verdict is not Verdict.PASS:
            raise _reference_error(f"The landed patch does not pass: {after.grade.summary}", after.log)
        notify("Grading the base, which must fail.")
        before = grading.grade_once(task, b"")
        if before.grade.verdict is Verdict.PASS:
            raise StepFailedError("PASSES_BEFORE", "The tests pass without the fix, so they cannot grade it.")

    references = {"before": _to_reference(before.grade), "after": _to_reference(after.grade)}
    pin = task.pin.model_copy(update=references).with_digest()
    with records.open_manifest_store(manifest.path) as store:
        records.append(store, before.to_record("before"), pin_digest=pin.digest)
        records.append(store, after.to_record("after"), pin_digest=pin.digest)
    manifest.add([pin])
    return pin, store.folder


def task_exists_error(manifest_path: Path, task: str) -> RollproofError:
    message = f"{manifest_path} already has a different task named {task}. Use --replace to replace it."
    return RollproofError("TASK_EXISTS", message)


def _is_same_fix(existing: Pin, draft: FixPin) -> bool:
    if isinstance(existing, SweBenchPin):
        return existing.instance == draft.instance
    return isinstance(existing, FixPin) and existing.fix == draft.fix


def _draft_pin(manifest: Manifest, request: PinRequest, source: SourceRepository) -> FixPin:
    """Build the pin without its tests."""
    manifest_folder = manifest.path.parent
    prompt = None
    instance = None
    if isinstance(request.fix, FixFromSweBench):
        (row,) = swe_bench.select_rows(request.fix.data_set, request.task)
        base = _resolve_revision(source, row.base_commit, "The instance's base")
        fix = PinnedRevision(tree=swe_bench.build_fix_tree(source, base.tree, row))
        instance = swe_bench.pin_instance(manifest, request.fix.data_set, row)
    else:
        fix = _resolve_revision(source, request.fix.commit, "--fix")
        if request.fix.base:
            base = _resolve_revision(source, request.fix.base, "--base")
        else:
            base = _resolve_revision(source, f"{fix.commit}^", "The fix's parent")
        prompt = _pin_prompt(request.fix.prompt_file, manifest_folder, source.top)
    command, environment = toolchains.discover_toolchain(
        RUNNERS[request.runner], request.command, source.top, source.list_tree(fix.tree), request.deps
    )
    return FixPin(
        id=request.task,
        repo=files.portable_path(manifest_folder, source.top, within=source.top),
        base=base,
        fix=fix,
        prompt=prompt,
        instance=instance,
        runner=request.runner,
        command=command,
        setup=request.setup,
        timeout_seconds=request.timeout,
        environment=dependencies.with_hashes(environment, source.top),
    )


def _pin_prompt(prompt_file: Path, manifest_folder: Path, top: Path) -> HashedFile:
    text = read_prompt(str(prompt_file))
    within = top if manifest_folder.is_relative_to(top) else manifest_folder
    file = files.portable_path(manifest_folder, prompt_file, within=within)
    return HashedFile(file=file, sha256=files.sha256(text.encode()))


def _resolve_revision(source: SourceRepository, name: str, label: str) -> PinnedRevision:
    commit = Git(source.top).resolve_commit(name)
    tree = source.resolve_tree(commit) if commit else None
    if not tree:
        raise RollproofError("UNKNOWN_REF", f"{label}, {name}, is not a commit in {source.top}.")
    return PinnedRevision(commit=commit, tree=tree)


def _add_tests(
    task: ReplayTask, test_patterns: Iterable[str], support_patterns: Iterable[str], notify: Callable[[str], None]
) -> ReplayTask:
    """Return the task with its tests pinned. Each test file is run alone after the fix, to learn its tests' names."""
    test_paths = _select_test_paths(task, test_patterns)
    support_paths = _select_support_paths(task, test_paths, support_patterns)
    tests = []
    left_out = []
    last_failed_log = b""
    for file in _pin_files(task, test_paths):
        notify(f"Running {file.path} after the fix.")
        run = execution.run_tests(task, task.pin.fix.tree, [file.path])
        if run.cases is None and run.log.startswith(b"bwrap: "):
            advice = "Name the runner itself in --command, or add what it needs with --deps."
            raise RollproofError("PROGRAM_NOT_FOUND", f"In the sandbox, {run.log.decode().strip()}. {advice}")
        cases = [case for case in run.cases or () if case.file in ("", file.path)]
        if reason := judgment.explain_unusable_file(run.exit_code, cases, run.report_problem):
            left_out.append(LeftOutFile(**file.model_dump(), reason=reason))
            last_failed_log = run.log
        else:
            passed = sorted(case.name for case in cases if case.result is CaseResult.PASSED)
            skipped = sorted(case.name for case in cases if case.result is CaseResult.SKIPPED)
            tests.append(HeldOutFile(**file.model_dump(), passed=tuple(passed), skipped=tuple(skipped)))
    if not tests:
        reasons = " ".join(f"{file.path}: {file.reason}" for file in left_out[:5])
        raise _reference_error(f"No test file passes after the fix. {reasons}", last_failed_log)
    update = {"tests": tuple(tests), "support": tuple(_pin_files(task, support_paths)), "left_out": tuple(left_out)}
    return replace(task, pin=task.pin.model_copy(update=update))


def _select_test_paths(task: ReplayTask, patterns: Iterable[str]) -> list[str]:
    """Return the files that --test matches, or else the test files that the fix changed."""
    paths = _match_paths("--test", patterns, task.source.list_tree(task.pin.fix.tree))
    if not paths:
        paths = [path for path, entry in task.landed_changes.items() if entry and roles.is_test_file(path, task.runner)]
    if not paths:
        message = f"The fix changes no {task.pin.runner} test file. Name its tests with --test."
        raise StepFailedError("NO_TESTS", message)
    return paths


def _select_support_paths(task: ReplayTask, test_paths: list[str], patterns: Iterable[str]) -> list[str]:
    """Return the other files that come from the fix: its overlay, the tests' hooks, and what --support matches."""
    entries = task.source.list_tree(task.pin.fix.tree)
    paths = {*task.overlay, *roles.list_folder_hooks(test_paths), *_match_paths("--support", patterns, entries)}
    paths.difference_update(test_paths)
    return sorted(path for path in paths if path in entries and entries[path].mode != SUBMODULE_MODE)


def _match_paths(flag: str, patterns: Iterable[str], paths: Collection[str]) -> list[str]:
    """Return the paths that match any pattern. A pattern is a file, folder or glob, from the top of the repository."""
    matched: set[str] = set()
    for raw_pattern in patterns:
        pattern = raw_pattern.removeprefix("./").rstrip("/")
        matches = [path for path in paths if f"{path}/".startswith(f"{pattern}/") or fnmatch.fnmatchcase(path, pattern)]
        if not matches:
            raise RollproofError("BAD_CALL", f"{flag} {shlex.quote(pattern)} matches no file of that commit.")
        matched.update(matches)
    return sorted(matched)


def _pin_files(task: ReplayTask, paths: list[str]) -> list[PinnedFile]:
    entries = task.source.list_tree(task.pin.fix.tree)
    blobs = [entries[path].blob for path in paths]
    rows = zip(paths, blobs, task.source.read_blobs(blobs), strict=True)
    return [PinnedFile(path=path, blob=blob, sha256=files.sha256(content)) for path, blob, content in rows]


def _list_withheld(task: ReplayTask, patterns: Iterable[str]) -> tuple[str, ...]:
    """Return the files of the base that could give away the answer.

    These are copies of a held-out test, evidence, manifests, plans, reports, and the files that --withhold matches.
    """
    tree = task.pin.base.tree
    entries = task.source.list_tree(tree)
    test_blobs = {file.blob for file in task.pin.tests}
    evidence_folders = tuple(
        parent_folder(path)
        for path in entries
        if path.endswith("/head.json") and f"{parent_folder(path)}key.pub" in entries
    )
    withheld = {
        path for path, entry in entries.items() if entry.blob in test_blobs or path.startswith(evidence_folders)
    }
    search = task.source.git.try_run("grep", "-z", "-l", "-E", _REPLAY_FILE_MARKER, tree, "--", "*.json", "*.html")
    withheld.update(match.removeprefix(f"{tree}:") for match in split_nul(search.output))
    withheld.update(_match_paths("--withhold", patterns, entries))
    return tuple(sorted(withheld))


def _to_reference(grade: grading.Grade) -> ReferenceGrade:
    return ReferenceGrade(code=grade.code, counts=grade.counts, failures=grade.failures)


def _reference_error(message: str, log: bytes) -> StepFailedError:
    excerpt = log[-_MAX_LOG_EXCERPT_BYTES:].decode(errors="replace").strip()
    if excerpt:
        message += f"\nThe runner's last output:\n{excerpt}\n"
    return StepFailedError("REFERENCE_FAILED", message)
