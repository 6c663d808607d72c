"""The tools' results, built from the runtime's own records.

The models have no docstrings, because pydantic would publish them in the tools' schemas.
"""

import time
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import Field

from rollproof_evidence.model import Model
from rollproof_runtime.agents.readiness import DispatchState
from rollproof_runtime.agents.reconciliation import CandidatePatch, Reconciliation
from rollproof_runtime.agents.records import MAX_LISTED_PATHS, Agent, Candidate, TerminalReason, TurnStatus
from rollproof_runtime.process import boundary
from rollproof_runtime.providers.interface import MAX_RESPONSE_BYTES, FailureKind
from rollproof_runtime.workspace.scope import ScopeState

BoolOrUnknown = bool | Literal["unknown"]
_DEFAULT_ACTIVE_MS = 60_000
"""How long a worker reads as active after its last activity, if the contract has no `idleTimeoutMs`."""


def bool_or_unknown(value: bool | None) -> BoolOrUnknown:
    return "unknown" if value is None else value


def format_timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


class ToolErrorBody(Model):
    code: str
    message: str


class WorkspaceCondition(Model):
    head: str | None
    dirty: bool | None


class ProfileSummary(Model):
    name: str
    description: str
    provider: str
    model: str | None


class ToolchainSummary(Model):
    id: str
    verifiers: tuple[str, ...]


class OpenedWorkspace(Model):
    workspace_id: str
    root: str
    mode: Literal["checkout", "worktree"]
    head: str | None
    dirty: bool | None
    base: str | None = Field(description="The commit that a worktree was made from.")
    source_dirty: bool | None = Field(description="Whether the source has uncommitted work, which a worktree lacks.")
    agents: tuple[ProfileSummary, ...]
    profile_problems: tuple[str, ...]
    toolchains: tuple[ToolchainSummary, ...]


class ReadinessParts(Model):
    dispatch_state: DispatchState
    profile_resolved: bool
    provider_configured: BoolOrUnknown
    auth_ready: BoolOrUnknown
    provider_reachable: BoolOrUnknown
    runtime_ready: BoolOrUnknown
    capacity_available: bool
    basis: str | None
    observed_at: str | None


class Blocker(Model):
    code: str
    detail: str


class ToolchainState(Model):
    id: str
    available: bool


class PreflightResult(Model):
    readiness: ReadinessParts
    blockers: tuple[Blocker, ...]
    unknowns: tuple[str, ...]
    workspace: WorkspaceCondition
    toolchain: ToolchainState | None


def _describe_enforcement(agent: Agent) -> str:
    if agent.progress.watch is None and agent.status is not TurnStatus.STARTING:
        return "UNOBSERVED"
    return "OBSERVE_AND_ABORT" if agent.contract.bounds.has_limits else "OBSERVE_ONLY"


class AgentSummary(Model):
    agent_id: str
    workspace_id: str
    profile: str
    turn: int
    status: TurnStatus
    terminal: bool
    terminal_reason: TerminalReason | None
    scope_state: ScopeState
    enforcement: Literal["OBSERVE_AND_ABORT", "OBSERVE_ONLY", "UNOBSERVED"]

    @classmethod
    def from_agent(cls, agent: Agent, **extra_fields: object) -> Self:
        return cls(
            agent_id=agent.id,
            workspace_id=agent.workspace_id,
            profile=agent.profile,
            turn=agent.turn,
            status=agent.status,
            terminal=not agent.active,
            terminal_reason=agent.reason,
            scope_state=agent.progress.scope,
            enforcement=_describe_enforcement(agent),
            **extra_fields,
        )


class TokenUsage(Model):
    input_tokens: int
    output_tokens: int
    cached_input_tokens: int
    complete: bool = Field(description="False while a turn runs, and after one whose spend went unreported.")


class AgentStatus(AgentSummary):
    activity: Literal["active", "stalled", "unknown"]
    changed_paths: tuple[str, ...]
    changed_path_count: int
    latest_response: str = Field(description="The worker's own words. They prove nothing.")
    response_bytes: int
    truncated: bool = Field(description="Whether changedPaths or the start of latestResponse was cut.")
    detail: str | None
    provider_session_id: str | None
    failure_kind: FailureKind | None
    usage: TokenUsage | None = Field(description="Over all turns. Null where the provider reports none.")
    wall_ms: int
    idle_ms: int
    last_activity_at: str | None
    last_file_mutation_at: str | None
    supervision: str


