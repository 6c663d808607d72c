"""Which pull request a gh command means, worked out as gh does."""

import re
from contextlib import suppress
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.forges.github import address
from rollproof_playbooks.playbook.file import find_repository
from rollproof_runtime.guard.acts import COMPUTED, Gated
from rollproof_runtime.workspace.repository import Repository, value_of

_PREFERRED_REMOTES = ("upstream", "github", "origin")


@dataclass(frozen=True)
class PullRequestSelection:
    """With neither a number nor branches, it may be any pull request."""

    number: int | None
    branches: tuple[str, ...]
    repos: tuple[str, ...]
    """As owner/name. The first is the one that gh takes, unless it is not logged in to that host."""
    host: str | None
    is_explicit: bool
    """The command names the repository."""
    here: Repository | None

    def may_be(self, number: int, branch: str) -> bool:
        return number == self.number if self.number is not None else not self.branches or branch in self.branches


def select_pull_request(act: Gated) -> PullRequestSelection:
    here = None
    with suppress(RollproofError):
        here = find_repository()
    selector, (host, repo) = act.selector, _named(act.repo)
    if url := re.match(r"(https?://[^/]+/[^/]+/[^/]+)/pull/(\d+)", selector):
        selector, (host, repo) = url[2], _named(url[1])
    branches: tuple[str, ...] = ()
    if not selector and not act.node and here:
        branches = _current(here)
        selector = next((found[1] for name in branches if (found := re.fullmatch(r"refs/pull/(\d+)/head", name))), "")
    number = int(selector.removeprefix("#")) if re.fullmatch(r"#?[0-9]+", selector) else None
    if selector and number is None and COMPUTED not in selector:
        branches = (selector.rpartition(":")[2],)
    return PullRequestSelection(number, branches, (repo,) if repo else _remotes(here), host, bool(repo), here)


def _named(text: str) -> tuple[str | None, str | None]:
    """From [HOST/]OWNER/NAME, or a URL."""
    if COMPUTED in text:
        return None, None
    host, repo = address.parse(text if "://" in text or "@" in text else f"https://{text}")
    return (host, repo.lower()) if repo else (None, text.lower() or None)


def _current(here: Repository) -> tuple[str, ...]:
    """The branch's name, and that of the branch that it tracks."""
    branch = here.git.line("branch", "--show-current") or "HEAD"
    return branch, (value_of(here.settings(), f"branch.{branch}.merge") or branch).removeprefix("refs/heads/")


def _remotes(here: Repository | None) -> tuple[str, ...]:
    if here is None:
        return ()
    settings = here.settings()
    ranked = []
    for name in here.git.line("remote").split():
        chosen = value_of(settings, f"remote.{name}.gh-resolved")  # By `gh repo set-default`.
        urls = value_of(settings, f"remote.{name}.url") or "", here.git.line("remote", "get-url", "--", name)
        repo = chosen if chosen and chosen != "base" else address.parse(urls[0])[1] or address.parse(urls[1])[1]
        if repo:
            ranked.append((not chosen, (*_PREFERRED_REMOTES, name).index(name), repo.lower()))
    return tuple(repo for *_, repo in sorted(ranked))
