"""The tasks of a rollout: the whole of it, and each step."""

from typing import Any

from invoke.tasks import Task

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command
from rollproof_playbooks.cli.screen import Screen

_PLAIN_STEPS = {
    "check": "Run the setup and the checks on the ported head.",
    "witness": "Show that each witness fails on the base and passes on the head.",
    "pr": "Push the checked head, and open or update its draft pull request.",
    "review": "Say whether this head may be merged, and on what evidence.",
    "ready": "Take the pull request out of draft, on a passing review.",
    "merge": "Merge the approved head.",
    "recheck": "Run the checks on a merged tree that is not the checked one.",
    "reload": "Serve the merged commit, and prove that it is serving.",
    "e2e": "Drive the reloaded runtime as a host would.",
}


def step(screen: Screen, name: str, playbook: str | None) -> Answer:
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.playbook import file

    return run_steps.one_step(screen, file.load(playbook), name)


@command()
def run(screen: Screen, playbook: str | None = None) -> Answer:
    """Do what is not yet proved for the current head, up to the first step that is not PASS."""
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.playbook import file

    return run_steps.all_steps(screen, file.load(playbook), rehearsal=False)


@command()
def rehearse(screen: Screen, playbook: str | None = None) -> Answer:
    """Run every step against a private forge and runtime. Nothing is pushed."""
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.playbook import file

    return run_steps.all_steps(screen, file.load(playbook), rehearsal=True)


@command(rehearsal="Show the latest rehearsal.")
def status(screen: Screen, playbook: str | None = None, rehearsal: bool = False) -> Answer:
    """Show where each step stands, and the next command."""
    from rollproof_playbooks.cli import render
    from rollproof_playbooks.playbook import file
    from rollproof_playbooks.rollout import status_reader
    from rollproof_playbooks.rollout.paths import RolloutPaths

    loaded = file.load(playbook)
    paths = RolloutPaths.for_playbook(loaded).rehearsing(anew=False) if rehearsal else RolloutPaths.for_playbook(loaded)
    answer = render.status_as_json(status_reader.from_disk(loaded, paths), loaded, paths)
    render.show_steps(screen, answer["steps"])
    render.show_ending(screen, answer)
    return answer


@command()
def clean(screen: Screen, playbook: str | None = None) -> Answer:
    """Remove the rollout's worktrees. Evidence and unsaved work stay."""
    from rollproof_playbooks.playbook import file
    from rollproof_playbooks.progress import Progress
    from rollproof_playbooks.rollout import cleanup, rollout

    with rollout.open_rollout(file.load(playbook), Progress()) as opened:
        cleaned = cleanup.clean(opened)
    for path, reason in cleaned.kept.items():
        screen.row(Verdict.FAIL, "clean", f"Kept {path}: {reason}. `rollproof port --discard` drops that.")
    if not cleaned.kept:
        screen.row(Verdict.PASS, "clean", f"Removed {', '.join(cleaned.removed) or 'nothing'}.")
    return {"verdict": Verdict.FAIL if cleaned.kept else Verdict.PASS, **vars(cleaned)}


@command(
    continue_="Go on after resolving a conflict in the worktree.",
    discard="Set aside edits in the worktree, forget every resolution, and port afresh.",
)
def port(screen: Screen, playbook: str | None = None, continue_: bool = False, discard: bool = False) -> Answer:
    """Replay the change onto upstream as it is now, in a clone of our own."""
    from rollproof_playbooks.cli import run_steps
    from rollproof_playbooks.playbook import file
    from rollproof_playbooks.steps import port as porting

    if continue_ and discard:
        raise RollproofError("BAD_CALL", "Pass either --continue or --discard.")
    observer = porting.resume if continue_ else porting.discard if discard else None
    return run_steps.one_step(screen, file.load(playbook), "port", observer)


def _step_task(name: str, summary: str) -> Task[Any]:
    def body(screen: Screen, playbook: str | None = None) -> Answer:
        return step(screen, name, playbook)

    body.__doc__ = summary
    return command(name)(body)


TASKS = (run, rehearse, status, clean, port, *(_step_task(*each) for each in _PLAIN_STEPS.items()))
