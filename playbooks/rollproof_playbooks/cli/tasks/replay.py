"""The commands that pin landed fixes, and grade patches with the fixes' tests."""

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, required, seconds
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.tasks import replay_trials
from rollproof_playbooks.cli.tasks.replay_trials import MANIFEST_HELP, REPEATABLE

_TASK_HELP = "The task's id."
_MAX_LOG_EXCERPT_BYTES = 2000


@command(
    manifest=MANIFEST_HELP,
    task=_TASK_HELP,
    repo="The repository that has the fix.",
    fix="The commit that landed the fix.",
    base="The commit before the fix. Default: the fix's first parent.",
    prompt_file="A file with the prompt that a worker gets.",
    runner="The test runner: pytest or vitest.",
    command="The command that starts the runner. Default: python -m pytest, or vitest run.",
    timeout="The time limit for one run of the tests.",
    test="A test file, folder or glob to hold out, instead of the test files that the fix changed. Repeatable.",
    support="A fixture or helper outside the test folders. Repeatable.",
    deps="A file or folder outside git that the tests need. Repeatable.",
    withhold="A file, folder or glob of the base that workers must not get. Repeatable.",
    setup="A shell command that installs a worker's dependencies in its repository.",
    swe_bench="Import SWE-bench instances from this JSON or JSON Lines file. With --repo, pin one to run here.",
    terminal_bench="Pin this Terminal-Bench task folder, or the task folders inside it.",
    licence="The licence file of the Terminal-Bench tasks. Default: the nearest one in or above their folders.",
    replace="Replace a different task that has the same id.",
)
def pin(
    screen: Screen,
    manifest: str | None = None,
    task: str | None = None,
    repo: str | None = None,
    fix: str | None = None,
    base: str | None = None,
    prompt_file: str | None = None,
    runner: str | None = None,
    command: str | None = None,
    timeout: str = "10m",
    test: list[str] = REPEATABLE,
    support: list[str] = REPEATABLE,
    deps: list[str] = REPEATABLE,
    withhold: list[str] = REPEATABLE,
    setup: str | None = None,
    swe_bench: str | None = None,
    terminal_bench: str | None = None,
    licence: str | None = None,
    replace: bool = False,
) -> Answer:
    """Make a task from a landed fix, or pin the tasks of a public benchmark."""
    from rollproof_playbooks.cli import replay_flags
    from rollproof_playbooks.replay.files import resolve_path
    from rollproof_playbooks.replay.pinning import benchmarks, fixes, verification
    from rollproof_playbooks.replay.pins.swe_bench import DEFAULT_RUNNER

    loaded = replay_flags.load_manifest(manifest, may_be_new=True)
    sources = [source for source in (fix or prompt_file, swe_bench, terminal_bench) if source]
    if len(sources) > 1:
        raise RollproofError("BAD_CALL", "Give only one of --fix with --prompt-file, --swe-bench and --terminal-bench.")
    name = replay_flags.parse_task_id(task) if task else None
    evidence_dir = None
    if terminal_bench:
        licence_file = resolve_path(licence) if licence else None
        pins = benchmarks.import_terminal_bench(
            loaded, resolve_path(terminal_bench), name, licence_file, replace=replace
        )
    elif swe_bench and not repo:
        pins = benchmarks.import_swe_bench(loaded, resolve_path(swe_bench), name, replace=replace)
    else:
        if swe_bench and not runner:
            runner = DEFAULT_RUNNER
        request = fixes.PinRequest(
            task=required("task", name),
            repo=resolve_path(required("repo", repo)),
            fix=replay_flags.parse_fix(fix, base, prompt_file, swe_bench),
            runner=replay_flags.parse_runner(required("runner", runner)),
            command=command,
            setup=setup,
            timeout=seconds("timeout", timeout),
            tests=tuple(test),
            support=tuple(support),
            withhold=tuple(withhold),
            deps=tuple(deps),
            replace=replace,
        )
        fix_pin, evidence_dir = fixes.pin_fix(loaded, request, screen.say)
        pins = [fix_pin]
        if fix_pin.support:
            screen.say(f"Taken from the fix, for every patch: {', '.join(file.path for file in fix_pin.support)}")
        for file in fix_pin.left_out:
            screen.say(f"Left out {file.path}: {file.reason}")
    for new_pin in pins:
        screen.row(Verdict.PASS, new_pin.id, f"Pinned. {verification.describe_pin(new_pin)}")
    return {
        "verdict": Verdict.PASS,
        "code": "PINNED",
        "manifest": str(loaded.path),
        "evidenceDir": str(evidence_dir) if evidence_dir else None,
        "tasks": [new_pin.model_dump(mode="json") for new_pin in pins],
    }


