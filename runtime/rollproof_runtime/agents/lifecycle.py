"""Look up, wait for and cancel agents. A turn whose supervisor is gone never reads as running."""

import os
import sqlite3
import tempfile
import time
from dataclasses import replace

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents import attribution, control_fifo
from rollproof_runtime.agents.output_redactor import OutputRedactor
from rollproof_runtime.agents.records import Agent, Candidate, TerminalReason
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.process import marks
from rollproof_runtime.workspace import storage
from rollproof_runtime.workspace.scanner import WorkspaceScanner
from rollproof_runtime.workspace.scope import ScopeState

_CANCEL_TIMEOUT_SECONDS = 50


def find_agent(store: AgentStore, agent_id: str, workspace_id: str | None = None) -> Agent:
    """Return the agent with this id, up to date. With a `workspace_id`, the agent must belong to that workspace."""
    agent = store.agent(agent_id)
    if agent is None or workspace_id not in (None, agent.workspace_id):
        where = " in this workspace" if workspace_id else ""
        raise RollproofError("UNKNOWN_AGENT", f"No agent{where} has the id {agent_id!r}.")
    return refresh_agent(store, agent)


def refresh_agent(store: AgentStore, agent: Agent) -> Agent:
    """Return the agent, after ending its turn as lost if the supervisor is gone."""
    if not agent.active or control_fifo.is_held(store, agent):
        return agent
    # The supervisor records the end before it closes the FIFO, so the end may have been recorded since the first read.
    latest = store.agent(agent.id) or agent
    if latest.turn != agent.turn or not latest.active:
        return refresh_agent(store, latest)
    candidate = recover_candidate(store, latest)
    return record_lost_turn(store, latest, candidate, "The supervisor ended before it recorded the turn's end.")


def end_lost_turns(store: AgentStore) -> None:
    """End every turn whose supervisor is gone.

    Raises an error if an end cannot be recorded, because that turn would still seem to hold its checkout.
    """
    for agent in store.active_agents():
        has_ended = not refresh_agent(store, agent).active
        if has_ended and store.agent(agent.id) == agent:
            raise RollproofError("RUNTIME_UNAVAILABLE", f"{store.folder} cannot be written to. Is the disk full?")


def wait_for_turn(store: AgentStore, agent: Agent, timeout: float) -> Agent:
    """Wait for the turn to end, for at most `timeout` seconds, and return the agent as it is then."""
    if not agent.active or not timeout:
        return agent
    control_fifo.wait_for_release(store, agent, timeout)
    return find_agent(store, agent.id)


def cancel_turn(store: AgentStore, agent: Agent) -> Agent:
    """Cancel the turn and wait until all of its processes are gone. An agent that is not in a turn is unchanged."""
    if agent.active:
        control_fifo.send_cancel(store, agent)
    return wait_for_turn(store, agent, _CANCEL_TIMEOUT_SECONDS)


def recover_candidate(store: AgentStore, agent: Agent) -> Candidate:
    """Kill what is left of an unsupervised turn, and make the final scan that its supervisor did not make.

    This scan comes later than the supervisor's would have, so it may include what others have written since.
    """
    if not marks.kill_marked(agent.mark):
        return attribution.unobserved_candidate("A process could not be killed.")
    try:
        return _rebuild_candidate(store, agent)
    except (RollproofError, OSError) as error:
        return attribution.unobserved_candidate(str(error))


def record_lost_turn(store: AgentStore, agent: Agent, candidate: Candidate, detail: str) -> Agent:
    """End the turn as `supervisor_lost`, and return the ended agent."""
    progress = attribution.apply_candidate(replace(agent.progress, detail=detail), candidate)
    ended = agent.with_turn_ended(TerminalReason.SUPERVISOR_LOST, time.time(), progress)
    # On a full disk the answer is still true, and the next call works it out again.
    with suppress_and_log(sqlite3.OperationalError):
        store.end_turn(ended, candidate)
        return store.agent(agent.id) or ended
    return ended


def _rebuild_candidate(store: AgentStore, agent: Agent) -> Candidate:
    foreign = attribution.verifier_changes(store, agent, store.candidate(agent.id))
    with tempfile.TemporaryDirectory() as scratch:
        scanner = WorkspaceScanner(storage.load(attribution.baseline_path(store, agent)), scratch)
        candidate = attribution.build_candidate(scanner, agent.contract.bounds, foreign, violation=None)
        if agent.progress.scope is ScopeState.SCOPE_VIOLATION:
            candidate = replace(candidate, scope=ScopeState.SCOPE_VIOLATION)
        return attribution.write_patch(
            candidate, scanner, scratch, attribution.patch_path(store, agent), OutputRedactor(os.environ)
        )
