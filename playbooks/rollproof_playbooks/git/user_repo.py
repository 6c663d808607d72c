"""Read the change's commits and the remotes from the user's repository. Nothing here writes to that repository."""

import os
import re
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_runtime.git import Git
from rollproof_runtime.workspace.repository import Repository, get_setting

_TRANSPORT_KEYS = re.compile(r"(credential|http|url|ssh|protocol)\..*|core\.(sshcommand|askpass|gitproxy)", re.DOTALL)
_TRANSPORT_VARIABLES = ("GIT_ASKPASS", "GIT_SSH", "GIT_SSL_", "GIT_PROXY_", "GIT_HTTP_", "GIT_ALLOW_PROTOCOL")


@dataclass(frozen=True)
class SourceRange:
    """The change's commits: a tip alone, or a range A..B."""

    tip: str
    after: str | None = None
    """The A of A..B: only the commits after this one belong to the change."""

    def __str__(self) -> str:
        return f"{self.after}..{self.tip}" if self.after else self.tip


def resolve_source(repository: Repository, source: str) -> SourceRange:
    """Resolve the playbook's `change.source`, a ref or A..B, to commit ids."""
    if "..." in source:
        raise RollproofError("UNKNOWN_REF", f"change.source: expected a ref or A..B, found {source}.")

    def resolve_commit(name: str) -> str:
        commit = repository.git.resolve_commit(name.strip() or "HEAD")
        if commit is None:
            message = f"change.source: {name} is not a commit in {repository.top}. Check its spelling, or fetch it."
            raise RollproofError("UNKNOWN_REF", message)
        return commit

    first, is_range, last = source.partition("..")
    if is_range:
        return SourceRange(tip=resolve_commit(last), after=resolve_commit(first))
    return SourceRange(tip=resolve_commit(first))


def find_other_branch(repository: Repository, source: str) -> str | None:
    """Return the checked-out branch if `source` names a different branch, and otherwise None."""
    current = repository.git.read_line("branch", "--show-current")
    return current if current not in ("", source) and repository.git.resolve_commit(f"refs/heads/{source}") else None


def remote_url(repository: Repository, remote: str, key: str = "upstream.remote", *, push: bool = False) -> str:
    """Resolve a remote's name, a URL or a path to a URL or an absolute path. Errors name the playbook's `key`."""
    flags = ["--push"] if push else []
    result = repository.git.try_run("remote", "get-url", *flags, "--", remote)
    is_remote_name = result.code == 0
    url = os.fsdecode(result.output).strip() if is_remote_name else remote
    if re.match(r"[^/]*:", url):
        return url
    path = os.path.normpath(os.path.join(repository.top, os.path.expanduser(url)))
    if not is_remote_name and "/" not in remote and not os.path.exists(path):
        remotes = ", ".join(repository.git.read_line("remote").split()) or "none"
        raise RollproofError("UNKNOWN_REMOTE", f"{key}: no remote is named {remote}. There are: {remotes}.")
    return path


def configured_url(repository: Repository, remote: str, *, push: bool = False) -> str:
    """Return a remote's URL as the user wrote it, before `insteadOf` redirects it to a mirror or a proxy."""
    settings = repository.settings()
    push_url = get_setting(settings, f"remote.{remote}.pushurl") if push else None
    return push_url or get_setting(settings, f"remote.{remote}.url") or remote


def with_credentials(git: Git, repository: Repository) -> Git:
    """Return `git` with the credentials and transport settings that the user's repository has."""
    settings = [
        (setting.key, setting.value)
        for setting in repository.settings()
        if setting.scope == "local" and _TRANSPORT_KEYS.fullmatch(setting.key)
    ]
    variables = {name: value for name, value in os.environ.items() if name.startswith(_TRANSPORT_VARIABLES)}
    return git.with_settings(*settings).with_variables(**variables)
