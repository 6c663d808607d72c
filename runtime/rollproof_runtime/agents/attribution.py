"""From what differs in the workspace to what the worker did: the Candidate, and drift."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from rollproof_runtime.agents.records import LISTED_PATHS, Agent, Candidate, TurnProgress
from rollproof_runtime.agents.store import AgentStore, VerifierWrites
from rollproof_runtime.git import GitError, readable
from rollproof_runtime.workspace import patch, scope
from rollproof_runtime.workspace.observation import ChangeKind, Observation
from rollproof_runtime.workspace.scanner import WorkspaceScanner
from rollproof_runtime.workspace.scope import Bounds, Judgment, ScopeState


def baseline_path(state: AgentStore, agent: Agent) -> str:
    return os.path.join(state.agent_folder(agent.id), "baseline")


def patch_path(state: AgentStore, agent: Agent) -> str:
    return os.path.join(state.agent_folder(agent.id), "candidate.patch")


def display_paths(paths: Iterable[str], workspace: str) -> tuple[str, ...]:
    """The first of these paths, as a host sees them: from the workspace, and valid as JSON text."""
    return tuple(readable(_relative_path(workspace, path)) for path in sorted(paths)[:LISTED_PATHS])


def verifier_changes(state: AgentStore, agent: Agent, earlier: Candidate | None) -> dict[str, str]:
    """The paths that only verifiers had changed when this turn began, with their identities."""
    if earlier is None:
        return {}
    foreign = dict(earlier.foreign)
    for writes in state.verifier_writes(agent.checkout, earlier.concluded_at):
        foreign |= {path: after for path, (_, after) in writes.items() if path not in earlier.changed}
    return foreign


def worker_changes(scanner: WorkspaceScanner, seen: Observation, foreign: Mapping[str, str]) -> dict[str, ChangeKind]:
    """The changes, where a path that verifiers wrote is held against what they left."""
    own = {path: change for path, change in seen.changed.items() if path not in foreign}
    for path, left in foreign.items():
        if path not in seen.unknown and not _same_identity(scanner.identity_now(path), left):
            own[path] = seen.changed.get(path, ChangeKind.FILE)
    return own


def build_candidate(
    scanner: WorkspaceScanner, bounds: Bounds, foreign: dict[str, str], proven: Judgment | None
) -> Candidate:
    """Scan everything. A violation that was `proven` during the turn stands, even if undone since."""
    seen = scanner.scan()
    own = worker_changes(scanner, seen, foreign)
    workspace = scanner.baseline.workspace
    final = scope.judge(own, bounds, workspace, unknown=bool(seen.unknown))
    unexpected = tuple(sorted({*final.unexpected, *(proven.unexpected if proven else ())}))
    changed = {path: scanner.identity_now(path) for path in sorted(own)}
    identities = [
        (_relative_path(workspace, path), scanner.identity_before(path), now) for path, now in changed.items()
    ]
    remarks = [f"{readable(_relative_path(workspace, path))}: {why}" for path, why in sorted(seen.unknown.items())[:3]]
    if final.too_many or (proven and proven.too_many):
        remarks.insert(0, f"More paths changed than maxFiles, which is {bounds.max_files}.")
    if unexpected:
        remarks.insert(0, f"Changed outside the contract: {', '.join(display_paths(unexpected, workspace)[:5])}.")
    remarks += [remark for side in scanner.sides.values() for remark in side.remarks()]
    return Candidate(
        scope=proven.state if proven else final.state,
        workspace=workspace,
        head=scanner.head,
        changed=changed,
        foreign={path: foreign[path] for path in seen.changed if path not in own},
        unexpected=unexpected,
        unknown=seen.unknown,
        ignored=tuple(sorted(seen.ignored)),
        diff_hash=hashlib.sha256(json.dumps(identities).encode()).hexdigest() if identities else None,
        concluded_at=time.time(),
        detail=readable(" ".join(remarks)),
    )


def write_patch(candidate: Candidate, scanner: WorkspaceScanner, scratch: str, target: str) -> Candidate:
    try:
        left_out = patch.write(scanner, candidate.changed, scratch, target)
    except (GitError, OSError):
        left_out = list(candidate.changed)
    return replace(candidate, not_in_patch=tuple(left_out))


def unobserved_candidate(why: str) -> Candidate:
    return Candidate(scope=ScopeState.UNKNOWN, unknown={"": why}, detail=why)


def apply_candidate(progress: TurnProgress, candidate: Candidate) -> TurnProgress:
    return replace(
        progress,
        scope=candidate.scope,
        changed=display_paths(candidate.changed, candidate.workspace),
        changed_count=len(candidate.changed),
        detail=readable(" ".join(filter(None, (progress.detail, candidate.detail)))),
    )


def find_drift(
    scanner: WorkspaceScanner, seen: Observation, candidate: Candidate, verifiers: list[VerifierWrites]
) -> list[str]:
    """Paths that are neither as the last turn left them, nor as verifiers have made them since."""
    expected = candidate.foreign | candidate.changed
    for writes in verifiers:
        for path, (before, after) in writes.items():
            if _same_identity(expected.get(path) or scanner.identity_before(path), before):
                expected[path] = after
    return [
        path
        for path in expected | seen.changed
        if path not in seen.unknown
        and not (path in expected and _same_identity(scanner.identity_now(path), expected[path]))
    ]


def _same_identity(one: str, other: str) -> bool:
    """Identities from two baselines are compared without their last part, which depends on HEAD."""
    return one.rsplit("|", 1)[0] == other.rsplit("|", 1)[0]


def _relative_path(workspace: str, path: str) -> str:
    if path.startswith(workspace):
        return path[len(workspace) :] or "."
    return os.path.relpath(f"/{path}", f"/{workspace}") + "/" * path.endswith("/")
