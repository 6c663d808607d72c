"""What the supervisor needs of a provider."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

RESPONSE_LIMIT = 16_000


class Failure(StrEnum):
    AUTH = "auth"
    RATE_LIMIT = "rate_limit"
    MODEL = "model"
    """The model's API failed or refused, and the program does not say how in a field."""
    PROGRAM = "program"

    @classmethod
    def from_http_status(cls, status: object) -> "Failure":
        return cls.AUTH if status in (401, 403) else cls.RATE_LIMIT if status == 429 else cls.MODEL


@dataclass(frozen=True)
class Usage:
    """Over all of an agent's turns. Input includes what came from a cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    complete: bool = True
    """False while a turn runs, and after one whose spend went unreported."""

    def plus(self, input_tokens: int, output_tokens: int, cached: int) -> "Usage":
        return Usage(
            self.input_tokens + input_tokens,
            self.output_tokens + output_tokens,
            self.cached_input_tokens + cached,
            self.complete,
        )


@dataclass(frozen=True)
class TurnRequest:
    provider: str
    command: tuple[str, ...]
    brief: str
    """The profile's body."""
    task: str
    model: str | None = None
    effort: str | None = None
    write_paths: tuple[str, ...] | None = None
    session: str | None = None
    """The provider's session, and what it has used, as the turn before left them."""
    usage: Usage | None = None
    transcripts: str | None = None
    """The folder in which the program logs its sessions."""

    @property
    def briefed_task(self) -> str:
        return f"{self.brief}\n\n{self.task}" if self.brief else self.task

    @property
    def prompt(self) -> str:
        """A session that goes on has had its brief."""
        return self.task if self.session else self.briefed_task


@dataclass(frozen=True)
class Invocation:
    argv: tuple[str, ...]
    stdin: str
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TurnReport:
    """What the program has said so far. None of it decides anything about the workspace."""

    session: str | None = None
    response: str = ""
    response_bytes: int = 0
    usage: Usage | None = None
    failure: Failure | None = None
    detail: str = ""
    reached_model: bool = True
    """False for a turn that a program answered by itself, such as one of its own slash commands."""
    cost: float | None = None
    """In US dollars over all turns, where the program works that out."""


class Provider(Protocol):
    """One turn of one program."""

    fatal: bool
    """It has failed for good, and would only go on retrying."""

    def invocation(self) -> Invocation: ...

    def stdout(self, data: bytes) -> None: ...

    def stderr(self, data: bytes) -> None: ...

    def catch_up(self) -> None:
        """Read what the program has logged beside its output."""
        ...

    def report(self, exit_code: int | None) -> TurnReport:
        """`exit_code` is None unless the program ended by itself."""
        ...


def describe_exit(code: int, stderr: str) -> str:
    how = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
    return f"The worker {how}. {stderr}".strip()