@command(manifest=MANIFEST_HELP)
def verify(screen: Screen, manifest: str | None = None) -> Answer:
    """Check every pin against its repository, prompt and dependencies."""
    from rollproof_playbooks.cli import replay_flags
    from rollproof_playbooks.outcome import combine_items
    from rollproof_playbooks.replay.pinning import verification

    loaded = replay_flags.load_manifest(manifest)
    items = []
    for name in loaded.pins:
        item = verification.verify_pin(loaded, name)
        items.append(item)
        screen.row(item.verdict, name, item.summary)
    verdict, code, summary = combine_items(items, "pins", "VERIFIED")
    if not items:
        screen.row(verdict, "verify", summary)
    tasks = [item.model_dump(mode="json", exclude_none=True) for item in items]
    return {"verdict": verdict, "code": code, "summary": summary, "tasks": tasks}


@command(manifest=MANIFEST_HELP, task=_TASK_HELP, out="A new or empty folder, outside the source repository.")
def prepare(screen: Screen, manifest: str | None = None, task: str | None = None, out: str | None = None) -> Answer:
    """Make a one-commit repository of a task's base, with nothing of the fix in it."""
    from rollproof_playbooks.cli import replay_flags
    from rollproof_playbooks.replay.files import resolve_path
    from rollproof_playbooks.replay.grader.task import open_task
    from rollproof_playbooks.replay.trials import worker_repo

    folder = resolve_path(required("out", out))
    with open_task(replay_flags.load_manifest(manifest), required("task", task)) as replay_task:
        commit = worker_repo.create_worker_repo(replay_task, folder)
        tree = replay_task.start_tree()
    screen.row(Verdict.PASS, "prepare", f"{folder} has the base of {task}, as commit {commit[:12]}.")
    return {
        "verdict": Verdict.PASS,
        "code": "PREPARED",
        "task": task,
        "out": str(folder),
        "commit": commit,
        "tree": tree,
        "withheld": replay_task.pin.withheld,
        "prompt": replay_task.prompt,
    }


@command(manifest=MANIFEST_HELP, task=_TASK_HELP, patch="The candidate's change, as `git diff --binary` writes it.")
def grade(screen: Screen, manifest: str | None = None, task: str | None = None, patch: str | None = None) -> Answer:
    """Grade a patch with a task's held-out tests, in a sandbox."""
    from rollproof_playbooks.cli import replay_flags
    from rollproof_playbooks.replay import records
    from rollproof_playbooks.replay.grader import grading
    from rollproof_playbooks.replay.grader.task import open_task
    from rollproof_playbooks.replay.pins.manifest import PinChangedError

    loaded = replay_flags.load_manifest(manifest)
    patch_content = grading.read_patch(required("patch", patch))
    try:
        with open_task(loaded, required("task", task)) as replay_task:
            result = grading.grade_patch(replay_task, patch_content)
    except PinChangedError as error:  # A changed pin says nothing about the candidate, so the verdict is UNKNOWN.
        raise UnobservableError(error.code, error.message) from error
    with records.open_manifest_store(loaded.path) as store:
        record = records.append(store, result.to_record("grade"), pin_digest=replay_task.pin.digest)
    patch_grade = result.grade
    if patch_grade.verdict is not Verdict.PASS:
        screen.quote(result.log[-_MAX_LOG_EXCERPT_BYTES:].decode(errors="replace").strip())
    if patch_grade.dropped:
        screen.say(f"The patch's edits to tests were dropped: {', '.join(patch_grade.dropped)}")
    screen.row(patch_grade.verdict, patch_grade.task, f"{patch_grade.summary} [{patch_grade.code}]")
    return patch_grade.model_dump(mode="json") | {"evidenceDir": str(store.folder), "record": record.file_name}


TASKS = (pin, verify, replay_trials.plan, prepare, replay_trials.run, grade, replay_trials.report)
