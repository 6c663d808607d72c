"""Asking a person, who answers by typing the start of the head's id at a terminal."""

import sys

from rollproof_playbooks.cli import render
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.outcome import Step, WaitingError
from rollproof_playbooks.rollout.status import RolloutStatus

_TYPED_DIGITS = 7


def to_approve(screen: Screen, status: RolloutStatus) -> None:
    render.show_review(screen, status.review())
    confirm(screen, "To approve it for merging", str(status.subject(Step.APPROVE).commit))


def confirm(screen: Screen, question: str, head: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise WaitingError("NO_TERMINAL", "A person confirms this by typing. Run it in a terminal.")
    screen.say(f"{question}, type {head[:_TYPED_DIGITS]}:")
    typed = sys.stdin.readline().strip().lower()
    if len(typed) < _TYPED_DIGITS or not head.startswith(typed):
        raise WaitingError("NOT_CONFIRMED", "That is not the head's id. Nothing was recorded.")
