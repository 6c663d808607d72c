"""Turn the author's commits into one line that starts at the fork point and ends with the source's exact tree.

A rebase skips merge commits, and so loses whatever was edited or resolved in them. This line keeps all of it.
"""

from collections.abc import Sequence

from rollproof_playbooks import codes
from rollproof_playbooks.git import trees
from rollproof_playbooks.git.commits import Commit
from rollproof_playbooks.outcome import StepFailedError
from rollproof_runtime.git import Git


def find_fork_point(git: Git, commits: Sequence[Commit]) -> str | None:
    """Return a commit with everything that the author's commits build on, or None if they build on nothing.

    If they build on several lines of history, the result is a merge of those lines.
    """
    starts = sorted({parent for commit in commits for parent in commit.parents} - {commit.id for commit in commits})
    if len(starts) > 1:
        starts = sorted(git.read_line("merge-base", "--independent", *starts).split())
    fork = starts.pop() if starts else None
    while fork and starts:
        start = starts.pop()
        merge = trees.merge_commits(git, fork, start)
        if merge.conflicts:
            paths = trees.list_paths(merge.conflicts)
            raise StepFailedError(
                codes.UNCLEAR_CHANGE,
                f"The source merges {fork[:12]} and {start[:12]}, which are not part of the change and conflict in "
                f"{paths}. Your own edits there cannot be told apart. Rebase the source onto upstream.",
            )
        fork = trees.write_commit(git, merge.tree, fork, start)
    return fork


def flatten(git: Git, commits: Sequence[Commit], fork: str | None) -> dict[str, str]:
    """Map each of the author's commits to its copy in the line. `commits` ends with the source's tip.

    A commit that adds nothing to the line is left out. The edits made in merges become a copy of the last merge.
    """
    merges = [commit for commit in commits if len(commit.parents) > 1]
    if not merges:
        return {commit.id: commit.id for commit in commits}
    last_merge = merges[-1]
    line: dict[str, str] = {}
    parent = fork
    parent_tree = trees.read_tree_id(git, fork)
    is_after_merges = False
    for commit in commits:
        message = None
        if commit is last_merge:
            is_after_merges = True
            tree = commit.tree
            listing = "".join(f"{merge.id[:12]} {merge.subject}\n" for merge in merges)
            message = f"Apply the edits that were made in merge commits\n\n{listing}"
        elif is_after_merges:
            tree = commit.tree
        elif len(commit.parents) > 1:
            continue
        else:
            tree = _apply(git, commit, parent_tree, last_merge.tree)
        if tree != parent_tree or _is_empty(git, commit):
            parent = line[commit.id] = trees.copy_commit(git, commit.id, tree, parent, message)
            parent_tree = tree
    return line


def _apply(git: Git, commit: Commit, onto: str, resolved: str) -> str:
    """Apply a commit to a tree. The author has resolved any conflict in a later merge, whose tree is `resolved`."""
    merge = trees.apply_commit(git, commit, onto)
    if merge.conflicts:
        return trees.take_paths(git, merge.tree, resolved, merge.conflicts)
    return merge.tree


def _is_empty(git: Git, commit: Commit) -> bool:
    """Return whether the author made this commit empty on purpose. git rebase keeps such a commit too."""
    return len(commit.parents) == 1 and trees.read_tree_id(git, commit.parents[0]) == commit.tree
