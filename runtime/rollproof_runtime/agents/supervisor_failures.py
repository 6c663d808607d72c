"""Record the end of a turn whose supervisor cannot go on. A supervisor imports this module only when that happens."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import replace

import psutil

from rollproof_evidence import crash
from rollproof_evidence.redaction import remember_secrets_in
from rollproof_runtime.agents import attribution, lifecycle
from rollproof_runtime.agents.records import TerminalReason, TurnSpec
from rollproof_runtime.agents.store import SUPERVISOR_LOG, AgentStore
from rollproof_runtime.workspace.scope import ScopeState

_UNPROVEN_SCOPE = "The supervisor crashed, so the turn was not observed to its end."


def record_crash(spec: TurnSpec, error: Exception) -> None:
    """Write a crash log, and end the turn as `supervisor_lost`. The worker must have been killed already.

    The Candidate comes from a new scan. That scan can prove a violation, but not that the turn stayed within scope:
    the supervisor may have seen a violation that has been undone since.
    """
    remember_secrets_in(spec.environment)
    message = _report(error)
    store = AgentStore(spec.state_dir)
    agent = store.agent(spec.agent.id)
    if agent is None or agent.turn != spec.agent.turn or not agent.active:
        return
    with suppress(FileNotFoundError):
        os.unlink(attribution.patch_path(store, agent))  # It is half written, or from the turn before.
    try:
        candidate = lifecycle.recover_candidate(store, agent)
    except Exception as scan_error:  # The same bug may stop this scan too, and the turn must still end.
        _report(scan_error)
        candidate = attribution.unobserved_candidate(_UNPROVEN_SCOPE)
    if candidate.scope is ScopeState.WITHIN_SCOPE:
        unknown = {candidate.workspace: _UNPROVEN_SCOPE}
        candidate = replace(candidate, scope=ScopeState.UNKNOWN, unknown=unknown, detail=_UNPROVEN_SCOPE)
    lifecycle.record_lost_turn(store, agent, candidate, message)


def record_unreadable_spec(error: Exception) -> None:
    """End the turn as `launch_failed`, because the server sent a turn spec that cannot be loaded.

    The supervisor records this itself, because a server of another version would only see a lost turn. No worker has
    run, so the Candidate of an earlier turn stays as it is.
    """
    message = (
        f"The supervisor could not load the turn that the server sent ({type(error).__name__}: {error}). "
        "Rollproof was probably upgraded while the server was running. Restart the server, then try again."
    )
    print(message, file=sys.stderr, flush=True)
    agent_folder = _find_agent_folder()
    if agent_folder is None:
        return
    agents_folder, agent_id = os.path.split(agent_folder)
    store = AgentStore(os.path.dirname(agents_folder))
    if agent := store.agent(agent_id):
        progress = replace(agent.progress, detail=message)
        store.update_turn(agent.with_turn_ended(TerminalReason.LAUNCH_FAILED, time.time(), progress))


def _report(error: Exception) -> str:
    """Write a crash log, and return the message that names it. The message also goes to supervisor.log."""
    message = crash.report(error).message
    with suppress(OSError):  # The turn must end even if supervisor.log cannot be written.
        print(message, file=sys.stderr, flush=True)
    return message


def _find_agent_folder() -> str | None:
    """Return the agent's folder without the turn spec: stderr is the supervisor.log in that folder."""
    for file in psutil.Process().open_files():
        if file.fd == sys.stderr.fileno() and os.path.basename(file.path) == SUPERVISOR_LOG:
            return os.path.dirname(file.path)
    return None
