"""Gather what upstream's branches and reflogs say about the source's commits. `ownership` judges the result."""

from collections.abc import Iterable, Iterator, Sequence

from rollproof_playbooks.git import ownership, user_repo
from rollproof_playbooks.git.clone import BRANCHES_PREFIX, Clone
from rollproof_playbooks.git.commits import Commit, list_commits, to_lines
from rollproof_playbooks.git.ownership import UpstreamBranch, UpstreamHistory
from rollproof_runtime.git import Git


def read_history(clone: Clone, base: str, commits: Sequence[Commit], own_branches: Iterable[str]) -> UpstreamHistory:
    """`commits` are the source's commits that `base` lacks. The branches in `own_branches` are the author's."""
    target = clone.upstream.branch
    user_git = clone.repository.git
    remotes = user_repo.find_remote_names(clone.repository, clone.upstream.remote)
    # The user's remote-tracking branches know what the source was made from. Ours know what upstream has now.
    places = [(clone.git, BRANCHES_PREFIX), *((user_git, f"refs/remotes/{remote}/") for remote in remotes)]
    main_branches = set(ownership.MAIN_BRANCHES)
    for remote in remotes:
        default = user_git.try_run("symbolic-ref", "--quiet", f"refs/remotes/{remote}/HEAD").output
        main_branches.add(default.decode(errors="replace").strip().removeprefix(f"refs/remotes/{remote}/"))

    skipped = {target, "HEAD", *own_branches}
    branches = [
        UpstreamBranch(name, _select_ancestors(git, commits, [prefix + name]), is_main=name in main_branches)
        for git, prefix in places
        for name in _list_branches_that_share(git, prefix, commits)
        if name not in skipped and not name.startswith("rollproof/")
    ]
    purged = _select_ancestors(clone.git, commits, _read_reflog(clone.git, clone.target_ref))
    for remote in remotes:
        purged |= _select_ancestors(user_git, commits, _read_reflog(user_git, f"refs/remotes/{remote}/{target}"))
    rewritten: frozenset[str] = frozenset()
    if purged:
        copies = {
            (commit.author, commit.authored_at) for commit in list_commits(clone.git, f"{commits[-1].id}..{base}")
        }
        rewritten = frozenset(commit.id for commit in commits if (commit.author, commit.authored_at) in copies)
    return UpstreamHistory(target in main_branches, branches, purged, rewritten)


def _list_branches_that_share(git: Git, prefix: str, commits: Sequence[Commit]) -> Iterator[str]:
    ids = {commit.id for commit in commits}
    oldest = [f"--contains={commit.id}" for commit in commits if ids.isdisjoint(commit.parents)]
    for ref in git.read_line("for-each-ref", "--format=%(refname)", *oldest, prefix).splitlines():
        yield ref.removeprefix(prefix)


def _read_reflog(git: Git, ref: str) -> list[str]:
    """Return every commit that a ref is known to have pointed to."""
    entries = git.try_run("rev-list", "--walk-reflogs", ref, "--").output.decode().split()
    # A clone writes no entry, so the ref's first value is only the old value of the first entry.
    first = git.try_run("rev-parse", "--quiet", "--verify", f"{ref}@{{1980-01-01}}").output.decode().split()
    return [ref, *entries, *first]


def _select_ancestors(git: Git, commits: Sequence[Commit], tips: Iterable[str]) -> frozenset[str]:
    """Return those of `commits` that any of `tips` contains."""
    ids = {commit.id for commit in commits}
    starts = {parent for commit in commits for parent in commit.parents} - ids
    revisions = [commits[-1].id, *(f"^{revision}" for revision in (*starts, *tips))]
    others = git.read_line("rev-list", "--ignore-missing", "--stdin", stdin=to_lines(revisions)).split()
    return frozenset(ids.difference(others))
