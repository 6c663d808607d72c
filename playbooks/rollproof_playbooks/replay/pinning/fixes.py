"""Making a task of a landed fix. It is pinned only if its tests fail before the fix and pass with it."""

import fnmatch
import shlex
from collections.abc import Callable, Iterable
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
from rollproof_playbooks.replay.pins import source as sources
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
from rollproof_playbooks.replay.pins.source import SourceRepository
from rollproof_playbooks.replay.test_runners.registry import RUNNERS
from rollproof_runtime.git import Git, split
from rollproof_runtime.workspace.files import parent

_REPLAYS_OWN = '"rollproof-replay-(manifest|plan|report)"'


@dataclass(frozen=True)
class PinRequest:
    task: str
    repo: Path
    runner: RunnerName
    timeout: float
    fix: str | None = None
    base: str | None = None
    prompt_file: Path | None = None
    swe_bench: Path | None = None
    """In place of the three above."""
    command: str | None = None
    setup: str | None = None
    tests: tuple[str, ...] = ()
    support: tuple[str, ...] = ()
    withhold: tuple[str, ...] = ()
    deps: tuple[str, ...] = ()
    replace: bool = False


def pin_fix(manifest: Manifest, request: PinRequest, notify: Callable[[str], None]) -> tuple[FixPin, Path]:
    """Returns the pin, and the folder of its evidence."""
    with sources.open_source(sources.find_top(request.repo)) as source:
        draft = _draft(manifest, request, source)
        earlier = manifest.pins.get(request.task)
        if earlier and not request.replace and not _is_same(earlier, draft):
            raise task_exists_error(manifest, request.task)
        sandbox.require()
        task = _with_tests(ReplayTask(draft, source, ""), request, notify)
        task = replace(task, pin=task.pin.model_copy(update={"withheld": _withheld(request, task)}))
        notify("Grading the landed patch, which must pass.")
        after = grading.grade_once(task, task.landed_patch())
        if after.grade.verdict is not Verdict.PASS:
            raise _refusal("REFERENCE_FAILED", f"The landed patch does not pass: {after.grade.summary}", after.log)
        notify("Grading the base, which must fail.")
        before = grading.grade_once(task, b"")
        if before.grade.verdict is Verdict.PASS:
            raise StepFailedError("PASSES_BEFORE", "The tests pass without the fix, so they cannot grade it.")
    pin = task.pin.model_copy(update={"before": _kept(before.grade), "after": _kept(after.grade)}).with_digest()
    with records.open_manifest_store(manifest.path) as store:
        for step, graded in (("before", before), ("after", after)):
            records.append(store, graded.note(step), pin=pin.digest)
    manifest.add([pin])
    return pin, store.folder


def task_exists_error(manifest: Manifest, task: str) -> RollproofError:
    return RollproofError("TASK_EXISTS", f"{manifest.path} has another task named {task}. --replace replaces it.")


def _is_same(earlier: Pin, draft: FixPin) -> bool:
    if isinstance(earlier, SweBenchPin):
        return earlier.instance == draft.instance
    return isinstance(earlier, FixPin) and earlier.fix == draft.fix


