"""Compare an agent's Candidate with the workspace as it is now."""

import codecs
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace

from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_evidence.errors import UnobservableError
from rollproof_runtime.agents import attribution
from rollproof_runtime.agents.records import Agent, Candidate
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.workspace import storage
from rollproof_runtime.workspace.scanner import WorkspaceScanner
from rollproof_runtime.workspace.scope import ScopeState


@dataclass(frozen=True)
class Reconciliation:
    candidate: Candidate
    drifted: list[str] | None = None
    """The paths that others have changed since the last turn, or None if that could not be observed."""
    head: str | None = None
    """The commit that HEAD points to now."""

    def display_paths(self, paths: Iterable[str]) -> tuple[str, ...]:
        return attribution.display_paths(paths, self.candidate.workspace)


@dataclass(frozen=True)
class CandidatePatch:
    path: str
    text: str | None
    """The start of the patch, or None if it is not UTF-8, which JSON text cannot hold."""
    size: int
    """The size of the whole patch, in bytes."""
    truncated: bool


def reconcile(store: AgentStore, agent: Agent) -> Reconciliation:
    """Return the Candidate and the drift since. During a turn the Candidate is provisional: the change so far."""
    stored = store.candidate(agent.id)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            scanner = WorkspaceScanner(storage.load(attribution.baseline_path(store, agent)), scratch)
            if agent.active or stored is None:
                return Reconciliation(_candidate_so_far(store, agent, scanner, stored), [], scanner.head)
            observation = scanner.scan()
    except UnobservableError as error:
        debug(f"Could not observe the workspace of {agent.id}: {error.message}")
        if agent.active or stored is None:
            return Reconciliation(attribution.unobserved_candidate(error.message))
        return Reconciliation(stored)
    later_writes = store.verifier_writes(agent.checkout, stored.concluded_at)
    drifted = attribution.find_drift(scanner, observation, stored, later_writes)
    newly_unknown = observation.unknown.keys() - stored.unknown.keys()
    return Reconciliation(stored, None if newly_unknown else drifted, scanner.head)


def read_patch(store: AgentStore, agent: Agent, max_bytes: int) -> CandidatePatch | None:
    """Read the start of the Candidate's patch. Return None during a turn, or if no patch was written."""
    path = attribution.patch_path(store, agent)
    if agent.active or not os.path.exists(path):
        return None
    text = None
    with open(path, "rb") as file, suppress_and_log(UnicodeDecodeError):
        # The incremental decoder drops a character that the limit has cut in two.
        text = codecs.getincrementaldecoder("utf-8")().decode(file.read(max_bytes))
    size = os.path.getsize(path)
    return CandidatePatch(path, text, size, truncated=size > max_bytes)


def _candidate_so_far(
    store: AgentStore, agent: Agent, scanner: WorkspaceScanner, previous: Candidate | None
) -> Candidate:
    foreign = attribution.verifier_changes(store, agent, previous)
    candidate = attribution.build_candidate(scanner, agent.contract.bounds, foreign, violation=None)
    # What looks like a violation may be a temporary file. During a turn, only the supervisor can confirm a violation.
    is_confirmed = agent.progress.scope is ScopeState.SCOPE_VIOLATION
    if agent.active and candidate.scope is ScopeState.SCOPE_VIOLATION and not is_confirmed:
        return replace(candidate, scope=ScopeState.UNKNOWN)
    return candidate
