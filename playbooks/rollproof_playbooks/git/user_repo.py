"""Read the change's commits and the remotes from the user's repository. Nothing here writes to that repository."""

import os
import re
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_runtime.git import Git, split_nul
from rollproof_runtime.workspace.repository import Repository, get_setting

_TRANSPORT_KEYS = r"^(credential|http|url|ssh|protocol)\.|^core\.(sshcommand|askpass|gitproxy)$"
_REF_PATTERNS = ("refs/{}", "refs/tags/{}", "refs/heads/{}", "refs/remotes/{}", "refs/remotes/{}/HEAD")
_TRANSPORT_VARIABLES = ("GIT_ASKPASS", "GIT_SSH", "GIT_SSL_", "GIT_PROXY_", "GIT_HTTP_", "GIT_ALLOW_PROTOCOL")


@dataclass(frozen=True)
class Derivation:
    """Why a range is ported in place of the source that the user named."""

    source: str
    """The commit that the named source is at."""
    rollouts: tuple[str, ...]
    """The finished rollouts of that source, from which the range follows."""
    is_backport: bool
    """Whether the range is what those rollouts merged into another branch. Otherwise it is what came after them."""


@dataclass(frozen=True)
class SourceRange:
    """The change's commits: a tip alone, or a range A..B."""

    tip: str
    after: str | None = None
    """The A of A..B: only the commits after this one belong to the change."""
    derivation: Derivation | None = None

    def __str__(self) -> str:
        return f"{self.after}..{self.tip}" if self.after else self.tip


def resolve_source(repository: Repository, source: str) -> SourceRange:
    """Resolve the playbook's `change.source`, a ref or A..B, to commit ids."""
    if "..." in source:
        raise RollproofError("UNKNOWN_REF", f"change.source: expected a ref or A..B, found {source}.")

    def resolve_commit(name: str) -> str:
        revision = f"{name.strip() or 'HEAD'}^{{commit}}"
        git = repository.git.with_settings(("core.warnAmbiguousRefs", "true"))
        result = git.try_run("rev-parse", "--verify", "--end-of-options", revision)
        if "is ambiguous" in result.stderr:
            _refuse_ambiguous_ref(git, re.split(r"[~^]|@\{", revision)[0])
        if result.code:
            message = f"change.source: {name} is not a commit in {repository.top}. Check its spelling, or fetch it."
            raise RollproofError("UNKNOWN_REF", message)
        return result.output.decode().strip()

    first, is_range, last = source.partition("..")
    if is_range:
        return SourceRange(tip=resolve_commit(last), after=resolve_commit(first))
    return SourceRange(tip=resolve_commit(first))


def _refuse_ambiguous_ref(git: Git, name: str) -> None:
    """Raise unless every ref that the name could mean is at the same commit."""
    commits = {
        ref: commit for ref in (form.format(name) for form in _REF_PATTERNS) if (commit := git.resolve_commit(ref))
    }
    if len(commits) < 2 or len(set(commits.values())) > 1:
        choices = " or ".join(commits) or "a longer commit id"
        raise RollproofError("AMBIGUOUS_REF", f"change.source: {name} is ambiguous. Write {choices}.")


def find_branch_name(repository: Repository, source: str) -> str:
    """Return the name of the branch that a source refers to, without its remote. Any other source is returned as is."""
    name = re.split(r"[~^]", source)[0]
    result = repository.git.try_run("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", name)
    return re.sub(r"^refs/(heads|remotes/[^/]+)/", "", os.fsdecode(result.output).strip()) or source


def find_remote_names(repository: Repository, remote: str) -> list[str]:
    """Return the user's remotes that have this name, URL or path."""

    def normalize(url: str) -> str:
        if not re.match(r"[^/]*:", url):
            url = os.path.realpath(os.path.join(repository.top, os.path.expanduser(url)))
        return url.removeprefix("file://").rstrip("/").removesuffix(".git")

    settings = read_settings(repository.git, r"^remote\..*\.url$")
    urls = {key.removeprefix("remote.").removesuffix(".url"): url for key, url in settings}
    wanted = normalize(urls.get(remote, remote))
    return [name for name, url in urls.items() if normalize(url) == wanted]


def read_settings(git: Git, pattern: str, *options: str) -> list[tuple[str, str]]:
    """Return the settings whose keys match a regular expression, from every scope and included file, in order."""
    entries = split_nul(git.try_run("config", *options, "-z", "--get-regexp", pattern).output)
    parts = (entry.partition("\n") for entry in entries)
    return [(key, value if has_value else "true") for key, has_value, value in parts]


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
    # Global settings are copied too, because `includeIf "gitdir:"` applies them only in the user's repository.
    settings = read_settings(repository.git, _TRANSPORT_KEYS)
    # The values of these keys add up, so each is emptied first. Otherwise a global value would count twice.
    resets = [(key, "") for key in dict(settings) if key.endswith((".helper", ".extraheader"))]
    variables = {name: value for name, value in os.environ.items() if name.startswith(_TRANSPORT_VARIABLES)}
    return git.with_settings(*resets, *settings).with_variables(**variables)
