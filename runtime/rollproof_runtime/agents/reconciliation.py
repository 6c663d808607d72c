"""An agent's Candidate, beside the workspace as it is now."""

import codecs
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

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
    """None where that cannot be told."""
    head: str | None = None

    def shown(self, paths: Iterable[str]) -> tuple[str, ...]:
        return attribution.display_paths(paths, self.candidate.workspace)


def reconcile(store: AgentStore, agent: Agent) -> Reconciliation:
    """During a turn the Candidate is what is there so far, and is not fixed."""
    fixed = store.candidate(agent.id)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            scanner = WorkspaceScanner(storage.load(attribution.baseline_path(store, agent)), scratch)
            if agent.active or fixed is None:
                return Reconciliation(_candidate_so_far(store, agent, scanner, fixed), [], scanner.head)
            seen = scanner.scan()
    except UnobservableError as error:
        return Reconciliation(attribution.unobserved_candidate(error.message) if agent.active or not fixed else fixed)
    drifted = attribution.find_drift(scanner, seen, fixed, store.verifier_writes(agent.checkout, fixed.concluded_at))
    blind = seen.unknown.keys() - fixed.unknown.keys()
    return Reconciliation(fixed, None if blind else drifted, scanner.head)


def read_patch(store: AgentStore, agent: Agent, limit: int) -> tuple[str | None, int] | None:
    """The start of the Candidate's patch, unless JSON text cannot hold its bytes, and its whole size."""
    path = attribution.patch_path(store, agent)
    if agent.active or not os.path.exists(path):
        return None
    text = None
    with open(path, "rb") as file, suppress(UnicodeDecodeError):
        text = codecs.getincrementaldecoder("utf-8")().decode(file.read(limit))
    return text, os.path.getsize(path)


def _candidate_so_far(
    store: AgentStore, agent: Agent, scanner: WorkspaceScanner, earlier: Candidate | None
) -> Candidate:
    foreign = attribution.verifier_changes(store, agent, earlier)
    candidate = attribution.build_candidate(scanner, agent.contract.bounds, foreign, None)
    # What looks like a violation may be a temporary file. The supervisor has the say.
    if agent.active and candidate.scope is ScopeState.SCOPE_VIOLATION is not agent.progress.scope:
        return replace(candidate, scope=ScopeState.UNKNOWN)
    return candidate
