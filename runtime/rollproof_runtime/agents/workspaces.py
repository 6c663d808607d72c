"""Opening workspaces, under the allowed roots only."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents.records import Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.git import Git, GitError
from rollproof_runtime.workspace.repository import Repository


@dataclass(frozen=True)
class WorkspaceGitState:
    """None where git cannot say."""

    head: str | None = None
    dirty: bool | None = None


def open_checkout(config: Config, store: AgentStore, path: str) -> Workspace:
    root = _resolve_allowed_folder(config, path)
    try:
        checkout = Repository.around(root).top
    except GitError:
        checkout = root
    workspace = Workspace(f"ws_{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}", root, checkout, root)
    store.save_workspace(workspace)
    return workspace


def open_worktree(config: Config, store: AgentStore, path: str, base_ref: str | None) -> Workspace:
    source = _resolve_allowed_folder(config, path)
    repository = Repository.around(source)
    git = Git(repository.top)
    base = git.commit(base_ref or "HEAD")
    if base is None:
        raise RollproofError("UNKNOWN_REF", f"{base_ref or 'HEAD'} is not a commit in {repository.top}.")
    inside = os.path.relpath(source, repository.top)
    if inside != "." and git.attempt("cat-file", "-e", f"{base}:{inside}/").code:
        raise RollproofError("PATH_NOT_FOUND", f"{inside} is not a folder in commit {base}.")
    workspace_id = f"ws_{os.urandom(8).hex()}"
    folder = Path(store.folder, "worktrees").resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    checkout = str(folder / workspace_id)
    # While git adds one worktree, it trips over another that is half added.
    with durable.locked(folder):
        git.run("worktree", "add", "--detach", "--no-checkout", checkout, base)
    root = os.path.normpath(os.path.join(checkout, inside))
    workspace = Workspace(workspace_id, root, checkout, source, base, config.file.protected_paths)
    try:
        Git(checkout).run("reset", "--hard", "--quiet", "--no-recurse-submodules")
        store.save_workspace(workspace)
    except Exception:
        remove_worktree(checkout)
        raise
    return workspace


def remove_worktree(checkout: str) -> None:
    Git(Repository.around(checkout).common_dir).run("worktree", "remove", "--force", checkout)


def find_workspace(config: Config, store: AgentStore, workspace_id: str) -> Workspace:
    workspace = store.workspace(workspace_id)
    if workspace is None:
        raise RollproofError("UNKNOWN_WORKSPACE", f"No workspace has the id {workspace_id!r}. Call open_workspace.")
    _refuse_if_outside_roots(config, workspace.source)
    return workspace


def refuse_if_moved(workspace: Workspace) -> None:
    """Before anything is run in it: the folder that was allowed may since have become a link."""
    if os.path.realpath(workspace.root) != workspace.root:
        raise RollproofError("PATH_NOT_ALLOWED", f"{workspace.root} has become a link. Open it again.")
    if not os.path.isdir(workspace.root):
        raise RollproofError("STALE_WORKSPACE", f"{workspace.root} no longer exists.")


def read_git_state(root: str) -> WorkspaceGitState:
    head = None
    with suppress(GitError):
        repository = Repository.around(root)
        head = repository.head()
        ignored = root != repository.top and not repository.git.attempt("check-ignore", "--quiet", root).code
        return WorkspaceGitState(head, None if ignored else repository.status().dirty)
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
