"""Tasks that pin landed fixes, and grade patches with their tests."""

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, required, seconds
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.tasks import replay_trials
from rollproof_playbooks.cli.tasks.replay_trials import MANIFEST_HELP, REPEATABLE

_TASK_HELP = "The task's id."


@command(
    manifest=MANIFEST_HELP,
    task=_TASK_HELP,
    repo="The repository that has the fix.",
    fix="The commit that landed.",
    base="The commit before it. Default: its first parent.",
    prompt_file="What a worker is asked to do.",
    runner="pytest or vitest.",
    command="How the runner is started. Default: python -m pytest, or vitest run.",
    timeout="For one run of the tests.",
    test="A test file, folder or glob to hold out, in place of those that the fix changed. Repeatable.",
    support="A fixture or helper outside the test folders. Repeatable.",
    deps="A file or folder outside git that the tests need. Repeatable.",
    withhold="A file, folder or glob of the base that workers must not get. Repeatable.",
    setup="A shell command that installs a worker's dependencies in its repository.",
    swe_bench="Import SWE-bench instances from this JSON or JSON Lines file. With --repo, pin one to run here.",
    terminal_bench="Pin this Terminal-Bench task folder, or those in it.",
    licence="The licence of those tasks. Default: the nearest above them.",
    replace="Replace another task of the same id.",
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
    """Make a task of a landed fix, or pin a public benchmark's."""
    from rollproof_playbooks.cli import replay_flags
    from rollproof_playbooks.replay.files import resolve_path
    from rollproof_playbooks.replay.pinning import benchmarks, fixes, verification

    loaded, evidence = replay_flags.load_manifest(manifest, may_be_new=True), None
    if sum(map(bool, (fix or prompt_file, swe_bench, terminal_bench))) > 1:
        raise RollproofError("BAD_CALL", "Give one of --fix with --prompt-file, --swe-bench and --terminal-bench.")
    name = replay_flags.parse_task_id(task) if task else None
    if terminal_bench:
        named = resolve_path(licence) if licence else None
        pins = benchmarks.import_terminal_bench(loaded, resolve_path(terminal_bench), name, named, replace=replace)
    elif swe_bench and not repo:
        pins = benchmarks.import_swe_bench(loaded, resolve_path(swe_bench), name, replace=replace)
    else:
        request = fixes.PinRequest(
            task=required("task", name),
            repo=resolve_path(required("repo", repo)),
            fix=None if swe_bench else required("fix", fix),
            base=base,
            prompt_file=None if swe_bench else resolve_path(required("prompt-file", prompt_file)),
            swe_bench=resolve_path(swe_bench) if swe_bench else None,
            runner=replay_flags.parse_runner(required("runner", runner or (swe_bench and "pytest"))),
            command=command,
            setup=setup,
            timeout=seconds("timeout", timeout),
            tests=tuple(test),
            support=tuple(support),
            withhold=tuple(withhold),
            deps=tuple(deps),
            replace=replace,
        )
        made, evidence = fixes.pin_fix(loaded, request, screen.say)
        pins = [made]
        if made.support:
            screen.say(f"Taken from the fix, for every patch: {', '.join(file.path for file in made.support)}")
        for file in made.left_out:
            screen.say(f"Left out {file.path}: {file.reason}")
    for each in pins:
        screen.row(Verdict.PASS, each.id, f"Pinned. {verification.describe_pin(each)}")
    return {
        "verdict": Verdict.PASS,
        "code": "PINNED",
        "manifest": str(loaded.path),
        "evidenceDir": evidence and str(evidence),
        "tasks": [each.model_dump(mode="json") for each in pins],
    }


@command(manifest=MANIFEST_HELP)
def verify(screen: Screen, manifest: str | None = None) -> Answer:
    """Check every pin against its repository, prompt and dependencies."""
    from rollproof_playbooks.cli import replay_flags
    from rollproof_playbooks.outcome import combine_items
    from rollproof_playbooks.replay.pinning import verification

    loaded, items = replay_flags.load_manifest(manifest), []
    for name in loaded.pins:
        items.append(item := verification.verify_pin(loaded, name))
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
    with open_task(replay_flags.load_manifest(manifest), required("task", task)) as pinned:
        commit, tree = worker_repo.create_worker_repo(pinned, folder), pinned.start_tree()
    screen.row(Verdict.PASS, "prepare", f"{folder} has the base of {task}, as commit {commit[:12]}.")
    about = {"out": str(folder), "commit": commit, "tree": tree, "withheld": pinned.pin.withheld}
    return {"verdict": Verdict.PASS, "code": "PREPARED", "task": task, **about, "prompt": pinned.prompt}


@command(manifest=MANIFEST_HELP, task=_TASK_HELP, patch="The candidate's change, as `git diff --binary` writes it.")
def grade(screen: Screen, manifest: str | None = None, task: str | None = None, patch: str | None = None) -> Answer:
    """Grade a patch with a task's held-out tests, in a sandbox."""
    from rollproof_playbooks.cli import replay_flags
    from rollproof_playbooks.replay import records
    from rollproof_playbooks.replay.grader import grading
    from rollproof_playbooks.replay.grader.task import open_task
    from rollproof_playbooks.replay.pins.manifest import PinChangedError

    loaded, content = replay_flags.load_manifest(manifest), grading.read_patch(required("patch", patch))
    try:
        with open_task(loaded, required("task", task)) as pinned:
            graded = grading.grade_patch(pinned, content)
    except PinChangedError as error:  # It says nothing about the candidate.
        raise UnobservableError(error.code, error.message) from error
    with records.open_manifest_store(loaded.path) as store:
        record = records.append(store, graded.note("grade"), pin=pinned.pin.digest)
    found = graded.grade
    if found.verdict is not Verdict.PASS:
        screen.quote(graded.log[-2000:].decode(errors="replace").strip())
    if found.dropped:
        screen.say(f"Its own edits to tests were dropped: {', '.join(found.dropped)}")
    screen.row(found.verdict, found.task, f"{found.summary} [{found.code}]")
    return found.model_dump(mode="json") | {"evidenceDir": str(store.folder), "record": record.file_name}


TASKS = (pin, verify, replay_trials.plan, prepare, replay_trials.run, grade, replay_trials.report)
