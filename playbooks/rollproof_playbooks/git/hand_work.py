"""Keep what a person did while resolving conflicts, in any file, when the change is ported again.

If the source has only gained commits since, the earlier port's own commits are replayed in place of their originals.
If the source was rewritten, its commits are replayed with the saved resolutions, and one more commit repeats the
person's edits to the files that had no conflict.
"""

from dataclasses import dataclass
from pathlib import Path

from rollproof_playbooks.git import trees
from rollproof_playbooks.git.commits import list_changes, list_commits
from rollproof_playbooks.git.port_state import PortState
from rollproof_runtime.git import Git


@dataclass(frozen=True)
class ReplayList:
    commits: list[str]
    reused: tuple[str, ...] = ()
    """The paths whose earlier resolutions or edits are in those commits."""


def remember(clone: Path, port: PortState) -> None:
    """Save a finished port if a person worked on it. It must outlast the next port, which may be abandoned."""
    if port.head and (port.resolved_by_hand or port.reused):
        port.write(_state_path(clone))


def forget(clone: Path) -> None:
    _state_path(clone).unlink(missing_ok=True)


def list_commits_to_replay(git: Git, clone: Path, picks: dict[str, str]) -> ReplayList:
    commits = list(picks.values())
    earlier = PortState.read(_state_path(clone))
    if earlier is None or earlier.head is None:
        return ReplayList(commits)
    resolved = (*earlier.resolved_by_hand, *earlier.reused)
    if list(picks.items())[: len(earlier.picks)] == list(earlier.picks.items()):
        ported = [commit.id for commit in list_commits(git, f"{earlier.base}..{earlier.head}")]
        return ReplayList([*ported, *commits[len(earlier.picks) :]], (*resolved, *earlier.edited))

    changed = {path for entries in list_changes(git, commits).values() for path in entries}
    is_same_change = not changed.isdisjoint(resolved)
    if not (earlier.edited and earlier.expected_tree and is_same_change):
        return ReplayList(commits)
    before_edits = trees.write_commit(git, trees.take_paths(git, earlier.head, earlier.expected_tree, earlier.edited))
    message = "Apply the edits that were made while resolving conflicts\n"
    edits = trees.copy_commit(git, earlier.head, trees.read_tree_id(git, earlier.head), before_edits, message)
    return ReplayList([*commits, edits], earlier.edited)


def _state_path(clone: Path) -> Path:
    return clone.with_name("resolved.json")
