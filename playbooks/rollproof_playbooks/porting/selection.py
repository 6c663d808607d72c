"""Which commits are replayed, and with which of their paths."""

import os
import tempfile
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.playbook.model import Change
from rollproof_playbooks.rollout.origin import Source
from rollproof_runtime.git import Git, terminated

ALREADY_UPSTREAM, ONLY_EXCLUDED, MERGE = "already upstream", "only excluded paths", "a merge"


@dataclass(frozen=True)
class Selection:
    picks: dict[str, str]
    """Each source commit, oldest first, and what is picked for it: itself, or a copy without excluded paths."""
    dropped: dict[str, str]
    excluded: set[str]


def select(git: Git, base: str, source: Source, change: Change) -> Selection:
    if git.attempt("merge-base", base, source.tip).code and not source.after:
        shallow = git.line("rev-parse", "--is-shallow-repository") == "true"
        advice = "Your repository is shallow: run `git fetch --unshallow`." if shallow else "Name its commits as A..B."
        raise RollproofError("NO_COMMON_HISTORY", f"{change.source} shares no history with upstream. {advice}")
    limit = [f"^{source.after}"] if source.after else []
    # As git rebase lists them: "=" marks a commit whose patch upstream has already.
    listing = ("--reverse", "--topo-order", "--parents", "--right-only", "--cherry-mark", f"{base}...{source.tip}")
    selection = Selection({}, {}, set())
    for line in git.line("rev-list", *listing, *limit).splitlines():
        commit, *parents = line[1:].split()
        if len(parents) > 1:
            selection.dropped[commit] = MERGE
        elif line[0] == "=" and _changes(git, commit):
            selection.dropped[commit] = ALREADY_UPSTREAM
        elif pick := _without_excluded(git, commit, parents, change, selection.excluded):
            selection.picks[commit] = pick
        else:
            selection.dropped[commit] = ONLY_EXCLUDED
    return selection


def forbidden_paths(git: Git, commit: str, change: Change) -> set[str]:
    """The paths that a commit changes, and that the playbook keeps out."""
    if not (change.include or change.exclude):
        return set()
    return _changes(git, commit).keys() - _changes(git, commit, *_pathspecs(change)).keys()


def _pathspecs(change: Change) -> list[str]:
    """The prefix keeps a name that starts with a colon from being read as magic."""
    return [*(f":(){path}" for path in change.include), *(f":(exclude){path}" for path in change.exclude)]


def _changes(git: Git, commit: str, *pathspecs: str) -> dict[str, str]:
    """Each changed path, with its new mode and id."""
    fields = git.fields("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--no-renames", commit, "--", *pathspecs)
    return {path: " ".join(change.split()[1:4:2]) for change, path in zip(fields[::2], fields[1::2], strict=True)}


def _without_excluded(git: Git, commit: str, parents: list[str], change: Change, excluded: set[str]) -> str | None:
    if not (forbidden := forbidden_paths(git, commit, change)):
        return commit
    excluded |= forbidden
    kept = [f"{entry}\t{path}" for path, entry in _changes(git, commit).items() if path not in forbidden]
    if not kept:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        staging = git.using(GIT_INDEX_FILE=os.path.join(scratch, "index"))
        staging.run("read-tree", *(parents or ["--empty"]))
        staging.run("update-index", "-z", "--index-info", stdin=terminated(kept))
        tree = staging.line("write-tree")
    rest = git.run("cat-file", "commit", commit).partition(b"\n")[2]
    return git.line("hash-object", "-w", "-t", "commit", "--stdin", stdin=f"tree {tree}\n".encode() + rest)
