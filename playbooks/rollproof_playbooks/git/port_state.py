"""The latest port in the worktree, finished or stopped. A rollout and its rehearsals share it."""

from pathlib import Path

from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.git.rebase import Rebase
from rollproof_playbooks.state_file import StateFile


class PortState(StateFile):
    base: str
    source: str
    definition: str
    picks: dict[str, str]
    dropped: dict[str, str]
    excluded: tuple[str, ...]
    head: str | None = None
    conflicts: dict[str, str] = {}
    untouched: str | None = None
    """The worktree's fingerprint when it stopped at a conflict."""
    resolved_by_hand: tuple[str, ...] = ()
    reused: tuple[str, ...] = ()

    @property
    def tip(self) -> str:
        return self.source.rpartition("..")[2]


def state_path(worktree: Checkout) -> Path:
    return worktree.path.with_name("attempt.json")


def read(worktree: Checkout) -> PortState | None:
    return PortState.read(state_path(worktree))


def find_user_changes(worktree: Checkout) -> str | None:
    """What would be lost if the worktree were used for something else."""
    attempt = read(worktree)
    if attempt is None or attempt.head or not worktree.path.exists():
        return worktree.find_user_changes()
    if attempt.untouched is None or attempt.untouched == Rebase(worktree, attempt.tip).fingerprint():
        return None
    return "a conflict resolution in progress"


def abandon(worktree: Checkout) -> None:
    """Drop an unfinished port, and with it whatever was done to it."""
    attempt = read(worktree)
    if attempt and not attempt.head:
        if worktree.path.exists():
            Rebase(worktree, attempt.tip).abandon()
            worktree.discard(attempt.base)
        state_path(worktree).unlink()
