"""An agent as it is now. A turn whose supervisor has gone never reads as running."""

import sqlite3
import tempfile
import time
from contextlib import suppress
from dataclasses import replace

from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents import attribution, control_fifo, supervisor
from rollproof_runtime.agents.records import Agent, Candidate, Reason
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.process import marks
from rollproof_runtime.workspace import storage
from rollproof_runtime.workspace.scanner import WorkspaceScanner
from rollproof_runtime.workspace.scope import ScopeState

_CANCEL_TIMEOUT_SECONDS = 50


def find_agent(store: AgentStore, agent_id: str, workspace_id: str | None = None) -> Agent:
    agent = store.agent(agent_id)
    if agent is None or workspace_id not in (None, agent.workspace_id):
        where = " in this workspace" if workspace_id else ""
        raise RollproofError("UNKNOWN_AGENT", f"No agent{where} has the id {agent_id!r}.")
    return current(store, agent)


def current(store: AgentStore, agent: Agent) -> Agent:
    if not agent.active or control_fifo.is_held(store, agent):
        return agent
    # The supervisor records the end before it lets go, so only a second reading is sure.
    latest = store.agent(agent.id) or agent
    if latest.turn != agent.turn or not latest.active:
        return current(store, latest)
    return _end_lost_turn(store, latest)


def end_lost_turns(store: AgentStore) -> None:
    """Raises if that cannot be recorded, or those turns would still seem to hold their checkouts."""
    for agent in store.active():
        if not current(store, agent).active and store.agent(agent.id) == agent:
            raise RollproofError("RUNTIME_UNAVAILABLE", f"{store.folder} cannot be written to. Is the disk full?")


def wait(store: AgentStore, agent: Agent, seconds: float) -> Agent:
    if not agent.active or not seconds:
        return agent
    control_fifo.wait_for_release(store, agent, seconds)
    return find_agent(store, agent.id)


def cancel(store: AgentStore, agent: Agent) -> Agent:
    """Returns once every process is gone. An agent that is not in a turn stays as it is."""
    if agent.active:
        control_fifo.send_cancel(store, agent)
    return wait(store, agent, _CANCEL_TIMEOUT_SECONDS)


def _end_lost_turn(store: AgentStore, agent: Agent) -> Agent:
    gone = marks.sweep(supervisor.mark(agent))
    try:
        candidate = (
            _rebuild_candidate(store, agent)
            if gone
            else attribution.unobserved_candidate("A process could not be killed.")
        )
    except (RollproofError, OSError) as error:
        candidate = attribution.unobserved_candidate(str(error))
    progress = replace(agent.progress, detail="The supervisor ended before it recorded the turn's end.")
    ended = replace(
        agent,
        status=Reason.SUPERVISOR_LOST.status,
        reason=Reason.SUPERVISOR_LOST,
        ended_at=time.time(),
        progress=attribution.apply_candidate(progress, candidate),
    )
    with suppress(sqlite3.Error):  # On a full disk the answer is still true, and is worked out again.
        store.end_turn(ended, candidate)
        return store.agent(agent.id) or ended
    return ended


def _rebuild_candidate(store: AgentStore, agent: Agent) -> Candidate:
    """The scan that the supervisor would have made, but later: others may have written since."""
    foreign = attribution.verifier_changes(store, agent, store.candidate(agent.id))
    with tempfile.TemporaryDirectory() as scratch:
        scanner = WorkspaceScanner(storage.load(attribution.baseline_path(store, agent)), scratch)
        candidate = attribution.build_candidate(scanner, agent.contract.bounds, foreign, None)
        if agent.progress.scope is ScopeState.SCOPE_VIOLATION:
            candidate = replace(candidate, scope=agent.progress.scope)
        return attribution.write_patch(candidate, scanner, scratch, attribution.patch_path(store, agent))
