"""Work out which pull request a gh command refers to, in the same way as gh does."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.forges.github import address
from rollproof_playbooks.playbook.file import find_repository
from rollproof_runtime.guard.acts import COMPUTED, Gated
from rollproof_runtime.workspace.repository import Repository, get_setting

_PREFERRED_REMOTES = ("upstream", "github", "origin")


@dataclass(frozen=True)
class PullRequestSelection:
    """What a gh command says about its pull request. With no number and no branches, any pull request may be meant."""

    number: int | None
    branches: tuple[str, ...]
    repos: tuple[str, ...]
    """The candidate repositories, as owner/name. gh uses the first, unless it is not logged in to that host."""
    host: str | None
    names_repo: bool
    """Whether the command names the repository."""
    local_repo: Repository | None
    """The local repository that the command runs in."""

    def may_match(self, number: int, branch: str) -> bool:
        """Return whether the command may refer to the pull request with this number and branch."""
        if self.number is not None:
            return number == self.number
        return not self.branches or branch in self.branches


class _RankedRemote(NamedTuple):
    """A remote's repository, with the fields by which gh orders remotes. The lowest comes first."""

    is_not_default: bool
    name_rank: int
    repo: str


def select_pull_request(act: Gated) -> PullRequestSelection:
    """Return the pull requests that a gated command may refer to when it runs in the current folder."""
    local_repo = None
    with suppress_and_log(RollproofError):
        local_repo = find_repository()
    selector = act.selector
    host, repo = _parse_repo(act.repo)
    if url := re.match(r"(?P<repo_url>https?://[^/]+/[^/]+/[^/]+)/pull/(?P<number>\d+)", selector):
        selector = url["number"]
        host, repo = _parse_repo(url["repo_url"])
    branches: tuple[str, ...] = ()
    if not selector and not act.node_id and local_repo:
        branches = _list_current_branch_names(local_repo)
        selector = _find_pull_ref_number(branches)
    number = int(selector.removeprefix("#")) if re.fullmatch(r"#?[0-9]+", selector) else None
    if selector and number is None and COMPUTED not in selector:
        branches = (selector.split(":")[-1],)  # The selector is BRANCH or OWNER:BRANCH.
    return PullRequestSelection(
        number=number,
        branches=branches,
        repos=(repo,) if repo else _list_remote_repos(local_repo),
        host=host,
        names_repo=bool(repo),
        local_repo=local_repo,
    )


def _parse_repo(text: str) -> tuple[str | None, str | None]:
    """Return the host and the lower-case owner/name from [HOST/]OWNER/NAME or a URL."""
    if COMPUTED in text:
        return None, None
    host, repo = address.parse_remote_url(text if "://" in text or "@" in text else f"https://{text}")
    if repo:
        return host, repo.lower()
    return None, text.lower() or None


def _list_current_branch_names(local_repo: Repository) -> tuple[str, ...]:
    """Return the name of the current branch, and the name of the branch that it tracks."""
    branch = local_repo.git.read_line("branch", "--show-current") or "HEAD"
    tracked = get_setting(local_repo.settings(), f"branch.{branch}.merge") or branch
    return branch, tracked.removeprefix("refs/heads/")


def _find_pull_ref_number(branches: tuple[str, ...]) -> str:
    """Return N if one of the branches is refs/pull/N/head, and otherwise an empty string."""
    for branch in branches:
        if match := re.fullmatch(r"refs/pull/(\d+)/head", branch):
            return match[1]
    return ""


def _list_remote_repos(local_repo: Repository | None) -> tuple[str, ...]:
    """Return the owner/name of each remote, in gh's order of preference."""
    if local_repo is None:
        return ()
    settings = local_repo.settings()
    remotes = []
    for name in local_repo.git.read_line("remote").split():
        default_repo = get_setting(settings, f"remote.{name}.gh-resolved")  # `gh repo set-default` sets this.
        configured_url = get_setting(settings, f"remote.{name}.url") or ""
        rewritten_url = local_repo.git.read_line("remote", "get-url", "--", name)
        repo = default_repo
        if not repo or repo == "base":
            repo = _find_repo_in_url(configured_url) or _find_repo_in_url(rewritten_url)
        if repo:
            name_rank = _PREFERRED_REMOTES.index(name) if name in _PREFERRED_REMOTES else len(_PREFERRED_REMOTES)
            remotes.append(_RankedRemote(not default_repo, name_rank, repo.lower()))
    return tuple(remote.repo for remote in sorted(remotes))


def _find_repo_in_url(url: str) -> str | None:
    _, repo = address.parse_remote_url(url)
    return repo
