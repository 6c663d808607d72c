"""Choose which of the change's commits are replayed, and which of their paths."""

import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.git.user_repo import SourceRange
from rollproof_playbooks.playbook.model import ChangeSettings
from rollproof_runtime.git import Git, join_nul

# The reasons for dropping a commit.
ALREADY_UPSTREAM = "already upstream"
ONLY_EXCLUDED = "only excluded paths"
MERGE = "a merge"


@dataclass(frozen=True)
class CommitSelection:
    """The commits to replay, and what is left out."""

    picks: dict[str, str]
    """Maps each source commit, oldest first, to the commit to pick: itself, or a copy without excluded paths."""
    dropped: dict[str, str]
    """Maps each dropped commit to the reason."""
    excluded: set[str]
    """The changed paths that the playbook keeps out."""


@dataclass(frozen=True)
class _SourceCommit:
    id: str
    parents: list[str]
    is_upstream: bool
    """Whether upstream already has a commit with the same patch."""


def select_commits(git: Git, base: str, source: SourceRange, change: ChangeSettings) -> CommitSelection:
    """Decide for each commit of the source whether to pick it whole, pick part of it, or drop it."""
    if git.try_run("merge-base", base, source.tip).code and not source.after:
        shallow = git.read_line("rev-parse", "--is-shallow-repository") == "true"
        advice = "Your repository is shallow: run `git fetch --unshallow`." if shallow else "Name its commits as A..B."
        raise RollproofError("NO_COMMON_HISTORY", f"{change.source} shares no history with upstream. {advice}")
    commits = _list_source_commits(git, base, source)
    forbidden = forbidden_paths(git, [commit.id for commit in commits], change)
    changes = _list_changes(git, [commit.id for commit in commits if commit.is_upstream or forbidden[commit.id]])
    selection = CommitSelection(picks={}, dropped={}, excluded=set())
    for commit in commits:
        excluded = forbidden[commit.id]
        kept = [f"{entry}\t{path}" for path, entry in changes[commit.id].items() if path not in excluded]
        if len(commit.parents) > 1:
            selection.dropped[commit.id] = MERGE
        elif commit.is_upstream and changes[commit.id]:
            selection.dropped[commit.id] = ALREADY_UPSTREAM
        elif not excluded:
            selection.picks[commit.id] = commit.id
        elif kept:
            selection.picks[commit.id] = _copy_commit_with_entries(git, commit.id, commit.parents, kept)
            selection.excluded.update(excluded)
        else:
            selection.dropped[commit.id] = ONLY_EXCLUDED
            selection.excluded.update(excluded)
    return selection


def forbidden_paths(git: Git, commits: list[str], change: ChangeSettings) -> dict[str, set[str]]:
    """Return, for each commit, the paths that it changes and that the playbook keeps out."""
    if not (change.include or change.exclude):
        return {commit: set() for commit in commits}
    changed = _list_changes(git, commits)
    allowed = _list_changes(git, commits, *_build_pathspecs(change))
    return {commit: changed[commit].keys() - allowed[commit].keys() for commit in commits}


def _list_source_commits(git: Git, base: str, source: SourceRange) -> list[_SourceCommit]:
    """List the commits that git rebase would consider, oldest first."""
    options = ("--reverse", "--topo-order", "--parents", "--right-only", "--cherry-mark")
    limit = [f"^{source.after}"] if source.after else []
    commits = []
    for line in git.read_line("rev-list", *options, f"{base}...{source.tip}", *limit).splitlines():
        # Each line starts with a mark. "=" means that upstream already has the commit's patch.
        commit, *parents = line[1:].split()
        commits.append(_SourceCommit(commit, parents, is_upstream=line.startswith("=")))
    return commits


def _build_pathspecs(change: ChangeSettings) -> list[str]:
    """Turn `include` and `exclude` into pathspecs. The ":()" keeps a leading colon from being read as magic."""
    return [*(f":(){path}" for path in change.include), *(f":(exclude){path}" for path in change.exclude)]


def _list_changes(git: Git, commits: list[str], *pathspecs: str) -> defaultdict[str, dict[str, str]]:
    """Return each commit's changed paths, each with its new mode and object id."""
    changes: defaultdict[str, dict[str, str]] = defaultdict(dict)
    if not commits:
        return changes
    command = ("diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames", "--", *pathspecs)
    fields = iter(git.read_fields(*command, stdin="".join(f"{commit}\n" for commit in commits).encode()))
    # git prints a commit's id, and then two fields for each of its changes: ":MODE MODE ID ID STATUS" and the path.
    for field in fields:
        if not field.startswith(":"):
            entries = changes[field]
        else:
            _old_mode, new_mode, _old_id, new_id, _status = field.split()
            entries[next(fields)] = f"{new_mode} {new_id}"
    return changes


def _copy_commit_with_entries(git: Git, commit: str, parents: list[str], entries: list[str]) -> str:
    """Write a copy of `commit` that changes only these index entries, and return the copy's id."""
    with tempfile.TemporaryDirectory() as scratch:
        staging = git.with_variables(GIT_INDEX_FILE=os.path.join(scratch, "index"))
        staging.run("read-tree", *(parents or ["--empty"]))
        staging.run("update-index", "-z", "--index-info", stdin=join_nul(entries))
        tree = staging.read_line("write-tree")
    _tree_line, _, rest = git.run("cat-file", "commit", commit).partition(b"\n")
    return git.read_line("hash-object", "-w", "-t", "commit", "--stdin", stdin=f"tree {tree}\n".encode() + rest)
