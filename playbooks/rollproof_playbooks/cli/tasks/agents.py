"""Tasks for the operator of a runtime. They use its state folder, and need no running server."""

from typing import TYPE_CHECKING

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer, command, required, seconds
from rollproof_playbooks.cli.screen import Screen

if TYPE_CHECKING:
    from rollproof_runtime.agents.store import AgentStore

_ID_HELP = "The agent's id."


@command("list", limit="How many to show, the newest first.")
def list_agents(screen: Screen, limit: int = 50) -> Answer:
    """List agents in all workspaces."""
    from rollproof_evidence.text import count_of
    from rollproof_runtime.server import handlers

    listing = handlers.list_agents(_open_store(), None, limit)
    for agent in listing.agents:
        screen.say(
            f"{agent.agent_id}  {agent.terminal_reason or agent.status:15} {agent.scope_state:15} {agent.profile}"
        )
    screen.say(f"{len(listing.agents)} of {count_of(listing.total, 'agent')}.")
    return {"verdict": Verdict.PASS, **listing.model_dump(mode="json")}


@command(id=_ID_HELP, patch="Include the Candidate's patch.")
def show(screen: Screen, id: str | None = None, patch: bool = False) -> Answer:
    """Show an agent and its Candidate."""
    from rollproof_runtime.agents import lifecycle
    from rollproof_runtime.server import handlers, results

    store = _open_store()
    agent = lifecycle.find_agent(store, required("id", id))
    workspace = store.workspace(agent.workspace_id)
    assert workspace
    status = results.build_status(agent)
    candidate = handlers.reconcile(store, workspace, agent, include_patch=patch).candidate
    status_line = str(agent.status)
    if agent.reason:
        status_line += f" ({agent.reason})"
    if status.detail:
        status_line += f" {status.detail}"
    for label, value in (
        ("Agent", f"{agent.id}, profile {agent.profile}, turn {agent.turn}"),
        ("Workspace", workspace.root),
        ("Status", status_line),
        ("Scope", candidate.scope_state),
        ("Changed", ", ".join(candidate.changed_paths)),
        ("Unexpected", ", ".join(candidate.unexpected_paths)),
        ("Unknown", ", ".join(candidate.unknown_paths)),
        ("Drifted", ", ".join(candidate.drifted_paths)),
        ("Patch", candidate.patch_file),
    ):
        if value:
            screen.say(f"{label:10} {value}")
    screen.quote(candidate.patch or status.latest_response)
    return {"verdict": Verdict.PASS, **status.model_dump(mode="json"), "candidate": candidate.model_dump(mode="json")}


@command(id=_ID_HELP)
def cancel(screen: Screen, id: str | None = None) -> Answer:
    """End an agent's turn, and wait until its processes are gone."""
    from rollproof_runtime.agents import lifecycle
    from rollproof_runtime.server import results

    store = _open_store()
    agent = lifecycle.cancel_turn(store, lifecycle.find_agent(store, required("id", id)))
    verdict = Verdict.UNKNOWN if agent.active else Verdict.PASS
    screen.row(verdict, "cancel", f"{agent.id} is {agent.status} ({agent.reason or 'not ended yet'}).")
    return {"verdict": verdict, **results.build_status(agent).model_dump(mode="json")}


@command(older_than="Remove only what ended longer ago than this.")
def clean(screen: Screen, older_than: str = "168h") -> Answer:
    """Remove old agents, and worktrees that hold no unsaved work."""
    from rollproof_evidence.text import count_of
    from rollproof_runtime.agents import cleanup

    age = 0 if older_than.strip() in ("0", "0s") else seconds("older-than", older_than)
    result = cleanup.remove_old_agents(_open_store(), age)
    for path, reason in result.kept.items():
        screen.say(f"Kept {path}: {reason}.")
    summary = f"Removed {count_of(result.agents, 'agent')} and {count_of(len(result.worktrees), 'worktree')}."
    screen.row(Verdict.PASS, "clean", summary)
    return {"verdict": Verdict.PASS, **vars(result)}


def _open_store() -> "AgentStore":
    from rollproof_runtime import config
    from rollproof_runtime.agents.store import AgentStore

    return AgentStore(config.state_dir())
