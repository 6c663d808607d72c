"""Remove a rollout's worktrees. Its evidence stays, and so does the clone that holds every ported head."""

from dataclasses import dataclass, field

from rollproof_playbooks.git import port_state
from rollproof_playbooks.git.checkout import Checkout


@dataclass
class CleanupResult:
    removed: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """Each worktree that was kept, with the reason."""


def remove_worktrees(worktree: Checkout, base_worktree: Checkout) -> CleanupResult:
    """Remove each worktree that holds no work of the user's."""
    result = CleanupResult()
    port_changes = port_state.find_user_changes(worktree)
    if not port_changes:
        port_state.abandon(worktree)
    for checkout, user_changes in ((worktree, port_changes), (base_worktree, base_worktree.find_user_changes())):
        if user_changes:
            result.kept[str(checkout.path)] = f"it has {user_changes}"
        elif checkout.path.exists():
            checkout.remove()
            result.removed.append(str(checkout.path))
    return result
