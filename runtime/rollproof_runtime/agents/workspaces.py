"""Open and look up workspaces. A workspace must be under one of the allowed roots."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence import durable
from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents.records import Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.git import Git, GitError
from rollproof_runtime.workspace.repository import Repository


@dataclass(frozen=True)
class WorkspaceGitState:
    """A workspace's HEAD, and whether it has uncommitted changes. A field is None if git cannot tell."""

    head: str | None = None
    dirty: bool | None = None


def open_checkout(config: Config, store: AgentStore, path: str) -> Workspace:
    """Open a folder to work in place. The same folder always gets the same workspace id."""
    root = _resolve_allowed_folder(config, path)
    try:
        checkout = Repository.discover(root).top
    except GitError as error:
        debug(f"Opening {root} without a repository: {error.message}")
        checkout = root
    workspace_id = f"ws_{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}"
    workspace = Workspace(workspace_id, root, checkout, source=root)
    store.save_workspace(workspace)
    return workspace


def open_worktree(config: Config, store: AgentStore, path: str, base_ref: str | None) -> Workspace:
    """Make a new git worktree at `base_ref`, and open the folder in it that corresponds to `path`."""
    source = _resolve_allowed_folder(config, path)
    repository = Repository.discover(source)
    git = Git(repository.top)
    base = git.resolve_commit(base_ref or "HEAD")
    if base is None:
        raise RollproofError("UNKNOWN_REF", f"{base_ref or 'HEAD'} is not a commit in {repository.top}.")
    subfolder = os.path.relpath(source, repository.top)
    if subfolder != "." and git.try_run("cat-file", "-e", f"{base}:{subfolder}/").code:
        raise RollproofError("PATH_NOT_FOUND", f"{subfolder} is not a folder in commit {base}.")
    workspace_id = f"ws_{os.urandom(8).hex()}"
    folder = Path(store.folder, "worktrees").resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    checkout = str(folder / workspace_id)
    # `git worktree add` fails if it meets another worktree that is only half added.
    with durable.locked(folder):
        git.run("worktree", "add", "--detach", "--no-checkout", checkout, base)
    root = os.path.normpath(os.path.join(checkout, subfolder))
    workspace = Workspace(workspace_id, root, checkout, source, base, config.file.protected_paths)
    try:
        Git(checkout).run("reset", "--hard", "--quiet", "--no-recurse-submodules")
        store.save_workspace(workspace)
    except Exception:
        remove_worktree(checkout)
        raise
    return workspace


def remove_worktree(checkout: str) -> None:
    Git(Repository.discover(checkout).common_dir).run("worktree", "remove", "--force", checkout)


def find_workspace(config: Config, store: AgentStore, workspace_id: str) -> Workspace:
    workspace = store.workspace(workspace_id)
    if workspace is None:
        raise RollproofError("UNKNOWN_WORKSPACE", f"No workspace has the id {workspace_id!r}. Call open_workspace.")
    _refuse_if_outside_roots(config, workspace.source)
    return workspace


def refuse_if_moved(workspace: Workspace) -> None:
    """Raise an error if the folder that was allowed is gone or has become a link. Call this before running anything."""
    if os.path.realpath(workspace.root) != workspace.root:
        raise RollproofError("PATH_NOT_ALLOWED", f"{workspace.root} has become a link. Open it again.")
    if not os.path.isdir(workspace.root):
        raise RollproofError("STALE_WORKSPACE", f"{workspace.root} no longer exists.")


def read_git_state(root: str) -> WorkspaceGitState:
    head = None
    with suppress_and_log(GitError):
        repository = Repository.discover(root)
        head = repository.head()
        is_ignored = root != repository.top and repository.git.try_run("check-ignore", "--quiet", root).code == 0
        return WorkspaceGitState(head, None if is_ignored else repository.status().dirty)
    return WorkspaceGitState(head)


def _resolve_allowed_folder(config: Config, path: str) -> str:
    root = os.path.realpath(os.path.expanduser(path))
    _refuse_if_outside_roots(config, root)
    if not os.path.isdir(root):
        raise RollproofError("PATH_NOT_FOUND", f"{root} is not a folder.")
    return root


def _refuse_if_outside_roots(config: Config, root: str) -> None:
    if not any(f"{root}/".startswith(os.path.join(allowed, "")) for allowed in config.allowed_roots):
        roots = ", ".join(map(str, config.allowed_roots)) or "there are none; set allowedRoots in the config"
        raise RollproofError("PATH_NOT_ALLOWED", f"{root} is outside the allowed roots ({roots}).")
