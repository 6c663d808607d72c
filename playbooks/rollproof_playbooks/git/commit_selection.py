"""Which commits are replayed, and with which of their paths."""

import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.git.user_repo import SourceRange
from rollproof_playbooks.playbook.model import ChangeSettings
from rollproof_runtime.git import Git, terminated

ALREADY_UPSTREAM, ONLY_EXCLUDED, MERGE = "already upstream", "only excluded paths", "a merge"


@dataclass(frozen=True)
class CommitSelection:
    picks: dict[str, str]
    """Each source commit, oldest first, and what is picked for it: itself, or a copy without excluded paths."""
    dropped: dict[str, str]
    excluded: set[str]


def select(git: Git, base: str, source: SourceRange, change: ChangeSettings) -> CommitSelection:
    if git.attempt("merge-base", base, source.tip).code and not source.after:
        shallow = git.line("rev-parse", "--is-shallow-repository") == "true"
        advice = "Your repository is shallow: run `git fetch --unshallow`." if shallow else "Name its commits as A..B."
        raise RollproofError("NO_COMMON_HISTORY", f"{change.source} shares no history with upstream. {advice}")
    limit = [f"^{source.after}"] if source.after else []
    # As git rebase lists them: "=" marks a commit whose patch upstream has already.
    listing = ("--reverse", "--topo-order", "--parents", "--right-only", "--cherry-mark", f"{base}...{source.tip}")
    lines = git.line("rev-list", *listing, *limit).splitlines()
    commits = [line[1:].split()[0] for line in lines]
    selection, forbidden = CommitSelection({}, {}, set()), forbidden_paths(git, commits, change)
    changes = _list_changes(git, [c for c, line in zip(commits, lines, strict=True) if line[0] == "=" or forbidden[c]])
    for line in lines:
        commit, *parents = line[1:].split()
        kept = [f"{entry}\t{path}" for path, entry in changes[commit].items() if path not in forbidden[commit]]
        if len(parents) > 1:
            selection.dropped[commit] = MERGE
        elif line[0] == "=" and changes[commit]:
            selection.dropped[commit] = ALREADY_UPSTREAM
        elif not forbidden[commit]:
            selection.picks[commit] = commit
        elif kept:
            selection.picks[commit] = _copy_commit_with_entries(git, commit, parents, kept)
        else:
            selection.dropped[commit] = ONLY_EXCLUDED
        if selection.dropped.get(commit) in (None, ONLY_EXCLUDED):
            selection.excluded.update(forbidden[commit])
    return selection


def forbidden_paths(git: Git, commits: list[str], change: ChangeSettings) -> dict[str, set[str]]:
    """The paths that each commit changes, and that the playbook keeps out."""
    limited = commits if change.include or change.exclude else []
    every, allowed = _list_changes(git, limited), _list_changes(git, limited, *_build_pathspecs(change))
    return {commit: every[commit].keys() - allowed[commit].keys() for commit in commits}


def _build_pathspecs(change: ChangeSettings) -> list[str]:
    """The prefix keeps a name that starts with a colon from being read as magic."""
    return [*(f":(){path}" for path in change.include), *(f":(exclude){path}" for path in change.exclude)]


def _list_changes(git: Git, commits: list[str], *pathspecs: str) -> defaultdict[str, dict[str, str]]:
    """Each commit's changed paths, with their new mode and id."""
    found: defaultdict[str, dict[str, str]] = defaultdict(dict)
    command = ("diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames", "--", *pathspecs)
    fields = iter(git.fields(*command, stdin="".join(f"{each}\n" for each in commits).encode()) if commits else ())
    for field in fields:
        if not field.startswith(":"):
            paths = found[field]
        else:
            paths[next(fields)] = " ".join(field.split()[1:4:2])
    return found


def _copy_commit_with_entries(git: Git, commit: str, parents: list[str], kept: list[str]) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        staging = git.using(GIT_INDEX_FILE=os.path.join(scratch, "index"))
        staging.run("read-tree", *(parents or ["--empty"]))
        staging.run("update-index", "-z", "--index-info", stdin=terminated(kept))
        tree = staging.line("write-tree")
    rest = git.run("cat-file", "commit", commit).partition(b"\n")[2]
    return git.line("hash-object", "-w", "-t", "commit", "--stdin", stdin=f"tree {tree}\n".encode() + rest)
