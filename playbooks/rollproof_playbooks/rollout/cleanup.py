"""clean: remove a rollout's worktrees. Its evidence stays, and so does the clone that holds every ported head."""

from dataclasses import dataclass, field

from rollproof_playbooks.git import port_state
from rollproof_playbooks.rollout.rollout import Rollout


@dataclass
class CleanupResult:
    removed: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)


def clean(rollout: Rollout) -> CleanupResult:
    cleaned = CleanupResult()
    work = port_state.find_user_changes(rollout.worktree)
    if not work:
        port_state.abandon(rollout.worktree)
    for checkout, reason in (
        (rollout.worktree, work),
        (rollout.base_worktree, rollout.base_worktree.find_user_changes()),
    ):
        if reason:
            cleaned.kept[str(checkout.path)] = f"it has {reason}"
        elif checkout.path.exists():
            checkout.remove()
            cleaned.removed.append(str(checkout.path))
    return cleaned
