"""Tasks that run a whole rollout, or one of its steps."""

from collections.abc import Sequence
from typing import Any

from invoke.tasks import Task

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, step_command
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.step_specs import SPECS, Step


@command()
def run(screen: Screen, playbook: str | None = None) -> Answer:
    """Run each step that is not yet proved for the current head, and stop at the first that does not pass."""
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.playbook import file

    return run_steps.run_all(screen, file.load(playbook), rehearsal=False)


@command()
def rehearse(screen: Screen, playbook: str | None = None) -> Answer:
    """Run every step against a private forge and runtime. Nothing is pushed."""
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.playbook import file

    return run_steps.run_all(screen, file.load(playbook), rehearsal=True)


@command(rehearsal="Show the latest rehearsal.")
def status(screen: Screen, playbook: str | None = None, rehearsal: bool = False) -> Answer:
    """Show the status of each step, and the next command."""
    from rollproof_playbooks.cli import render
    from rollproof_playbooks.playbook import file as playbook_file
    from rollproof_playbooks.rollout import status_reader
    from rollproof_playbooks.rollout.paths import RolloutPaths

    file = playbook_file.load(playbook)
    paths = RolloutPaths.for_playbook(file)
    if rehearsal:
        paths = paths.latest_rehearsal()
    current = status_reader.from_disk(file, paths)
    answer = render.status_as_json(current, file, paths)
    render.show_steps(screen, current, render.listed_steps(current))
    render.show_result(screen, current, answer["verdict"], paths)
    render.show_next(screen, current, file)
    return answer


@command()
def clean(screen: Screen, playbook: str | None = None) -> Answer:
    """Remove the rollout's worktrees. Evidence and unsaved work are kept."""
    from rollproof_playbooks.playbook import file
    from rollproof_playbooks.progress import Progress
    from rollproof_playbooks.rollout import cleanup
    from rollproof_playbooks.rollout.rollout import open_rollout

    with open_rollout(file.load(playbook), Progress()) as rollout:
        result = cleanup.remove_worktrees(rollout.worktree, rollout.base_worktree)
    for path, reason in result.kept.items():
        screen.row(Verdict.FAIL, "clean", f"Kept {path}: {reason}. To drop that work, run `rollproof port --discard`.")
    if not result.kept:
        screen.row(Verdict.PASS, "clean", f"Removed {', '.join(result.removed) or 'nothing'}.")
    return {"verdict": Verdict.FAIL if result.kept else Verdict.PASS, **vars(result)}


@step_command(
    Step.PORT,
    continue_="Continue after resolving a conflict in the worktree.",
    discard="Set aside edits in the worktree, forget every resolution, and port again.",
)
def port(screen: Screen, playbook: str | None = None, continue_: bool = False, discard: bool = False) -> Answer:
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.steps import port as port_step

    if continue_ and discard:
        raise RollproofError("BAD_CALL", "Pass either --continue or --discard.")
    if continue_:
        return run_steps.run_one(screen, playbook, Step.PORT, port_step.resume)
    if discard:
        return run_steps.run_one(screen, playbook, Step.PORT, port_step.discard)
    return run_steps.run_one(screen, playbook, Step.PORT)


def create_step_tasks(custom_tasks: Sequence[Task[Any]]) -> list[Task[Any]]:
    """Return a task for every step: the custom task of that name, or else a task that takes only the shared flags."""
    by_name = {task.name: task for task in custom_tasks}
    return [by_name.get(step) or _create_step_task(step) for step in SPECS]


def _create_step_task(step: Step) -> Task[Any]:
    def body(screen: Screen, playbook: str | None = None) -> Answer:
        from rollproof_playbooks.cli import run_steps

        return run_steps.run_one(screen, playbook, step)

    return step_command(step)(body)