def _describe_activity(agent: Agent, idle_ms: int) -> str:
    if agent.status is not TurnStatus.RUNNING:
        return "unknown"
    idle_timeout_ms = agent.contract.idle_timeout_ms
    if idle_timeout_ms is not None and idle_ms > idle_timeout_ms:
        return "stalled"
    if agent.progress.last_activity and idle_ms <= (idle_timeout_ms or _DEFAULT_ACTIVE_MS):
        return "active"
    return "unknown"


def build_status(agent: Agent) -> AgentStatus:
    progress = agent.progress
    now = agent.ended_at or time.time()
    idle_since = max(progress.last_activity or 0, agent.started_at)
    idle_ms = max(0, round((now - idle_since) * 1000))
    return AgentStatus.from_agent(
        agent,
        activity=_describe_activity(agent, idle_ms),
        changed_paths=progress.changed,
        changed_path_count=progress.changed_count,
        latest_response=progress.response,
        response_bytes=progress.response_bytes,
        truncated=progress.changed_count > len(progress.changed) or progress.response_bytes > MAX_RESPONSE_BYTES,
        detail=progress.detail or None,
        provider_session_id=progress.session,
        failure_kind=progress.failure,
        usage=TokenUsage(**vars(progress.usage)) if progress.usage else None,
        wall_ms=max(0, round((now - agent.started_at) * 1000)),
        idle_ms=idle_ms,
        last_activity_at=format_timestamp(progress.last_activity),
        last_file_mutation_at=format_timestamp(progress.last_mutation),
        supervision=f"{boundary.MECHANISM}, {progress.watch or 'no watch'}",
    )


class AgentList(Model):
    agents: tuple[AgentSummary, ...]
    total: int
    truncated: bool


class CandidateView(Model):
    present: bool | None = Field(description="Null if no change was seen, and some could have been missed.")
    scope_state: ScopeState
    changed_paths: tuple[str, ...]
    unexpected_paths: tuple[str, ...]
    unknown_paths: tuple[str, ...]
    ignored_changes: tuple[str, ...]
    drifted_paths: tuple[str, ...] = Field(description="Changed by others since the last turn ended.")
    drift_known: bool
    counts: dict[str, int] = Field(description="The full length of each list.")
    truncated: bool
    diff_hash: str | None
    detail: str | None
    patch: str | None = Field(description="Null if it is not UTF-8: read patchFile.")
    patch_bytes: int | None
    patch_file: str | None
    patch_omits: tuple[str, ...]

    @classmethod
    def from_reconciliation(cls, reconciled: Reconciliation, patch: CandidatePatch | None) -> Self:
        candidate = reconciled.candidate
        path_lists = {
            "changedPaths": list(candidate.changed),
            "unexpectedPaths": list(candidate.unexpected),
            "unknownPaths": list(candidate.unknown),
            "ignoredChanges": list(candidate.ignored),
            "driftedPaths": reconciled.drifted or [],
            "patchOmits": list(candidate.not_in_patch) if patch else [],
        }
        lists_truncated = any(len(paths) > MAX_LISTED_PATHS for paths in path_lists.values())
        return cls.model_validate(
            {
                **{name: reconciled.display_paths(paths) for name, paths in path_lists.items()},
                "present": _is_present(candidate),
                "scopeState": candidate.scope,
                "driftKnown": reconciled.drifted is not None,
                "counts": {name: len(paths) for name, paths in path_lists.items()},
                "truncated": lists_truncated or (patch is not None and patch.truncated),
                "diffHash": candidate.diff_hash,
                "detail": candidate.detail or None,
                "patch": patch.text if patch else None,
                "patchBytes": patch.size if patch else None,
                "patchFile": patch.path if patch else None,
            }
        )


def _is_present(candidate: Candidate) -> bool | None:
    """Return whether the worker changed anything, or None if no change was seen and some could have been missed."""
    if candidate.changed:
        return True
    return None if candidate.unknown else False


class ReconciledAgent(Model):
    agent_id: str
    agent_state: TurnStatus
    terminal_reason: TerminalReason | None
    workspace: WorkspaceCondition
    candidate: CandidateView


class VerifierResult(Model):
    ok: bool = Field(description="It ran and exited 0.")
    exit_code: int | None
    timed_out: bool
    duration_ms: int
    stdout: str
    stderr: str
    stdout_bytes: int
    stderr_bytes: int
    truncated: bool
    head: str | None
    workspace_digest: str | None
    changed_paths: tuple[str, ...] | None = Field(description="What the verifier changed. Null if unknown.")
    changed_path_count: int | None
