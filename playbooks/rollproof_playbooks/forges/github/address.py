"""Work out which GitHub host and repositories a playbook refers to."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.addresses import REPO_NAME
from rollproof_playbooks.playbook.file import PlaybookFile

PUBLIC_API = "https://api.github.com"


@dataclass(frozen=True)
class GitHubAddress:
    """The API, the repositories and the git URLs that a rollout uses."""

    api_url: str
    repo: str
    upstream_url: str
    push_url: str
    head_repo: str | None
    """The repository that holds the branch. None if the push URL does not say: the token's user then owns it."""


def resolve_address(file: PlaybookFile) -> GitHubAddress:
    """Combine the playbook's `forge` settings with the remotes of the user's repository."""
    settings = file.playbook.forge
    assert settings
    repository = file.repository
    upstream = file.playbook.upstream.remote
    host, upstream_repo = parse_remote_url(user_repo.configured_url(repository, upstream))
    repo = settings.repo or upstream_repo
    if not repo:
        raise RollproofError("BAD_FORGE", "forge.repo: upstream's URL names no repository. Set it to owner/name.")
    if upstream_repo and upstream_repo.lower() != repo.lower():
        raise RollproofError("BAD_FORGE", f"forge.repo is {repo}, but the change is ported onto {upstream_repo}.")
    if not (settings.api_url or is_public_host(host)):
        message = f"forge.apiUrl: upstream is not on github.com. Name its API, such as https://{host or 'HOST'}/api/v3."
        raise RollproofError("BAD_FORGE", message)

    push_remote = settings.push_remote or upstream
    try:
        push_url = user_repo.remote_url(repository, push_remote, "forge.pushRemote", push=True)
    except RollproofError as error:
        raise no_writable_remote_error(error.message) from error
    upstream_url = user_repo.remote_url(repository, upstream)
    head_repo: str | None = repo
    if push_url != upstream_url:
        _, head_repo = parse_remote_url(user_repo.configured_url(repository, push_remote, push=True))
    return GitHubAddress(settings.api_url or PUBLIC_API, repo, upstream_url, push_url, head_repo)


def parse_remote_url(url: str) -> tuple[str | None, str | None]:
    """Return the host and the owner/name in a remote's URL. A local path has neither."""
    if scp := re.fullmatch(r"(?P<host>[^/:]+):(?!//)(?P<path>.*)", url):
        url = f"ssh://{scp['host']}/{scp['path']}"
    try:
        parts = urlsplit(url)
    except ValueError:
        debug("A remote's URL could not be parsed.")  # The error can quote a password from the URL.
        return None, None
    repo = parts.path.strip("/").removesuffix(".git")
    if parts.hostname and REPO_NAME.fullmatch(repo):
        return parts.hostname, repo
    return parts.hostname, None


def is_public_host(host: str | None) -> bool:
    """Return whether a host is github.com, or the kind of alias for github.com that people keep in ~/.ssh/config."""
    return bool(re.fullmatch(r"((ssh|www)\.)?github\.com([-_][\w-]+)?|github[-_][\w-]+", host or ""))


def no_writable_remote_error(reason: str) -> StepFailedError:
    advice = "Fork the repository, add the fork as a remote that git can push to, and name it in forge.pushRemote."
    return StepFailedError("NO_WRITABLE_REMOTE", f"{reason} {advice}")
