"""Choose which of the source's commits are replayed, and work out the tree that replaying them must give."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.git import (
    landed_commits,
    linear_history,
    ownership,
    path_filter,
    trees,
    upstream_history,
    user_repo,
)
from rollproof_playbooks.git.already_upstream import find_taken_commits
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.git.commits import Commit, list_changes, list_commits, read_commits
from rollproof_playbooks.git.user_repo import SourceRange
from rollproof_playbooks.playbook.model import ChangeSettings
from rollproof_runtime.git import Git

# The reasons for dropping a commit. `ownership` has more.
ALREADY_UPSTREAM = "already upstream"
ONLY_EXCLUDED = "only excluded paths"
MERGE = "a merge"


@dataclass
class CommitSelection:
    """The commits to replay, and what is left out."""

    expected: trees.TreeMerge
    """The three-way merge of upstream and the filtered source, based where the author's work begins."""
    picks: dict[str, str] = field(default_factory=dict)
    """Maps each source commit, oldest first, to the commit to pick: itself, or a copy."""
    dropped: dict[str, str] = field(default_factory=dict)
    """Maps each dropped commit to the reason."""
    excluded: set[str] = field(default_factory=set)
    """The changed paths that the playbook keeps out."""
    restored: int = 0
    """The number of picks that upstream took earlier and then undid."""


def select_commits(
    clone: Clone, base: str, source: SourceRange, change: ChangeSettings, pull_branch: str
) -> CommitSelection:
    """Decide for each commit of the source whether to pick it whole, pick part of it, or drop it."""
    git = clone.git
    # The merge bases are named too, because git stops short of them if upstream's commit dates run backwards.
    merge_bases = git.try_run("merge-base", "--all", base, source.tip).output.decode().split()
    limits = [f"^{commit}" for commit in (base, *merge_bases, source.after) if commit]
    commits = list_commits(git, source.tip, *limits)
    name = user_repo.find_branch_name(clone.repository, change.source)
    not_ours: dict[str, str] = {}
    is_named_range = source.after and (source.derivation is None or source.derivation.is_backport)
    if commits and not is_named_range:
        history = upstream_history.read_history(clone, base, commits, (name, pull_branch))
        if not merge_bases and not history.purged:  # A force push may have replaced all of upstream's history.
            raise _unrelated_history_error(git, change.source)
        not_ours = ownership.find_upstream_commits(commits, history, change.source)
    own = [commit for commit in commits if commit.id not in not_ours]
    if not own:
        return CommitSelection(trees.TreeMerge(trees.read_tree_id(git, base), frozenset()))
    restored: list[Commit] = []
    if source.after:
        undone = landed_commits.find_in_range(git, base, own, source.after)
        restored = undone.commits if undone else []
    elif not ownership.is_long_lived(name) and (undone := landed_commits.find_in_branch(clone, base, own, name)):
        raise _undone_work_error(undone, change.source)
    selection = _select_own_commits(git, base, [*restored, *own], change)
    selection.restored += len(restored)
    selection.dropped = not_ours | selection.dropped
    return selection


def _undone_work_error(undone: landed_commits.UndoneWork, source: str) -> RollproofError:
    paths = trees.list_paths(undone.paths)
    return RollproofError(
        ownership.UNCLEAR_SOURCE,
        f"change.source: upstream merged the earlier commits of {source}, and has since undone their changes to "
        f"{paths}. Name your commits as A..B. {undone.commits[0].parents[0][:12]}..{source} ports them again, and "
        f"{undone.commits[-1].id[:12]}..{source} leaves them out.",
    )


def _unrelated_history_error(git: Git, source: str) -> RollproofError:
    shallow = git.read_line("rev-parse", "--is-shallow-repository") == "true"
    advice = "Your repository is shallow: run `git fetch --unshallow`." if shallow else "Name its commits as A..B."
    return RollproofError("NO_COMMON_HISTORY", f"{source} shares no history with upstream. {advice}")


def _select_own_commits(git: Git, base: str, own: Sequence[Commit], change: ChangeSettings) -> CommitSelection:
    fork = linear_history.find_fork_point(git, own)
    line = linear_history.flatten(git, own, fork)
    line_ids = list(line.values())
    forbidden = path_filter.find_forbidden_paths(git, line_ids, change)
    excluded = {path for paths in forbidden.values() for path in paths}
    changes = list_changes(git, line_ids if change.include or change.exclude else [])
    filtered_tip = own[-1].tree
    if excluded:
        fork_tree = trees.read_tree_id(git, fork)
        filtered_tip = trees.take_paths(git, filtered_tip, fork_tree, excluded)
        deleted = trees.find_changed_paths(git, fork_tree, filtered_tip, "--diff-filter=D")
        # The last entry is the change as a whole, for a file that one commit copies and another deletes.
        whole_change = trees.write_commit(git, own[-1].tree, *filter(None, [fork]))
        path_filter.refuse_split_renames(git, [*line_ids, whole_change], deleted, excluded)
    ported_paths = {path for entries in changes.values() for path in entries} - excluded
    path_filter.refuse_missed_exclusions(git, line_ids, ported_paths, change)

    taken = find_taken_commits(git, base, fork, line_ids)
    selection = CommitSelection(trees.merge_trees(git, fork, base, filtered_tip), restored=len(taken.undone))
    parents = {commit.id: commit.first_parent for commit in read_commits(git, line_ids if excluded else [])}
    for commit in own:
        pick = line.get(commit.id)
        if pick is None:
            selection.dropped[commit.id] = MERGE if len(commit.parents) > 1 else ALREADY_UPSTREAM
        elif pick in taken.kept:
            selection.dropped[commit.id] = ALREADY_UPSTREAM
        elif not forbidden[pick]:
            selection.picks[commit.id] = pick
        else:
            selection.excluded.update(forbidden[pick])
            kept = [f"{entry}\t{path}" for path, entry in changes[pick].items() if path not in forbidden[pick]]
            if kept:
                parent = parents[pick]
                tree = trees.write_tree_with(git, parent, kept)
                selection.picks[commit.id] = trees.copy_commit(git, pick, tree, parent)
            else:
                selection.dropped[commit.id] = ONLY_EXCLUDED
    return selection
