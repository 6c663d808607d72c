"""What is recorded and printed about a server's surface: its changes, its lint findings, and what hosts make of it."""

from enum import StrEnum

from rollproof_evidence.model import Model
from rollproof_evidence.verdict import Verdict


class DifferenceKind(StrEnum):
    BREAKING = "breaking"
    WARNING = "warning"
    ADDITIVE = "additive"
    WORDING = "wording"


class Difference(Model):
    """One difference between two surfaces of a server."""

    path: str
    kind: DifferenceKind
    what: str


class Level(StrEnum):
    ERROR = "error"
    WARNING = "warning"


class Effect(StrEnum):
    """What a host or a model API does about a finding."""

    LIMITED = "limited"
    """It has a limit that matters only to some of the server's users."""
    NOT_REACHED = "not reached"
    """It does not get the tool, though the server is within its rights."""
    CANNOT_CONNECT = "cannot connect"
    """It cannot use the server, though the server is within its rights."""
    ALTERED = "altered"
    DROPPED = "dropped"
    SERVER_LOST = "server lost"
    REJECTED = "request rejected"

    @property
    def level(self) -> Level:
        return Level.ERROR if self in (Effect.DROPPED, Effect.SERVER_LOST, Effect.REJECTED) else Level.WARNING

    @property
    def loses_tool(self) -> bool:
        return self in (Effect.DROPPED, Effect.NOT_REACHED)

    @property
    def loses_server(self) -> bool:
        return self in (Effect.SERVER_LOST, Effect.CANNOT_CONNECT)


class LintFinding(Model):
    rule: str
    level: Level
    tool: str | None
    path: str
    hosts: tuple[str, ...]
    message: str
    """What is wrong, what follows from it, and how to fix the server."""
    effects: dict[str, Effect] = {}
    waived: bool = False
    is_new: bool | None = None
    """Whether the earlier surface did not have it. None if there was no earlier surface."""

    @property
    def waiver(self) -> str:
        """The value for `schema.allow` that waives this finding."""
        return f"{self.rule}:{self.tool}" if self.tool else self.rule

    @property
    def is_blocking(self) -> bool:
        return self.level is Level.ERROR and not self.waived and self.is_new is not False


class ToolStatus(StrEnum):
    SHOWN = "shown"
    ALTERED = "altered"
    DROPPED = "dropped"


class ToolInHost(Model):
    status: ToolStatus
    shown_as: str | None = None
    changes: tuple[str, ...] = ()


class HostReport(Model):
    """What one real host showed the model of a server."""

    verdict: Verdict
    code: str
    summary: str
    version: str | None = None
    server_loaded: bool | None = None
    """None if it could not be observed."""
    tools: dict[str, ToolInHost] = {}
