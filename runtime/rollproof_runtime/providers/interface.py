"""What the supervisor needs of a provider."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

RESPONSE_LIMIT = 16_000


class Failure(StrEnum):
    AUTH = "auth"
    OTHER = "other"


@dataclass(frozen=True)
class Request:
    command: tuple[str, ...]
    prompt: str
    model: str | None
    effort: str | None
    session: str | None
    """The provider's session from the turn before."""


@dataclass(frozen=True)
class Invocation:
    argv: tuple[str, ...]
    stdin: bytes
    variables: dict[str, str]


@dataclass(frozen=True)
class Report:
    """What the program has said so far. None of it decides anything about the workspace."""

    session: str | None = None
    response: str = ""
    response_bytes: int = 0
    failure: Failure | None = None
    detail: str = ""


class Provider(Protocol):
    """One turn of one program."""

    def __init__(self, request: Request) -> None: ...

    def invocation(self) -> Invocation: ...

    def stdout(self, data: bytes) -> None: ...

    def stderr(self, data: bytes) -> None: ...

    def report(self, exit_code: int | None) -> Report:
        """`exit_code` is None unless the program ended by itself."""
        ...
