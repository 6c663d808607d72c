"""Removing old state and worktrees. Work that exists nowhere else is never removed."""

import os
import shutil
import time
from dataclasses import dataclass, field

from rollproof_runtime import verifiers
from rollproof_runtime.agents import lifecycle
from rollproof_runtime.agents.records import Workspace
from rollproof_runtime.agents.state import State
from rollproof_runtime.git import Git, GitError
from rollproof_runtime.workspace import baseline
from rollproof_runtime.workspace.repository import Repository


@dataclass
class Cleaned:
    agents: int = 0
    worktrees: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """Worktrees that stay, with the reason."""


def clean(state: State, older_than: float, protected: tuple[str, ...]) -> Cleaned:
    lifecycle.end_lost_turns(state)
    cutoff, cleaned = time.time() - older_than, Cleaned()
    for workspace in state.workspaces():
        # No turn can be admitted while a worktree is judged and removed.
        with state.exclusively():
            agents = state.agents(workspace.id)[0]
            old = [agent for agent in agents if agent.ended_at is not None and agent.ended_at <= cutoff]
            if workspace.base is not None:
                if len(old) < len(agents) or not _is_old(workspace, cutoff):
                    continue
                if reason := _remove_worktree(state, workspace, protected):
                    cleaned.kept[workspace.checkout] = reason
                    continue
                state.forget_workspace(workspace.id)
                cleaned.worktrees.append(workspace.checkout)
            for agent in old:
                state.forget_agent(agent.id)
        for agent in old:
            shutil.rmtree(state.agent_folder(agent.id), ignore_errors=True)
        cleaned.agents += len(old)
    remaining = [agent.created_at for agent in state.agents()[0]]
    state.forget_verifier_writes(before=min(remaining, default=cutoff))
    return cleaned


def _is_old(workspace: Workspace, cutoff: float) -> bool:
    link = os.path.join(workspace.checkout, ".git")
    return not os.path.exists(link) or os.stat(link).st_mtime <= cutoff


def _remove_worktree(state: State, workspace: Workspace, protected: tuple[str, ...]) -> str | None:
    """Returns why it stays, if it does."""
    if not os.path.exists(workspace.checkout):
        return None
    try:
        reason = "a verifier is running" if verifiers.is_running(state, workspace.checkout) else None
        reason = reason or _unsaved(workspace, protected)
        if reason is None:
            Git(Repository.around(workspace.checkout).common_dir).run(
                "worktree", "remove", "--force", workspace.checkout
            )
    except GitError as error:
        return error.message
    return reason


def _unsaved(workspace: Workspace, protected: tuple[str, ...]) -> str | None:
    found = baseline.take(workspace.checkout, protected)
    origin = found.origins[0]
    if len(found.origins) > 1 or found.unreadable:
        return "it holds another repository, or something that cannot be read"
    hidden = {path for path, blob in found.hashed.items() if path != ".git" and blob != found.indexed_blob(path)}
    if hidden or origin.repository.status().dirty:
        return "it has uncommitted changes"
    if origin.head != workspace.base and not origin.repository.git.run("for-each-ref", "--count=1", "--contains=HEAD"):
        return "it has commits that are on no branch"
    return None
