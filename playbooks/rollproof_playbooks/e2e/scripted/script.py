"""What a script sees, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
"""What each answer is said to have cost."""


@dataclass(frozen=True)
class Conversation:
    """One request, whichever API it came through."""

    prompts: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    """Of every tool call so far."""
    tools: dict[str, Any] = field(default_factory=dict)
    """The input schema of each tool that the program shows the model."""
    model: str = ""


@dataclass(frozen=True)
class Say:
    text: str


@dataclass(frozen=True)
class Use:
    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Reject:
    status: int


Script = Callable[[Conversation], Say | Use | Reject]
