"""The user's repository, which is only ever read: the change's commits, and where upstream is."""

import os
import re
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_runtime.git import Git
from rollproof_runtime.workspace.repository import Repository, value_of

_TRANSPORT_KEYS = re.compile(r"(credential|http|url|ssh|protocol)\..*|core\.(sshcommand|askpass|gitproxy)", re.DOTALL)
_TRANSPORT_VARIABLES = ("GIT_ASKPASS", "GIT_SSH", "GIT_SSL_", "GIT_PROXY_", "GIT_HTTP_", "GIT_ALLOW_PROTOCOL")


@dataclass(frozen=True)
class SourceRange:
    tip: str
    after: str | None = None
    """The A of A..B."""

    def __str__(self) -> str:
        return f"{self.after}..{self.tip}" if self.after else self.tip


def resolve_source(repository: Repository, spelled: str) -> SourceRange:
    if "..." in spelled:
        raise RollproofError("UNKNOWN_REF", f"change.source: expected a ref or A..B, found {spelled}.")

    def commit(name: str) -> str:
        found = repository.git.commit(name.strip() or "HEAD")
        if found is None:
            message = f"change.source: {name} is not a commit in {repository.top}. Check its spelling, or fetch it."
            raise RollproofError("UNKNOWN_REF", message)
        return found

    first, is_range, last = spelled.partition("..")
    return SourceRange(commit(last), commit(first)) if is_range else SourceRange(commit(first))


def other_branch(repository: Repository, source: str) -> str | None:
    """The branch that is checked out, if the source is another one."""
    current = repository.git.line("branch", "--show-current")
    return current if current not in ("", source) and repository.git.commit(f"refs/heads/{source}") else None


def remote_url(repository: Repository, remote: str, key: str = "upstream.remote", *, push: bool = False) -> str:
    """A remote's name, a URL or a path, as a URL or an absolute path."""
    reply = repository.git.attempt("remote", "get-url", *["--push"] * push, "--", remote)
    url = remote if reply.code else os.fsdecode(reply.output).strip()
    if re.match(r"[^/]*:", url):
        return url
    path = os.path.normpath(os.path.join(repository.top, os.path.expanduser(url)))
    if reply.code and "/" not in remote and not os.path.exists(path):
        remotes = ", ".join(repository.git.line("remote").split()) or "none"
        raise RollproofError("UNKNOWN_REMOTE", f"{key}: no remote is named {remote}. There are: {remotes}.")
    return path


def configured_url(repository: Repository, remote: str, *, push: bool = False) -> str:
    """As the user wrote it, before `insteadOf` leads it to a mirror or a proxy."""
    settings = repository.settings()
    pushed_to = value_of(settings, f"remote.{remote}.pushurl") if push else None
    return pushed_to or value_of(settings, f"remote.{remote}.url") or remote


def with_credentials(git: Git, repository: Repository) -> Git:
    """`git`, able to reach what the user's own repository can."""
    own = [(s.key, s.value) for s in repository.settings() if s.scope == "local" and _TRANSPORT_KEYS.fullmatch(s.key)]
    variables = {name: value for name, value in os.environ.items() if name.startswith(_TRANSPORT_VARIABLES)}
    return git.configured(*own).using(**variables)
