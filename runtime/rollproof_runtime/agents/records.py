"""What is known about workspaces and agents. Light to import: every supervisor does."""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum

from rollproof_runtime.providers.interface import Failure, TurnRequest, Usage
from rollproof_runtime.workspace.files import stamp_of
from rollproof_runtime.workspace.scope import Bounds, ScopeState

LISTED_PATHS = 200
"""How many paths of one list a result holds."""


class TurnStatus(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    IDLE = "idle"
    ERROR = "error"
    STOPPED = "stopped"


class Reason(StrEnum):
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    SCOPE_VIOLATION = "scope_violation"
    PROVIDER_ERROR = "provider_error"
    LAUNCH_FAILED = "launch_failed"
    SUPERVISOR_LOST = "supervisor_lost"

    @property
    def status(self) -> TurnStatus:
        return {Reason.COMPLETED: TurnStatus.IDLE, Reason.CANCELLED: TurnStatus.STOPPED}.get(self, TurnStatus.ERROR)


class ProviderHealth(StrEnum):
    """What a turn showed about its provider."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "was rejected"
    NOT_LAUNCHED = "could not launch"


@dataclass(frozen=True)
class Workspace:
    id: str
    root: str
    checkout: str
    """The top of its repository. One turn at a time runs in a checkout."""
    source: str
    """The folder that was opened: the root itself, or the one that a worktree was made from."""
    base: str | None = None
    protected: tuple[str, ...] = ()
    """For a worktree: the files that are work, though git ignores them."""


@dataclass(frozen=True)
class Contract:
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
    """What `agent_status` shows. Paths start at the workspace."""

    scope: ScopeState = ScopeState.UNKNOWN
    changed: tuple[str, ...] = ()
    changed_count: int = 0
    session: str | None = None
    response: str = ""
    response_bytes: int = 0
    usage: Usage | None = None
    failure: Failure | None = None
    detail: str = ""
    last_activity: float | None = None
    last_mutation: float | None = None
    watch: str | None = None
    cost: float | None = None


@dataclass(frozen=True)
class Candidate:
    """The change over all turns. Paths start at the top of the repository."""

    scope: ScopeState = ScopeState.UNKNOWN
    workspace: str = ""
    head: str | None = None
    changed: dict[str, str] = field(default_factory=dict)
    """Each path that the worker changed, with its identity at the end of the turn."""
    foreign: dict[str, str] = field(default_factory=dict)
    """Paths that verifiers changed before that turn, likewise."""
    unexpected: tuple[str, ...] = ()
    unknown: dict[str, str] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    diff_hash: str | None = None
    not_in_patch: tuple[str, ...] = ()
    concluded_at: float = 0
    detail: str = ""


@dataclass(frozen=True)
class Agent:
    id: str
    workspace_id: str
    checkout: str
    profile: str
    contract: Contract
    turn: int
    status: TurnStatus
    created_at: float
    started_at: float
    """Of the latest turn."""
    reason: Reason | None = None
    ended_at: float | None = None
    progress: TurnProgress = TurnProgress()

    @property
    def active(self) -> bool:
        return self.reason is None


@dataclass(frozen=True)
class ProviderIdentity:
    """A program, a profile and credentials, together."""

    settings_digest: str
    files: tuple[str, ...]

    def key(self) -> str:
        """As of now, since a turn may refresh its own login."""
        return hashlib.sha256(repr((self.settings_digest, *map(stamp_of, self.files))).encode()).hexdigest()


@dataclass(frozen=True)
class TurnSpec:
    """All that a supervisor is told. It is never stored: the environment may hold a key."""

    state_dir: str
    agent: Agent
    root: str
    request: TurnRequest
    environment: dict[str, str]
    protected: tuple[str, ...]
    watch: bool
    identity: ProviderIdentity
    cancel_fd: int | None = None
    """A descriptor that the supervisor inherits. When it becomes readable, the turn is cancelled."""
