"""Find the commits that upstream has taken and still has. A commit that upstream took and then undid is not one."""

from collections.abc import Sequence
from dataclasses import dataclass

from rollproof_playbooks.git import trees
from rollproof_playbooks.git.commits import Commit, read_commits, to_lines
from rollproof_runtime.git import Git

_REVERT_WORDS = "revert|back(ed)?.?out|roll(ed)?.?back|undo"
_COMMITS_SEARCHED = 10
"""How many of the commits that follow upstream's copy are examined, whatever their messages say."""


@dataclass(frozen=True)
class TakenCommits:
    """The commits whose patch is in upstream's history."""

    kept: set[str]
    undone: set[str]


def find_taken_commits(git: Git, base: str, fork: str | None, line: Sequence[str]) -> TakenCommits:
    """Judge the commits of `line`, which starts at `fork`, against upstream's commit `base`."""
    taken = TakenCommits(kept=set(), undone=set())
    if not line:
        return taken
    limit = [f"^{fork}"] if fork else []
    marks = git.read_line("rev-list", "--cherry-mark", f"{base}...{line[-1]}", *limit).split()
    marked = {mark[1:] for mark in marks if mark.startswith("=")}
    if not marked:
        return taken
    patch_ids = _read_patch_ids(git, marked)
    copies = {patch_ids[commit]: commit for commit in sorted(marked.difference(line)) if commit in patch_ids}
    tree = trees.read_tree_id(git, base)
    for commit in read_commits(git, [commit for commit in line if commit in patch_ids]):
        merge = trees.apply_commit(git, commit, tree)
        is_missing = bool(trees.find_changed_paths(git, tree, merge.tree) - merge.conflicts)
        if merge.conflicts and not is_missing:
            # Upstream has changed the same lines since. That builds on the commit, unless it was undone first.
            copy = copies.get(patch_ids[commit.id])
            if copy is None:  # The two patches differ in white space, which can matter.
                continue
            is_missing = bool(taken.undone) or _was_undone(git, commit, merge.conflicts, f"{copy}..{base}")
        if is_missing:
            taken.undone.add(commit.id)
        else:
            taken.kept.add(commit.id)
        if not merge.conflicts:
            tree = merge.tree
    return taken


def _read_patch_ids(git: Git, commits: set[str]) -> dict[str, str]:
    """Return the id of each commit's exact patch. An empty commit has none."""
    patches = git.run("diff-tree", "--stdin", "--root", "--patch", "--full-index", stdin=to_lines(commits))
    lines = git.read_line("patch-id", "--verbatim", stdin=patches).splitlines()
    return {commit: patch_id for patch_id, commit in map(str.split, lines)}


def _was_undone(git: Git, commit: Commit, paths: frozenset[str], since_copy: str) -> bool:
    """Return whether the commit's edits to `paths` were missing at some point after upstream took them."""

    def list_later_commits(*options: str) -> list[str]:
        command = ("rev-list", "--reverse", "--ancestry-path", "--no-merges", *options, "--stdin")
        stdin = to_lines([since_copy, "--", *(f":(literal){path}" for path in paths)])
        return git.read_line(*command, stdin=stdin).split()

    suspects = [*list_later_commits("-i", "-E", f"--grep={_REVERT_WORDS}"), *list_later_commits()[:_COMMITS_SEARCHED]]
    for suspect in dict.fromkeys(suspects):
        merge = trees.apply_commit(git, commit, suspect)
        if trees.find_changed_paths(git, suspect, merge.tree) & (paths - merge.conflicts):
            return True
    return False