def _draft(manifest: Manifest, request: PinRequest, source: SourceRepository) -> FixPin:
    """The pin, but for its tests."""
    here, prompt, instance = manifest.path.parent, None, None
    if request.swe_bench:
        (row,) = swe_bench.select_rows(request.swe_bench, request.task)
        base = _revision(source, row.base_commit, "The instance's base")
        fix = PinnedRevision(tree=swe_bench.build_fix_tree(source, base.tree, row))
        instance = swe_bench.pin_instance(manifest, request.swe_bench, row)
    else:
        fix = _revision(source, str(request.fix), "--fix")
        base = _revision(source, request.base or f"{fix.commit}^", "--base" if request.base else "The fix's parent")
        text = read_prompt(str(request.prompt_file))
        within = source.top if here.is_relative_to(source.top) else here
        file = files.portable_path(here, Path(str(request.prompt_file)), within=within)
        prompt = HashedFile(file=file, sha256=files.sha256(text.encode()))
    command, environment = toolchains.discover_toolchain(
        RUNNERS[request.runner], request.command, source.top, source.list_tree(fix.tree), request.deps
    )
    return FixPin(
        id=request.task,
        repo=files.portable_path(here, source.top, within=source.top),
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


def _revision(source: SourceRepository, name: str, what: str) -> PinnedRevision:
    commit = Git(source.top).commit(name)
    if not (commit and (tree := source.resolve_tree(commit))):
        raise RollproofError("UNKNOWN_REF", f"{what}, {name}, is not a commit in {source.top}.")
    return PinnedRevision(commit=commit, tree=tree)


def _with_tests(task: ReplayTask, request: PinRequest, notify: Callable[[str], None]) -> ReplayTask:
    """Runs each test file alone after the fix, to learn its tests' names."""
    pin, entries = task.pin, task.source.list_tree(task.pin.fix.tree)
    paths = _matching("--test", request.tests, entries) or [
        path for path, entry in task.landed_changes.items() if entry and roles.is_test_file(path, task.runner)
    ]
    if not paths:
        raise StepFailedError("NO_TESTS", f"The fix changes no {pin.runner} test file. Name its tests with --test.")
    beside = {*task.overlay, *roles.list_folder_hooks(paths), *_matching("--support", request.support, entries)}
    support = sorted(
        path for path in beside - {*paths} if path in entries and entries[path].mode != sources.SUBMODULE_MODE
    )
    tests, left_out, log = [], [], b""
    for file in _pinned(task, paths):
        notify(f"Running {file.path} after the fix.")
        run = execution.run_tests(task, pin.fix.tree, [file.path])
        if run.cases is None and run.log.startswith(b"bwrap: "):
            advice = "Name the runner itself in --command, or add what it needs with --deps."
            raise RollproofError("PROGRAM_NOT_FOUND", f"In the sandbox, {run.log.decode().strip()}. {advice}")
        cases = [case for case in run.cases or () if case.file in ("", file.path)]
        if reason := judgment.explain_unusable_file(run.exit_code, cases, run.report_problem):
            left_out.append(LeftOutFile(**file.model_dump(), reason=reason))
            log = run.log
        else:
            passed, skipped = (
                tuple(sorted(case.name for case in cases if case.result is result))
                for result in (CaseResult.PASSED, CaseResult.SKIPPED)
            )
            tests.append(HeldOutFile(**file.model_dump(), passed=passed, skipped=skipped))
    if not tests:
        reasons = " ".join(f"{file.path}: {file.reason}" for file in left_out[:5])
        raise _refusal("REFERENCE_FAILED", f"No test file passes after the fix. {reasons}", log)
    found = {"tests": tuple(tests), "support": tuple(_pinned(task, support)), "left_out": tuple(left_out)}
    return replace(task, pin=pin.model_copy(update=found))


def _matching(flag: str, patterns: Iterable[str], paths: Iterable[str]) -> list[str]:
    """A pattern is a file, a folder or a glob, from the top of the repository."""
    found: set[str] = set()
    for pattern in (each.removeprefix("./").rstrip("/") for each in patterns):
        if not (hits := [p for p in paths if f"{p}/".startswith(f"{pattern}/") or fnmatch.fnmatchcase(p, pattern)]):
            raise RollproofError("BAD_CALL", f"{flag} {shlex.quote(pattern)} matches no file of that commit.")
        found.update(hits)
    return sorted(found)


def _pinned(task: ReplayTask, paths: list[str]) -> list[PinnedFile]:
    blobs = [task.source.list_tree(task.pin.fix.tree)[path].blob for path in paths]
    rows = zip(paths, blobs, task.source.read_blobs(blobs), strict=True)
    return [PinnedFile(path=path, blob=blob, sha256=files.sha256(content)) for path, blob, content in rows]


def _withheld(request: PinRequest, task: ReplayTask) -> tuple[str, ...]:
    """What the base already has of the answers: a held-out test itself, manifests, plans, reports and evidence."""
    tree, entries = task.pin.base.tree, task.source.list_tree(task.pin.base.tree)
    blobs = {file.blob for file in task.pin.tests}
    marked = task.source.git.attempt("grep", "-z", "-l", "-E", _REPLAYS_OWN, tree, "--", "*.json", "*.html")
    chains = {parent(path) for path in entries if path.endswith("/head.json") and f"{parent(path)}key.pub" in entries}
    found = {path for path, entry in entries.items() if entry.blob in blobs or path.startswith(tuple(chains))}
    found.update(name.partition(":")[2] for name in split(marked.output))
    return tuple(sorted(found.union(_matching("--withhold", request.withhold, entries))))


def _kept(grade: grading.Grade) -> ReferenceGrade:
    return ReferenceGrade(code=grade.code, counts=grade.counts, failures=grade.failures)


def _refusal(code: str, message: str, log: bytes) -> StepFailedError:
    ending = log[-1500:].decode(errors="replace").strip()
    return StepFailedError(code, f"{message}\nThe runner's last output:\n{ending}\n" if ending else message)
