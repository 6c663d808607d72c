"""Removing old state and worktrees. Work that exists nowhere else is never removed."""

import os
import shutil
import time
from dataclasses import dataclass, field
from itertools import pairwise

from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents import lifecycle, occupancy, workspaces
from rollproof_runtime.agents.records import Agent, Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.git import readable
from rollproof_runtime.workspace import baseline
from rollproof_runtime.workspace.protection import Protection
from rollproof_runtime.workspace.repository import Repository


@dataclass
class AgentCleanupResult:
    agents: int = 0
    worktrees: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """Worktrees that stay, with the reason."""


def remove_old_agents(store: AgentStore, older_than: float) -> AgentCleanupResult:
    lifecycle.end_lost_turns(store)
    cutoff, cleaned = time.time() - older_than, AgentCleanupResult()

    def is_old(agent: Agent) -> bool:
        return agent.ended_at is not None and agent.ended_at <= cutoff

    for workspace in store.workspaces():
        if workspace.base is not None:
            if not (all(map(is_old, store.agents(workspace.id)[0])) and _was_created_before(workspace, cutoff)):
                continue
            if reason := _remove_worktree(store, workspace):
                cleaned.kept[workspace.checkout] = reason
                continue
            cleaned.worktrees.append(workspace.checkout)
        with store.exclusively():
            old = [agent.id for agent in store.agents(workspace.id)[0] if is_old(agent)]
            for agent_id in old:
                store.delete_agent(agent_id)
            if workspace.base is not None and not store.agents(workspace.id)[1]:
                store.delete_workspace(workspace.id)
        for agent_id in old:
            shutil.rmtree(store.agent_folder(agent_id), ignore_errors=True)
        cleaned.agents += len(old)
    store.delete_verifier_writes(before=min((agent.created_at for agent in store.agents()[0]), default=cutoff))
    return cleaned


def _was_created_before(workspace: Workspace, cutoff: float) -> bool:
    link = os.path.join(workspace.checkout, ".git")
    return not os.path.exists(link) or os.stat(link).st_mtime <= cutoff


def _remove_worktree(store: AgentStore, workspace: Workspace) -> str | None:
    """Returns why it stays, if it does."""
    if not os.path.exists(workspace.checkout):
        return None
    try:
        with occupancy.hold_checkout(store, workspace.checkout, patience=0):
            if (reason := _describe_unsaved_work(workspace)) is None:
                workspaces.remove_worktree(workspace.checkout)
            return reason
    except RollproofError as error:
        return error.message


def _describe_unsaved_work(workspace: Workspace) -> str | None:
    found = baseline.take(workspace.root)
    repository = found.origins[0].repository
    differing = [path for path, blob in found.hashed.items() if path != ".git" and blob != found.indexed_blob(path)]
    if differing or found.unreadable or repository.status().dirty:
        return "it has uncommitted changes"
    if repository.git.run(
        "rev-list", "-1", *_visited_commits(repository), "--not", "--glob=refs/*", str(workspace.base)
    ):
        return "it has commits that are on no branch"
    # The baseline does not reach into ignored folders, and this must.
    protection = Protection(workspace.protected, found.workspace)
    for folder, folders, files in os.walk(found.top):
        for name in (*files, *(name for name in folders if name == ".git")):
            path = os.path.relpath(os.path.join(folder, name), found.top)
            if path != ".git" and (name == ".git" or (protection.covers(path) and not found.index_entries(path))):
                return f"it holds {readable(path)}"
    return None


def _visited_commits(repository: Repository) -> set[str]:
    """HEAD, and each commit that a checkout left behind. One that was amended or reset away was given up."""
    moves = repository.git.line("log", "--walk-reflogs", "--format=%H %gs", "HEAD").splitlines()
    return {"HEAD", *(older.split()[0] for move, older in pairwise(moves) if move.split()[1:2] == ["checkout:"])}
