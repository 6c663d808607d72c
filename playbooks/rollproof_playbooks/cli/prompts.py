"""Ask a person for confirmation. They answer by typing the start of the head's commit id at a terminal."""

import sys

from rollproof_playbooks.cli import render
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.outcome import WaitingError
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step

_TYPED_DIGITS = 7


def confirm_approval(screen: Screen, status: RolloutStatus) -> None:
    render.show_review(screen, status.review())
    confirm(screen, "To approve this head for merging", str(status.subject(Step.APPROVE).commit))


def confirm(screen: Screen, question: str, head: str) -> None:
    """Raise WaitingError unless the person types the head's id."""
    if not (sys.stdin and sys.stdin.isatty()):
        raise WaitingError("NO_TERMINAL", "A person must confirm this by typing. Run the command in a terminal.")
    screen.say(f"{question}, type {head[:_TYPED_DIGITS]}:")
    typed = sys.stdin.readline().strip().lower()
    if len(typed) < _TYPED_DIGITS or not head.startswith(typed):
        raise WaitingError("NOT_CONFIRMED", "That is not the head's id. Nothing was recorded.")
