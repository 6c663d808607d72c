"""The records of workspaces, agents and turns.

The store keeps these as JSON, so their field names and enum values are a stored format. Every supervisor imports this
module, so it must stay quick to import.
"""

import hashlib
from dataclasses import dataclass, field, replace
from enum import StrEnum

from rollproof_runtime.providers.interface import FailureKind, TurnRequest, Usage
from rollproof_runtime.workspace.files import read_stamp
from rollproof_runtime.workspace.scope import Bounds, ScopeState

MAX_LISTED_PATHS = 200
"""The most paths that a result shows of any one list."""


class TurnStatus(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    IDLE = "idle"
    ERROR = "error"
    STOPPED = "stopped"


class TerminalReason(StrEnum):
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    SCOPE_VIOLATION = "scope_violation"
    PROVIDER_ERROR = "provider_error"
    LAUNCH_FAILED = "launch_failed"
    SUPERVISOR_LOST = "supervisor_lost"

    @property
    def status(self) -> TurnStatus:
        """Return the status of an agent whose turn ended for this reason."""
        if self is TerminalReason.COMPLETED:
            return TurnStatus.IDLE
        if self is TerminalReason.CANCELLED:
            return TurnStatus.STOPPED
        return TurnStatus.ERROR


class ProviderHealth(StrEnum):
    """What a turn showed about its provider. Each value completes the sentence "A turn ..."."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "was rejected"
    NOT_LAUNCHED = "could not launch"


@dataclass(frozen=True)
class Workspace:
    """A folder in which agents work: a checkout that is used in place, or a worktree that the runtime made."""

    id: str
    root: str
    checkout: str
    """The top folder of the workspace's repository. One turn at a time runs in a checkout."""
    source: str
    """The folder that was opened: the root itself, or the folder that a worktree was made from."""
    base: str | None = None
    """For a worktree: the commit that it was made from."""
    protected: tuple[str, ...] = ()
    """For a worktree: the patterns of the files that count as work although git ignores them."""

    @property
    def is_worktree(self) -> bool:
        return self.base is not None


@dataclass(frozen=True)
class Contract:
    """The conditions and limits under which an agent runs."""

    expected_head: str | None = None
    write_paths: tuple[str, ...] | None = None
    max_files: int | None = None
    toolchain_id: str | None = None
    max_wall_ms: int | None = None
    idle_timeout_ms: int | None = None

    @property
    def bounds(self) -> Bounds:
        return Bounds(self.write_paths, self.max_files)


@dataclass(frozen=True)
class TurnProgress:
    """The progress of a turn, as `agent_status` shows it. Paths are relative to the workspace."""

    scope: ScopeState = ScopeState.UNKNOWN
    changed: tuple[str, ...] = ()
    changed_count: int = 0
    session: str | None = None
    response: str = ""
    response_bytes: int = 0
    usage: Usage | None = None
    failure: FailureKind | None = None
    detail: str = ""
    last_activity: float | None = None
    last_mutation: float | None = None
    watch: str | None = None
    """How the workspace is watched: "events" or "scan". None if it is not watched."""
    cost: float | None = None


@dataclass(frozen=True)
class Candidate:
    """The worker's change over all turns. Paths are relative to the top of the repository."""

    scope: ScopeState = ScopeState.UNKNOWN
    workspace: str = ""
    head: str | None = None
    changed: dict[str, str] = field(default_factory=dict)
    """Each path that the worker changed, with its identity at the end of the turn."""
    foreign: dict[str, str] = field(default_factory=dict)
    """Each path that only verifiers changed, before that turn, with the identity that they left."""
    unexpected: tuple[str, ...] = ()
    unknown: dict[str, str] = field(default_factory=dict)
    """Each path that could not be observed, with the reason."""
    ignored: tuple[str, ...] = ()
    diff_hash: str | None = None
    not_in_patch: tuple[str, ...] = ()
    concluded_at: float = 0
    detail: str = ""


@dataclass(frozen=True)
class Agent:
    """An agent and its latest turn."""

    id: str
    workspace_id: str
    checkout: str
    profile: str
    contract: Contract
    turn: int
    status: TurnStatus
    created_at: float
    started_at: float
    """The start of the latest turn."""
    reason: TerminalReason | None = None
    """Why the latest turn ended. None while it runs."""
    ended_at: float | None = None
    progress: TurnProgress = TurnProgress()

    @property
    def active(self) -> bool:
        return self.reason is None

    @property
    def mark(self) -> str:
        """Return the mark that every process of the latest turn carries in its environment."""
        return f"{self.id}.{self.turn}"

    def with_turn_ended(self, reason: TerminalReason, ended_at: float, progress: TurnProgress) -> "Agent":
        return replace(self, status=reason.status, reason=reason, ended_at=ended_at, progress=progress)


@dataclass(frozen=True)
class ProviderIdentity:
    """The combination of program, profile and credentials for which provider health is recorded."""

    settings_digest: str
    files: tuple[str, ...]

    def current_key(self) -> str:
        """Return a digest that covers the files as they are now, because a turn may refresh its own login."""
        return hashlib.sha256(repr((self.settings_digest, *map(read_stamp, self.files))).encode()).hexdigest()


@dataclass(frozen=True)
class TurnSpec:
    """Everything that a supervisor needs to run a turn. It is never stored, because the environment may hold a key."""

    state_dir: str
    agent: Agent
    root: str
    request: TurnRequest
    environment: dict[str, str]
    protected: tuple[str, ...]
    use_events: bool
    identity: ProviderIdentity
    cancel_fd: int | None = None
    """A descriptor that the supervisor inherits. When it becomes readable, the turn is cancelled."""
