"""Tell the author's commits from those that belong to upstream's history. No I/O.

The source's commits that the target branch lacks are the author's, with these exceptions:

1. A commit that was once on the target was purged by a force push. It is upstream's if somebody else wrote it, or if
   upstream has a rewritten copy. The author's own commit may have been pushed there by mistake, so it is unclear.
2. A commit on upstream's main branch is upstream's, if the target is not a main branch itself. If the source is named
   like a long-lived branch, it may be meant to promote all of main, so the commit is unclear.
3. A commit on another long-lived branch is unclear. So are the commits on any other branch, if the author wrote none
   of them. Otherwise that branch is an earlier part of the same work.
4. If no commit would be left, all of them are unclear.

An unclear commit stops the port, and the user names the change as A..B.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.text import count_of
from rollproof_playbooks.git.commits import Commit

MAIN_BRANCHES = ("main", "master", "trunk")
LONG_LIVED_PREFIXES = (*MAIN_BRANCHES, "dev", "next", "stable", "staging", "prod", "release", "support", "maint")
_LONG_LIVED = re.compile(
    r"(v?\d+/)?(main|master)|trunk|dev|devel|develop|development|next|stable|staging|prod|production|release|maint"
    r"|((releases?|stable|support|maint|maintenance)[-/_]?)?v?\d+(\.(\d+|x))+"
    r"|(releases?|stable|support|maint|maintenance)[-/_]v?\d+"
)
UNCLEAR_SOURCE = "UNCLEAR_SOURCE"
PURGED = "purged from upstream by a force push"


@dataclass(frozen=True)
class UpstreamBranch:
    """Another branch of upstream, with the commits that it shares with the source."""

    name: str
    commits: frozenset[str]
    is_main: bool = False


@dataclass(frozen=True)
class UpstreamHistory:
    """What is known about the source's commits from upstream's side."""

    target_is_main: bool
    branches: Sequence[UpstreamBranch] = ()
    purged: frozenset[str] = frozenset()
    """The commits that were once on the target."""
    rewritten: frozenset[str] = field(default_factory=frozenset)
    """The purged commits of which the target has a copy, with the same author and date."""


def is_long_lived(branch: str) -> bool:
    return _LONG_LIVED.fullmatch(branch) is not None


def find_upstream_commits(commits: Sequence[Commit], history: UpstreamHistory, source: str) -> dict[str, str]:
    """Return the commits that are not the author's, each with the reason. `commits` ends with the source's tip."""
    upstream = dict.fromkeys(history.purged, PURGED)
    if not history.target_is_main and not is_long_lived(source):
        for branch in history.branches:
            if branch.is_main:
                upstream |= dict.fromkeys(branch.commits, f"on upstream's {branch.name}")
    own = [commit for commit in commits if commit.id not in upstream]
    if not own:
        raise _unclear_error(commits, commits, upstream[commits[-1].id], source)

    authors = {commit.author for commit in own}
    pushed_by_mistake = [
        commit
        for commit in commits
        if upstream.get(commit.id) == PURGED and commit.author in authors and commit.id not in history.rewritten
    ]
    if pushed_by_mistake:
        raise _unclear_error(commits, [commit for commit in commits if commit.id in upstream], PURGED, source)
    for branch in history.branches:
        shared = [commit for commit in own if commit.id in branch.commits]
        if shared and _is_unclear(branch, shared, own):
            raise _unclear_error(own, shared, f"also on upstream's {branch.name}", source)
    return {commit.id: upstream[commit.id] for commit in commits if commit.id in upstream}


def _is_unclear(branch: UpstreamBranch, shared: list[Commit], own: list[Commit]) -> bool:
    is_long_lived_branch = branch.is_main or is_long_lived(branch.name)
    if len(shared) == len(own):  # The whole change was pushed to that branch, or merged into it.
        return branch.is_main or (is_long_lived_branch and len({commit.author for commit in own}) > 1)
    later_authors = {commit.author for commit in own if commit.id not in branch.commits}
    return is_long_lived_branch or all(commit.author not in later_authors for commit in shared)


def _unclear_error(commits: Sequence[Commit], unclear: Sequence[Commit], reason: str, source: str) -> RollproofError:
    ids = {commit.id for commit in commits}
    starts = [parent for commit in commits for parent in commit.parents if parent not in ids]
    choices = []
    if len(unclear) < len(commits):
        choices.append(f"{unclear[-1].id[:12]}..{source} leaves them out")
    if starts:
        choices.append(f"{starts[0][:12]}..{source} ports them too")
    return RollproofError(
        UNCLEAR_SOURCE,
        f"change.source: it is unclear where your work begins. {source} has {count_of(len(unclear), 'commit')} "
        f'{reason}, up to "{unclear[-1].subject}". Name your commits as A..B. {", and ".join(choices)}.',
    )
