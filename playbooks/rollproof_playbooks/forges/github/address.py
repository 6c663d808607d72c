"""Which repositories on which host a playbook means."""

import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.addresses import REPO_NAME
from rollproof_playbooks.playbook.file import PlaybookFile

PUBLIC_API = "https://api.github.com"


@dataclass(frozen=True)
class Address:
    api_url: str
    repo: str
    upstream_url: str
    push_url: str
    head_repo: str | None
    """Where the branch is. None where the remote's URL does not say: the token's user owns it then."""


def resolve(file: PlaybookFile) -> Address:
    settings, upstream, repository = file.playbook.forge, file.playbook.upstream.remote, file.repository
    assert settings
    host, named = parse(user_repo.configured_url(repository, upstream))
    repo = settings.repo or named
    if not repo:
        raise RollproofError("BAD_FORGE", "forge.repo: upstream's URL does not say it. Write it as owner/name.")
    if named and named.lower() != repo.lower():
        raise RollproofError("BAD_FORGE", f"forge.repo is {repo}, but the change is ported onto {named}.")
    if not (settings.api_url or is_public(host)):
        message = f"forge.apiUrl: upstream is not on github.com. Name its API, such as https://{host or 'HOST'}/api/v3."
        raise RollproofError("BAD_FORGE", message)
    remote = settings.push_remote or upstream
    try:
        push_url = user_repo.remote_url(repository, remote, "forge.pushRemote", push=True)
    except RollproofError as error:
        raise no_writable_remote(error.message) from error
    upstream_url = user_repo.remote_url(repository, upstream)
    head_repo = repo if push_url == upstream_url else parse(user_repo.configured_url(repository, remote, push=True))[1]
    return Address(settings.api_url or PUBLIC_API, repo, upstream_url, push_url, head_repo)


def parse(url: str) -> tuple[str | None, str | None]:
    """The host and owner/name of a remote's URL. A path has neither."""
    if scp := re.fullmatch(r"([^/:]+):(?!//)(.*)", url):
        url = f"ssh://{scp[1]}/{scp[2]}"
    with suppress(ValueError):
        parts = urlsplit(url)
        repo = parts.path.strip("/").removesuffix(".git")
        return parts.hostname, repo if parts.hostname and REPO_NAME.fullmatch(repo) else None
    return None, None


def is_public(host: str | None) -> bool:
    """github.com, or the kind of alias for it that people keep in ~/.ssh/config."""
    return bool(re.fullmatch(r"((ssh|www)\.)?github\.com([-_][\w-]+)?|github[-_][\w-]+", host or ""))


def no_writable_remote(why: str) -> StepFailedError:
    advice = "Fork the repository, add the fork as a remote that git can push to, and name it in forge.pushRemote."
    return StepFailedError("NO_WRITABLE_REMOTE", f"{why} {advice}")
