"""Attribute the changes in a workspace to the worker (the Candidate) or to others (drift)."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.text import list_some
from rollproof_runtime.agents.output_redactor import OutputRedactor
from rollproof_runtime.agents.records import MAX_LISTED_PATHS, Agent, Candidate, TurnProgress
from rollproof_runtime.agents.store import AgentStore, VerifierWrites
from rollproof_runtime.git import GitError, escape_undecodable
from rollproof_runtime.workspace import patch, scope
from rollproof_runtime.workspace.observation import ChangeKind, Observation
from rollproof_runtime.workspace.scanner import WorkspaceScanner
from rollproof_runtime.workspace.scope import Bounds, Judgment, ScopeState


def baseline_path(store: AgentStore, agent: Agent) -> str:
    return os.path.join(store.agent_folder(agent.id), "baseline")


def patch_path(store: AgentStore, agent: Agent) -> str:
    return os.path.join(store.agent_folder(agent.id), "candidate.patch")


def display_paths(paths: Iterable[str], workspace: str) -> tuple[str, ...]:
    """Return the first paths in sorted order, as a host sees them: relative to the workspace, and valid in JSON."""
    return tuple(escape_undecodable(_relative_path(workspace, path)) for path in sorted(paths)[:MAX_LISTED_PATHS])


def verifier_changes(store: AgentStore, agent: Agent, previous: Candidate | None) -> dict[str, str]:
    """Return the paths that only verifiers had changed when this turn began, with their identities."""
    if previous is None:
        return {}
    foreign = dict(previous.foreign)
    for writes in store.verifier_writes(agent.checkout, previous.concluded_at):
        foreign |= {path: after for path, (_, after) in writes.items() if path not in previous.changed}
    return foreign


def worker_changes(
    scanner: WorkspaceScanner, observation: Observation, foreign: Mapping[str, str]
) -> dict[str, ChangeKind]:
    """Return the changes that the worker made. A `foreign` path counts if it differs from what the verifiers left."""
    changes = {path: change for path, change in observation.changed.items() if path not in foreign}
    for path, left_by_verifier in foreign.items():
        if path not in observation.unknown and not _same_identity(scanner.identity_now(path), left_by_verifier):
            changes[path] = observation.changed.get(path, ChangeKind.FILE)
    return changes


def build_candidate(
    scanner: WorkspaceScanner, bounds: Bounds, foreign: dict[str, str], violation: Judgment | None
) -> Candidate:
    """Scan the whole workspace and return the Candidate.

    A `violation` that was proven during the turn stands, even if the change has been undone since.
    """
    observation = scanner.scan()
    changes = worker_changes(scanner, observation, foreign)
    workspace = scanner.baseline.workspace
    judgment = scope.judge(changes, bounds, workspace, unknown=bool(observation.unknown))
    if violation:
        unexpected = tuple(sorted({*judgment.unexpected, *violation.unexpected}))
        judgment = Judgment(violation.state, unexpected, judgment.too_many or violation.too_many)
    changed = {path: scanner.identity_now(path) for path in sorted(changes)}
    return Candidate(
        scope=judgment.state,
        workspace=workspace,
        head=scanner.head,
        changed=changed,
        foreign={path: foreign[path] for path in observation.changed if path not in changes},
        unexpected=judgment.unexpected,
        unknown=observation.unknown,
        ignored=tuple(sorted(observation.ignored)),
        diff_hash=_hash_changes(scanner, changed),
        concluded_at=time.time(),
        detail=_describe_findings(scanner, judgment, bounds, observation.unknown),
    )


def write_patch(
    candidate: Candidate, scanner: WorkspaceScanner, scratch: str, target: str, redactor: OutputRedactor
) -> Candidate:
    """Write the Candidate's patch to `target`, and return the Candidate with the paths that the patch omits."""
    try:
        omitted = patch.write(scanner, candidate.changed, scratch, target, redactor.has_secret)
    except (GitError, OSError) as error:
        debug(f"Could not write {target}: {error}")
        omitted = list(candidate.changed)
    return replace(candidate, not_in_patch=tuple(omitted))


def unobserved_candidate(reason: str) -> Candidate:
    """Return the Candidate of a workspace that could not be observed at all."""
    return Candidate(scope=ScopeState.UNKNOWN, unknown={"": reason}, detail=reason)


def apply_candidate(progress: TurnProgress, candidate: Candidate) -> TurnProgress:
    """Return the progress with the Candidate's scope, changed paths and detail."""
    return replace(
        progress,
        scope=candidate.scope,
        changed=display_paths(candidate.changed, candidate.workspace),
        changed_count=len(candidate.changed),
        detail=escape_undecodable(" ".join(detail for detail in (progress.detail, candidate.detail) if detail)),
    )


def find_drift(
    scanner: WorkspaceScanner, observation: Observation, candidate: Candidate, later_writes: list[VerifierWrites]
) -> list[str]:
    """Return the paths that are neither as the last turn left them, nor as verifiers have made them since."""
    expected = candidate.foreign | candidate.changed
    for writes in later_writes:
        for path, (before, after) in writes.items():
            if _same_identity(expected.get(path) or scanner.identity_before(path), before):
                expected[path] = after

    def is_as_expected(path: str) -> bool:
        return path in expected and _same_identity(scanner.identity_now(path), expected[path])

    known_paths = [path for path in expected | observation.changed if path not in observation.unknown]
    return [path for path in known_paths if not is_as_expected(path)]


def _hash_changes(scanner: WorkspaceScanner, changed: Mapping[str, str]) -> str | None:
    if not changed:
        return None
    workspace = scanner.baseline.workspace
    identities = [
        (_relative_path(workspace, path), scanner.identity_before(path), after) for path, after in changed.items()
    ]
    return hashlib.sha256(json.dumps(identities).encode()).hexdigest()


def _describe_findings(
    scanner: WorkspaceScanner, judgment: Judgment, bounds: Bounds, unknown: Mapping[str, str]
) -> str:
    workspace = scanner.baseline.workspace
    remarks = []
    if judgment.unexpected:
        paths = list_some(display_paths(judgment.unexpected, workspace))
        remarks.append(f"Changed outside the contract: {paths}.")
    if judgment.too_many:
        remarks.append(f"More paths changed than maxFiles, which is {bounds.max_files}.")
    for path, reason in sorted(unknown.items())[:3]:
        remarks.append(f"{escape_undecodable(_relative_path(workspace, path))}: {reason}")
    for side in scanner.git_changes.values():
        remarks.extend(side.describe_leftovers())
    return escape_undecodable(" ".join(remarks))


def _same_identity(first: str, second: str) -> bool:
    """Compare identities from two baselines. Their last part depends on HEAD, so it is left out."""
    return first.rsplit("|", 1)[0] == second.rsplit("|", 1)[0]


def _relative_path(workspace: str, path: str) -> str:
    """Return a path relative to the workspace. Both arguments start at the top of the repository."""
    if path.startswith(workspace):
        return path[len(workspace) :] or "."
    relative = os.path.relpath(f"/{path}", f"/{workspace}")
    return f"{relative}/" if path.endswith("/") else relative
