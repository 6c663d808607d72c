"""The `Provider` protocol that the supervisor uses, and the data that passes through it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

MAX_RESPONSE_BYTES = 16_000
"""How many bytes of the end of a response are kept."""
MAX_DETAIL_LENGTH = 2000
"""How much of an error message or of stderr is kept."""


class FailureKind(StrEnum):
    """The kind of failure that ended a turn."""

    AUTH = "auth"
    RATE_LIMIT = "rate_limit"
    MODEL = "model"
    """The model's API failed or refused, and the program gives no structured reason."""
    PROGRAM = "program"

    @classmethod
    def from_http_status(cls, status: object) -> "FailureKind":
        if status in (401, 403):
            return cls.AUTH
        if status == 429:
            return cls.RATE_LIMIT
        return cls.MODEL


class TokenCounts(NamedTuple):
    """The tokens of one or more calls to a model. `input` includes the `cached` tokens."""

    input: int
    output: int
    cached: int


@dataclass(frozen=True)
class Usage:
    """The tokens used in all of an agent's turns. The input count includes cached tokens."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    complete: bool = True
    """False while a turn runs, and after any turn whose usage was not reported."""

    def plus(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> "Usage":
        return Usage(
            self.input_tokens + input_tokens,
            self.output_tokens + output_tokens,
            self.cached_input_tokens + cached_tokens,
            self.complete,
        )


@dataclass(frozen=True)
class TurnRequest:
    """Everything that an adapter needs to run one turn."""

    provider: str
    command: tuple[str, ...]
    brief: str
    """The profile's body."""
    task: str
    model: str | None = None
    effort: str | None = None
    write_paths: tuple[str, ...] | None = None
    session: str | None = None
    """The provider's session from the previous turn."""
    usage: Usage | None = None
    """The usage at the end of the previous turn."""
    transcripts: str | None = None
    """The folder in which the program logs its sessions."""

    @property
    def task_with_brief(self) -> str:
        return f"{self.brief}\n\n{self.task}" if self.brief else self.task

    @property
    def prompt(self) -> str:
        """The text to send. A continued session has already had the brief."""
        return self.task if self.session else self.task_with_brief


@dataclass(frozen=True)
class Invocation:
    """How to start the worker's process."""

    argv: tuple[str, ...]
    stdin: str
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TurnReport:
    """What the program has reported so far. No verdict about the workspace depends on it."""

    session: str | None = None
    response: str = ""
    response_bytes: int = 0
    usage: Usage | None = None
    failure: FailureKind | None = None
    detail: str = ""
    reached_model: bool = True
    """False for a turn that a program answered by itself, such as one of its own slash commands."""
    cost: float | None = None
    """The cost of all turns in US dollars, if the program calculates it."""


class Provider(Protocol):
    """An adapter that runs one turn of one program."""

    fatal: bool
    """Whether the program has failed permanently and would only keep retrying, so it should be killed."""

    def build_invocation(self) -> Invocation:
        """Return the command that starts the turn."""
        ...

    def feed_stdout(self, data: bytes) -> None:
        """Handle a chunk of the program's stdout. The chunk may end in the middle of a line."""
        ...

    def feed_stderr(self, data: bytes) -> None:
        """Handle a chunk of the program's stderr."""
        ...

    def read_transcripts(self) -> None:
        """Read what the program has added to its transcripts since the last call."""
        ...

    def report(self, exit_code: int | None) -> TurnReport:
        """Return the report so far. `exit_code` is None unless the program exited by itself."""
        ...


def describe_exit(code: int, stderr: str) -> str:
    ending = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
    return f"The worker {ending}. {stderr}".strip()
