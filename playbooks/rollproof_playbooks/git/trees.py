"""Merge, compare and rewrite trees and commits in the object store, without a worktree."""

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass

from rollproof_evidence.text import list_some
from rollproof_playbooks.git.commits import Commit
from rollproof_runtime.git import Git, escape_undecodable, join_nul, split_nul

_NOBODY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Rollproof"), ("EMAIL", "-"), ("DATE", "@0 +0000"))
}
_HEADERS_NOT_COPIED = re.compile(rb"^(tree|parent|gpgsig|gpgsig-sha256|mergetag) .*\n( .*\n)*", re.MULTILINE)


@dataclass(frozen=True)
class TreeMerge:
    tree: str
    """The merged tree. Its conflicted files have conflict markers."""
    conflicts: frozenset[str]


def merge_commits(git: Git, ours: str, theirs: str) -> TreeMerge:
    """Merge two commits on their own merge base."""
    options = ("--write-tree", "-z", "--name-only", "--no-messages", "--allow-unrelated-histories")
    result = git.try_run("merge-tree", *options, ours, theirs)
    has_conflicts = result.code == 1 and bool(result.output)
    tree, *conflicts = split_nul(result.output if has_conflicts else result.check_output())
    return TreeMerge(tree, frozenset(conflicts))


def merge_trees(git: Git, base: str | None, ours: str, theirs: str) -> TreeMerge:
    """Merge the trees of `ours` and `theirs`, with the commit `base` as their base. None is the empty tree."""
    parents = [base] if base else []
    return merge_commits(git, write_commit(git, ours, *parents), write_commit(git, theirs, *parents))


def apply_commit(git: Git, commit: Commit, onto: str) -> TreeMerge:
    """Apply a commit's changes to the tree of `onto`, as a cherry-pick does."""
    return merge_trees(git, commit.first_parent, onto, commit.tree)


def write_commit(git: Git, tree: str, *parents: str) -> str:
    """Write a commit that only holds a tree. The same arguments give the same id."""
    flags = [word for parent in parents for word in ("-p", parent)]
    return git.with_variables(**_NOBODY).read_line("commit-tree", *flags, "-m", "-", f"{tree}^{{tree}}")


def copy_commit(git: Git, commit: str, tree: str, parent: str | None, message: str | None = None) -> str:
    """Write an unsigned copy of a commit with another tree and parent, and optionally another message."""
    headers, _, body = git.run("cat-file", "commit", commit).partition(b"\n\n")
    content = f"tree {tree}\n".encode()
    if parent:
        content += f"parent {parent}\n".encode()
    content += _HEADERS_NOT_COPIED.sub(b"", headers + b"\n") + b"\n"
    content += body if message is None else os.fsencode(message)
    return git.read_line("hash-object", "-w", "-t", "commit", "--literally", "--stdin", stdin=content)


def read_tree_id(git: Git, commit: str | None) -> str:
    """Return a commit's tree, or the empty tree for None."""
    if commit is None:
        return git.read_line("hash-object", "-w", "-t", "tree", os.devnull)
    return git.read_line("rev-parse", f"{commit}^{{tree}}")


def find_changed_paths(git: Git, old: str, new: str, *options: str) -> set[str]:
    return set(git.read_fields("diff-tree", "-r", "-z", "--no-renames", "--name-only", *options, old, new))


def list_paths(paths: Iterable[str]) -> str:
    """Format paths for a message."""
    return list_some(map(escape_undecodable, sorted(paths)))


def take_paths(git: Git, tree: str, donor: str, paths: Iterable[str]) -> str:
    """Return `tree` with these paths as they are in `donor`. A path that `donor` lacks is removed."""
    wanted = set(paths)
    fields = git.read_fields("diff-tree", "-r", "-z", "--no-renames", tree, donor)
    entries = []
    for change, path in zip(fields[::2], fields[1::2], strict=True):
        _old_mode, mode, _old_id, object_id, _status = change.split()
        if path in wanted:
            entries.append(f"{mode} {object_id}\t{path}")
    return write_tree_with(git, tree, entries)


def write_tree_with(git: Git, tree: str | None, entries: list[str]) -> str:
    """Return `tree` with these index entries, each "MODE ID\\tPATH". Mode 0 removes a path."""
    with tempfile.TemporaryDirectory() as scratch:
        staging = git.with_variables(GIT_INDEX_FILE=os.path.join(scratch, "index"))
        staging.run("read-tree", tree or "--empty")
        staging.run("update-index", "-z", "--index-info", stdin=join_nul(entries))
        return staging.read_line("write-tree")
