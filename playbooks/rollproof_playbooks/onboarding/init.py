"""The `init` task: draft a project's playbook from its remotes and from the package in the current folder."""

import os
import re
import shlex
import textwrap
from pathlib import Path
from typing import NamedTuple

import yaml

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.home import expand_path
from rollproof_evidence.text import list_some
from rollproof_playbooks.forges.github import address
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.onboarding import server_draft
from rollproof_playbooks.onboarding.packages.interface import PackageDraft
from rollproof_playbooks.onboarding.packages.registry import KINDS
from rollproof_playbooks.playbook import file, inheritance
from rollproof_runtime.git import Git
from rollproof_runtime.workspace.repository import Repository

_MANIFESTS = [name for kind in KINDS for name in kind.MANIFESTS]
_FOOTER = "# More keys: witnesses, forge, environments, schema, e2e, criteria. See Rollproof's docs/playbook.md.\n"


class WrittenPlaybook(NamedTuple):
    """The playbook that `init` wrote."""

    path: Path
    text: str
    remarks: list[str]
    """What the user should know about the playbook."""


def write_playbook(given_path: str | None) -> WrittenPlaybook:
    """Write a playbook for the package that the current folder is in. An existing file is never overwritten."""
    repository = file.find_repository()
    draft = _find_package(repository)
    path = expand_path(given_path) if given_path else draft.folder / file.DEFAULT_NAME
    if os.path.lexists(path):
        message = f"{path} already exists, and was not changed. To write another file, pass --playbook FILE."
        raise RollproofError("PLAYBOOK_EXISTS", message)
    if not path.parent.is_dir():
        raise RollproofError("BAD_CALL", f"--playbook: there is no folder {path.parent}.")

    upstream = _detect_upstream(repository.git)
    _add_submodule_setup(draft, repository, upstream["remote"])
    for kind in KINDS:
        if not draft.tracked.isdisjoint(kind.MANIFESTS):
            kind.add_commands(draft)
    forge = _detect_forge(repository, upstream["remote"])
    playbook = {
        "version": 1,
        "upstream": upstream,
        "cwd": _choose_cwd(draft, path),
        "setup": draft.setup,
        "checks": draft.checks,
        "forge": forge,
    }
    text = _to_yaml({key: value for key, value in playbook.items() if value})
    text += _draft_server(draft, repository, upstream["remote"], has_forge=bool(forge)) + _FOOTER
    path.write_text(text)
    if not draft.checks:
        draft.remarks.append("No tests were found. Add `checks`, or only whitespace will be checked.")
    if not forge and "\nforge:" not in text:
        draft.remarks.append("Upstream is not on github.com, so there is no `forge`, and `run` ends at the review.")
    return WrittenPlaybook(path, text, draft.remarks)


def _find_package(repository: Repository) -> PackageDraft:
    """Return a draft for the nearest folder with a tracked manifest, from the current folder up to the top."""
    top = Path(repository.top)
    tracked = set(repository.git.read_fields("ls-files", "-z"))
    here = Path.cwd().resolve().relative_to(top)
    packages = (folder for folder in (here, *here.parents) if any(str(folder / name) in tracked for name in _MANIFESTS))
    folder = next(packages, Path())
    relative = {os.path.relpath(f"/{path}", f"/{folder}") for path in tracked} if folder.parts else tracked
    return PackageDraft(Git(top / folder), top, top / folder, relative)


def _choose_cwd(draft: PackageDraft, path: Path) -> str | None:
    """Return `cwd`, if the playbook is written somewhere else than in its package's folder."""
    package = draft.folder.relative_to(draft.top)
    relative = inheritance.find_relative_path(path, draft.top)
    return None if package == (relative.parent if relative else Path()) else str(package)


def _draft_server(draft: PackageDraft, repository: Repository, remote: str, *, has_forge: bool) -> str:
    """Return the keys for the package's MCP server. What may not work as it is, is written as a comment."""
    if draft.server is None:
        inner = sorted({os.path.dirname(path) for path in draft.tracked if os.path.basename(path) in _MANIFESTS})
        if inner := [folder for folder in inner if folder and not folder.startswith("..")]:
            draft.remarks.append(f"No MCP server was found here. For one in {list_some(inner)}, run `init` there.")
        return ""
    drafted = server_draft.draft_environment(draft, draft.server)
    preview = server_draft.draft_preview(draft, draft.server, drafted)
    remarks = " ".join(filter(None, dict.fromkeys((preview.remark, drafted.remark))))
    draft.remarks.append(f"The server's entry point is `{shlex.join(draft.server.command)}`. {remarks}")
    preview_text = _to_yaml({"preview": preview.settings})
    if not preview.is_certain:
        preview_text = textwrap.indent(preview_text, "# ")
    text = _to_yaml({"environments": {"local": drafted.settings}})
    if not has_forge:
        text = _to_yaml({"forge": {"kind": "local"}}) + text
    is_bare = (
        Git(user_repo.remote_url(repository, remote)).try_run("rev-parse", "--is-bare-repository").output == b"true\n"
    )
    if drafted.is_certain and (has_forge or is_bare):
        return preview_text + text
    return preview_text + textwrap.indent(f"{drafted.remark}\n{text}", "# ")


def _to_yaml(data: dict[str, object]) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=200)


def _detect_upstream(git: Git) -> dict[str, str]:
    remote = _choose_remote(git.read_line("remote").split())
    return {"remote": remote, "branch": _detect_default_branch(git, remote)}


def _choose_remote(remotes: list[str]) -> str:
    """Return the remote that is most likely upstream, or "." (this repository) if there are no remotes."""
    for name in ("upstream", "origin"):
        if name in remotes:
            return name
    return remotes[0] if remotes else "."


def _detect_default_branch(git: Git, remote: str) -> str:
    prefix = "refs/heads/" if remote == "." else f"refs/remotes/{remote}/"
    default = git.try_run("symbolic-ref", "--quiet", f"{prefix}HEAD").output.decode().strip().removeprefix(prefix)
    if default:
        return default
    for name in ("main", "master", "trunk", "develop"):
        if git.resolve_commit(prefix + name):
            return name
    return "main"


def _detect_forge(repository: Repository, upstream: str) -> dict[str, str]:
    """Return the `forge` settings if upstream is on github.com. If origin is a fork, the branch is pushed there."""
    host, repo = address.parse_remote_url(user_repo.configured_url(repository, upstream))
    if not (repo and address.is_public_host(host)):
        return {}
    fork_host, fork = address.parse_remote_url(user_repo.configured_url(repository, "origin", push=True))
    forge = {"kind": "github", "repo": repo}
    if address.is_public_host(fork_host) and fork not in (None, repo):
        forge["pushRemote"] = "origin"
    return forge


def _add_submodule_setup(draft: PackageDraft, repository: Repository, remote: str) -> None:
    """Add a command that checks out submodules. It passes upstream's URL, which relative submodule URLs need."""
    *_, top = draft.list_prefixes()
    if f"{top}.gitmodules" in draft.tracked:
        url = re.sub(r"^(https?://)[^/]*@", r"\1", user_repo.remote_url(repository, remote))
        draft.add_setup(f"git -c {shlex.quote(f'remote.origin.url={url}')} submodule update --init --recursive", top)
