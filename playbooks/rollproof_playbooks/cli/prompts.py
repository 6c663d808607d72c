"""Ask a person for confirmation. They answer by typing the start of the head's commit id at a terminal."""

import sys

from rollproof_evidence.review import StepState
from rollproof_evidence.text import list_some
from rollproof_playbooks.cli import render
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.outcome import WaitingError
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.git import Git

_TYPED_DIGITS = 7
_MAX_COMMITS_SHOWN = 30


def confirm_approval(screen: Screen, status: RolloutStatus) -> None:
    render.show_review(screen, status.review())
    confirm(screen, "To approve this head for merging", str(status.subject(Step.APPROVE).commit))


def confirm_deployment(screen: Screen, git: Git, status: DeploymentStatus, history: EnvironmentHistory) -> None:
    screen.say(f"Waiting in {status.environment}: {status.commit}")
    screen.say(f"  {status.records[0].summary}")
    serving = history.in_place.commit if history.in_place else None
    screen.say(f"Serving now: {serving or 'nothing that is proved'}")
    revisions = [f"{serving}..{status.commit}"] if serving and serving != status.commit else ["-1", status.commit]
    log = git.try_run("log", "--first-parent", "--format=%h %s (%an)", *revisions, "--").output
    lines = log.decode(errors="replace").splitlines()
    screen.quote(list_some(lines, _MAX_COMMITS_SHOWN, separator="\n"))
    for step, reason in status.plan.left_out.items():
        screen.row(StepState.NOT_RUN, step, f"Left out: {reason}.", depth=1)
    for step_status in status.steps.values():
        if step_status.record and step_status.step != Step.APPROVE:
            screen.row(step_status.state, step_status.step, step_status.reason, depth=1)
    confirm(screen, f"To approve this commit for {status.environment}", status.commit)


def confirm(screen: Screen, question: str, head: str) -> None:
    """Raise WaitingError unless the person types the head's id."""
    if not (sys.stdin and sys.stdin.isatty()):
        raise WaitingError("NO_TERMINAL", "A person must confirm this by typing. Run the command in a terminal.")
    screen.say(f"{question}, type {head[:_TYPED_DIGITS]}:")
    typed = sys.stdin.readline().strip().lower()
    if len(typed) < _TYPED_DIGITS or not head.startswith(typed):
        raise WaitingError("NOT_CONFIRMED", "That is not the commit's id. Nothing was recorded.")
