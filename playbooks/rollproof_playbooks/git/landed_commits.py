"""Find the source's earlier commits that upstream merged as they were, and has undone since.

They are in upstream's history, so git takes them for upstream's own, and a port would leave them out without a word.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rollproof_playbooks.git import trees
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.git.commits import Commit, list_commits
from rollproof_runtime.git import Git

_MAX_COMMITS = 1000


@dataclass(frozen=True)
class UndoneWork:
    commits: list[Commit]
    """The merged commits, oldest first."""
    paths: set[str]
    """The paths in which upstream no longer has their changes."""


def find_in_branch(clone: Clone, base: str, own: Sequence[Commit], branch: str) -> UndoneWork | None:
    """Look at the commits before `own` that were made on the branch, or that upstream has merged from the side."""
    if not own[0].parents:
        return None
    start = own[0].parents[0]
    reflog = (
        "log",
        "--walk-reflogs",
        "--format=%H",
        "-E",
        "--grep-reflog=^(commit|cherry-pick)",
        f"refs/heads/{branch}",
    )
    made_here = clone.repository.git.try_run(*reflog, "--").output.decode().split()
    merged_from_side = []
    since = clone.git.read_line("rev-list", "--first-parent", "--ancestry-path", "--parents", f"{start}..{base}")
    if since:
        _merge, first_parent, *others = since.splitlines()[-1].split()
        if others and first_parent != start:
            merged_from_side = clone.git.read_line("rev-list", f"{first_parent}..{start}").split()
    candidates = {*made_here, *merged_from_side}
    if start not in candidates:
        return None
    return _find_undone(clone.git, base, _list_line(clone.git, start), candidates)


def find_in_range(git: Git, base: str, own: Sequence[Commit], after: str) -> UndoneWork | None:
    """Look at the commits of A..B that come before `own` and have the same authors."""
    if not own[0].parents:
        return None
    line = _list_line(git, f"{after}..{own[0].parents[0]}")
    authors = {commit.author for commit in own}
    return _find_undone(git, base, line, {commit.id for commit in line if commit.author in authors})


def _list_line(git: Git, revision: str) -> list[Commit]:
    return list_commits(git, revision, options=("--first-parent", f"--max-count={_MAX_COMMITS}"))


def _find_undone(git: Git, base: str, line: list[Commit], candidates: Collection[str]) -> UndoneWork | None:
    """Judge the unbroken run of candidates at the end of `line`."""
    landed: list[Commit] = []
    for commit in reversed(line):
        if commit.id not in candidates or len(commit.parents) != 1:
            break
        landed.insert(0, commit)
    if not landed or not git.is_ancestor(landed[-1].id, base):
        return None
    merge = trees.merge_trees(git, landed[0].parents[0], base, landed[-1].tree)
    paths = trees.find_changed_paths(git, base, merge.tree) - merge.conflicts
    return UndoneWork(landed, paths) if paths else None
