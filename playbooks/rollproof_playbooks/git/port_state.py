"""The stored state of the worktree's latest port, finished or stopped. A rollout and its rehearsals share it."""

from pathlib import Path

from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.git.rebase import Rebase
from rollproof_playbooks.git.user_repo import Derivation
from rollproof_playbooks.state_file import StateFile


class PortState(StateFile):
    """The inputs of a port, and how far the port got."""

    version: int = 2
    base: str
    """The upstream commit that the change is replayed onto."""
    source: str
    """The change, as a commit id or as A..B."""
    definition: str
    """The digest of the playbook keys that define the port."""
    picks: dict[str, str]
    """Maps each source commit to the commit that is picked for it."""
    dropped: dict[str, str]
    """Maps each dropped commit to the reason."""
    excluded: tuple[str, ...]
    """The changed paths that the playbook keeps out."""
    head: str | None = None
    """The resulting commit. It is None until the port has finished."""
    conflicts: dict[str, str] = {}
    """The conflicts that the port stopped at, as `Rebase.conflicts` returns them."""
    untouched: str | None = None
    """The worktree's fingerprint when the port stopped at a conflict, before a person had touched it."""
    resolved_by_hand: tuple[str, ...] = ()
    """The paths whose conflicts a person resolved."""
    reused: tuple[str, ...] = ()
    """The paths whose conflicts were resolved by reusing an earlier resolution."""
    expected_tree: str | None = None
    """The three-way merge of upstream and the whole change. Release 0.2.0 did not work it out."""
    expected_conflicts: tuple[str, ...] = ()
    """The paths for which that merge has no answer."""
    edited: tuple[str, ...] = ()
    """The other paths in which the head differs from that merge, because of a person's work."""
    unclear: tuple[str, ...] = ()
    """The paths in which the head differs from that merge for no such reason."""
    restored: int = 0
    """The number of picks that upstream took earlier and then undid."""
    derivation: Derivation | None = None

    @property
    def tip(self) -> str:
        """The last commit of the source."""
        return self.source.rpartition("..")[2]


def state_path(worktree: Checkout) -> Path:
    return worktree.port_folder / "attempt.json"


def read(worktree: Checkout) -> PortState | None:
    return PortState.read(state_path(worktree))


def find_user_changes(worktree: Checkout) -> str | None:
    """Describe the work that would be lost if the worktree were reused. Return None if there is none."""
    state = read(worktree)
    if state is None or state.head or not worktree.path.exists():
        return worktree.find_user_changes()
    if state.untouched is None or state.untouched == Rebase(worktree, state.tip).fingerprint():
        return None
    return "a conflict resolution in progress"


def abandon(worktree: Checkout) -> None:
    """Drop an unfinished port, along with any work on its conflicts."""
    state = read(worktree)
    if state and not state.head:
        if worktree.path.exists():
            Rebase(worktree, state.tip).abandon()
            worktree.discard(state.base)
        state_path(worktree).unlink()
