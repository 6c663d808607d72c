"""Keep what a person did while resolving conflicts, in any file, when the change is ported again.

If the source has only gained commits since, the earlier port's own commits are replayed in place of their originals.
If the source was rewritten, its commits are replayed with the saved resolutions, and one more commit repeats the
person's edits outside the conflicts.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rollproof_playbooks.git import trees
from rollproof_playbooks.git.commits import list_changes, list_commits
from rollproof_playbooks.git.port_state import PortState
from rollproof_runtime.git import Git

_CONFLICT = re.compile(rb"^<{7} [0-9a-f]{40}[^\n]*\n.*?^={7}\r?\n(.*?)^>{7} [0-9a-f]{40}[^\n]*\n", re.M | re.S)


@dataclass(frozen=True)
class ReplayList:
    commits: list[str]
    reused: tuple[str, ...] = ()
    """The paths whose earlier resolutions or edits are in those commits."""


def remember(folder: Path, port: PortState) -> None:
    """Save a finished port if a person worked on it. It must outlast the next port, which may be abandoned."""
    if port.head and (port.resolved_by_hand or port.reused):
        port.write(_state_path(folder))


def forget(folder: Path) -> None:
    _state_path(folder).unlink(missing_ok=True)


def list_commits_to_replay(git: Git, folder: Path, picks: dict[str, str]) -> ReplayList:
    commits = list(picks.values())
    earlier = PortState.read(_state_path(folder))
    if earlier is None or earlier.head is None:
        return ReplayList(commits)
    resolved = (*earlier.resolved_by_hand, *earlier.reused)
    if list(picks.items())[: len(earlier.picks)] == list(earlier.picks.items()):
        ported = [commit.id for commit in list_commits(git, f"{earlier.base}..{earlier.head}")]
        return ReplayList([*ported, *commits[len(earlier.picks) :]], (*resolved, *earlier.edited))

    is_same_change = _list_paths(git, commits) & _list_paths(git, earlier.picks.values())
    if not (earlier.expected_tree and is_same_change):
        return ReplayList(commits)
    before = trees.take_paths(git, earlier.head, earlier.expected_tree, earlier.edited)
    entries = _undo_edits_beside_conflicts(git, earlier.expected_tree, earlier.head, earlier.expected_conflicts)
    if not (earlier.edited or entries):
        return ReplayList(commits)
    before = trees.write_commit(git, trees.write_tree_with(git, before, list(entries.values())))
    message = "Apply the edits that were made while resolving conflicts\n"
    edits = trees.copy_commit(git, earlier.head, trees.read_tree_id(git, earlier.head), before, message)
    return ReplayList([*commits, edits], (*earlier.edited, *entries))


def _list_paths(git: Git, commits: Iterable[str]) -> set[str]:
    return {path for entries in list_changes(git, commits).values() for path in entries}


def _undo_edits_beside_conflicts(git: Git, merged: str, head: str, conflicts: Iterable[str]) -> dict[str, str]:
    """For each conflicted file that a person edited outside its conflicts, return an index entry without their work.

    `merged` is the tree with conflict markers. In the entry, each conflict has the source's side.
    """
    entries = {}
    for path in conflicts:
        marked = git.try_run("cat-file", "blob", f"{merged}:{path}").output
        resolved = git.try_run("cat-file", "blob", f"{head}:{path}")
        pieces = _CONFLICT.split(marked)  # The text between conflicts alternates with the source's sides.
        if len(pieces) > 1 and not resolved.code and not _has_in_order(resolved.output, pieces[::2]):
            mode = git.read_line("ls-tree", "--format=%(objectmode)", merged, "--", f":(literal){path}")
            blob = git.read_line("hash-object", "-w", "--stdin", stdin=b"".join(pieces))
            entries[path] = f"{mode} {blob}\t{path}"
    return entries


def _has_in_order(content: bytes, pieces: list[bytes]) -> bool:
    """Return whether the content starts with the first piece, ends with the last, and has the others in between."""
    position = 0
    for piece in pieces:
        position = content.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return content.startswith(pieces[0]) and content.endswith(pieces[-1])


def _state_path(folder: Path) -> Path:
    return folder / "resolved.json"
