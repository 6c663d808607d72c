"""Remove old agents and worktrees. Work that exists nowhere else is never removed."""

import os
import shutil
import time
from dataclasses import dataclass, field
from itertools import pairwise

from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents import lifecycle, occupancy, workspaces
from rollproof_runtime.agents.records import Agent, Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.git import escape_undecodable
from rollproof_runtime.workspace import baseline
from rollproof_runtime.workspace.baseline import Baseline
from rollproof_runtime.workspace.protection import Protection
from rollproof_runtime.workspace.repository import Repository


@dataclass
class AgentCleanupResult:
    agents: int = 0
    """The number of agents that were removed."""
    worktrees: list[str] = field(default_factory=list)
    """The worktrees that were removed."""
    kept: dict[str, str] = field(default_factory=dict)
    """The old worktrees that were kept, each with the reason."""


def remove_old_agents(store: AgentStore, older_than: float) -> AgentCleanupResult:
    """Remove the agents that ended at least `older_than` seconds ago, and the worktrees that only they used."""
    lifecycle.end_lost_turns(store)
    cutoff = time.time() - older_than
    result = AgentCleanupResult()
    for workspace in store.workspaces():
        if workspace.is_worktree:
            if not _is_old_worktree(store, workspace, cutoff):
                continue
            if reason_to_keep := _remove_worktree(store, workspace):
                result.kept[workspace.checkout] = reason_to_keep
                continue
            result.worktrees.append(workspace.checkout)
        result.agents += _delete_agents(store, workspace, cutoff)
    remaining, _ = store.agents()
    store.delete_verifier_writes(before=min((agent.created_at for agent in remaining), default=cutoff))
    return result


def _ended_before(agent: Agent, cutoff: float) -> bool:
    return agent.ended_at is not None and agent.ended_at <= cutoff


def _is_old_worktree(store: AgentStore, workspace: Workspace, cutoff: float) -> bool:
    agents, _ = store.agents(workspace.id)
    if not all(_ended_before(agent, cutoff) for agent in agents):
        return False
    git_link = os.path.join(workspace.checkout, ".git")
    return not os.path.exists(git_link) or os.stat(git_link).st_mtime <= cutoff


def _delete_agents(store: AgentStore, workspace: Workspace, cutoff: float) -> int:
    """Delete a workspace's old agents and return their number. A worktree's record goes with its last agent."""
    with store.transaction():
        agents, total = store.agents(workspace.id)
        old_ids = [agent.id for agent in agents if _ended_before(agent, cutoff)]
        for agent_id in old_ids:
            store.delete_agent(agent_id)
        if workspace.is_worktree and len(old_ids) == total:
            store.delete_workspace(workspace.id)
    for agent_id in old_ids:
        shutil.rmtree(store.agent_folder(agent_id), ignore_errors=True)
    return len(old_ids)


def _remove_worktree(store: AgentStore, workspace: Workspace) -> str | None:
    """Remove a worktree, or return the reason why it must be kept."""
    if not os.path.exists(workspace.checkout):
        return None
    try:
        with occupancy.hold_checkout(store, workspace.checkout, timeout=0):
            if unsaved_work := _describe_unsaved_work(workspace):
                return unsaved_work
            workspaces.remove_worktree(workspace.checkout)
    except RollproofError as error:
        return error.message
    return None


def _describe_unsaved_work(workspace: Workspace) -> str | None:
    snapshot = baseline.take(workspace.root)
    repository = snapshot.origins[0].repository
    differs_from_index = any(
        path != ".git" and blob != snapshot.indexed_blob(path) for path, blob in snapshot.hashed.items()
    )
    if differs_from_index or snapshot.unreadable or repository.status().dirty:
        return "it has uncommitted changes"
    commits = _visited_commits(repository)
    if repository.git.run("rev-list", "-1", *commits, "--not", "--glob=refs/*", str(workspace.base)):
        return "it has commits that are on no branch"
    if path := _find_ignored_work(snapshot, Protection(workspace.protected, snapshot.workspace)):
        return f"it contains {escape_undecodable(path)}"
    return None


def _find_ignored_work(snapshot: Baseline, protection: Protection) -> str | None:
    """Return the path of a nested repository or of an untracked protected file, if there is one.

    This walks the whole worktree, because the snapshot does not reach into ignored folders.
    """
    for folder, subfolders, files in os.walk(snapshot.top):
        names = [*files, ".git"] if ".git" in subfolders else files
        for name in names:
            path = os.path.relpath(os.path.join(folder, name), snapshot.top)
            if path == ".git":
                continue
            if name == ".git" or (protection.covers(path) and not snapshot.index_entries(path)):
                return path
    return None


def _visited_commits(repository: Repository) -> set[str]:
    """Return HEAD and each commit that a `git checkout` moved away from.

    A commit that was amended or reset away was given up on purpose, so it is left out.
    """
    reflog = repository.git.read_line("log", "--walk-reflogs", "--format=%H %gs", "HEAD").splitlines()
    commits = {"HEAD"}
    for newer_entry, older_entry in pairwise(reflog):
        _, _, action = newer_entry.partition(" ")
        if action.startswith("checkout:"):
            commit, _, _ = older_entry.partition(" ")
            commits.add(commit)
    return commits
