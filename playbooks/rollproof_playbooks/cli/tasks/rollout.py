"""Tasks that run a whole rollout, or one of its steps."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from invoke.tasks import Task

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, step_command
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.step_specs import SPECS, Phase, Step

ENVIRONMENT_HELP = "Work on what is deployed in this environment. Default: the rollout's own deployment."


@command()
def run(screen: Screen, *, rollout: RolloutFlags) -> Answer:
    """Take a change through every step that is not yet proved, and stop at the first that does not pass."""
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.rollout import selection

    return run_steps.run_all(screen, selection.select(rollout), rehearsal=False)


@command()
def rehearse(screen: Screen, *, rollout: RolloutFlags) -> Answer:
    """Run every step against a private forge and a private copy of the server. Nothing is pushed."""
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.rollout import selection

    return run_steps.run_all(screen, selection.select(rollout), rehearsal=True)


@command(rehearsal="Show the latest rehearsal.")
def status(screen: Screen, rehearsal: bool = False, *, rollout: RolloutFlags) -> Answer:
    """Show the status of each step, and the next command."""
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.rollout import selection

    return run_steps.show_status(screen, selection.select(rollout), rehearsal=rehearsal)


@command(all="Free the whole repository's worktrees, spare clones and unused checkouts.")
def clean(screen: Screen, all: bool = False, *, rollout: RolloutFlags) -> Answer:
    """Remove the rollout's worktrees. Evidence, a server's data and unsaved work are kept."""
    from rollproof_playbooks.cli.live_progress import show_progress
    from rollproof_playbooks.playbook import file
    from rollproof_playbooks.project import open_project
    from rollproof_playbooks.rollout import cleanup, selection

    with show_progress(screen) as progress:
        if all:
            with open_project(file.load(rollout.playbook), progress) as project:
                result = cleanup.remove_everything(project)
        else:
            selected = selection.select(rollout)
            with open_project(selected.file, progress) as project:
                result = cleanup.remove_worktrees(project, selected.paths)
    for path, reason in result.kept.items():
        screen.row(Verdict.FAIL, "clean", f"Kept {path}: {reason}.")
    if result.removed or not result.kept:
        screen.row(Verdict.PASS, "clean", f"Removed {', '.join(result.removed) or 'nothing'}.")
    return {"verdict": Verdict.FAIL if result.kept else Verdict.PASS, **vars(result)}


@step_command(
    Step.PORT,
    continue_="Continue after resolving a conflict in the worktree.",
    discard="Set aside edits in the worktree, forget every resolution, and port again.",
)
def port(screen: Screen, continue_: bool = False, discard: bool = False, *, rollout: RolloutFlags) -> Answer:
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.steps import port as port_step

    if continue_ and discard:
        raise RollproofError("BAD_CALL", "Pass either --continue or --discard.")
    if continue_:
        return run_steps.run_one(screen, rollout, Step.PORT, port_step.resume)
    if discard:
        return run_steps.run_one(screen, rollout, Step.PORT, port_step.discard)
    return run_steps.run_one(screen, rollout, Step.PORT)


@step_command(Step.CHECK, only="Run only this check, and those that it needs. The others keep their results.")
def check(screen: Screen, only: str | None = None, *, rollout: RolloutFlags) -> Answer:
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.steps import check as check_step

    action = None if only is None else partial(check_step.run_only, only.strip())
    return run_steps.run_one(screen, rollout, Step.CHECK, action)


def run_named_step(screen: Screen, rollout: RolloutFlags, step: Step, env: str | None = None) -> Answer:
    """Run a step as its task does when it has no flags of its own."""
    if SPECS[step].phase is not Phase.DEPLOY:
        from rollproof_playbooks.cli import run_steps

        if env is not None:
            raise RollproofError("BAD_CALL", f"{step} is not a step of a deployment, so it takes no environment.")
        return run_steps.run_one(screen, rollout, step)

    from rollproof_playbooks.cli import run_deployments

    if step is Step.DEPLOY:
        return run_deployments.deploy(screen, rollout.playbook, env, None)
    return run_deployments.run_one(screen, rollout, step, env)


def create_step_tasks(custom_tasks: Sequence[Task[Any]]) -> list[Task[Any]]:
    """Return a task for every step: the custom task of that name, or else a task that takes only the shared flags."""
    by_name = {task.name: task for task in custom_tasks}
    return [by_name.get(step) or _create_step_task(step) for step in SPECS]


def _create_step_task(step: Step) -> Task[Any]:
    def rollout_step(screen: Screen, *, rollout: RolloutFlags) -> Answer:
        return run_named_step(screen, rollout, step)

    def deployment_step(screen: Screen, env: str | None = None, *, rollout: RolloutFlags) -> Answer:
        return run_named_step(screen, rollout, step, env)

    if SPECS[step].phase is Phase.DEPLOY:
        return step_command(step, env=ENVIRONMENT_HELP)(deployment_step)
    return step_command(step)(rollout_step)
