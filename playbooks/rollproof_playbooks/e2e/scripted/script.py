"""The requests that a script sees, and the answers that it can give."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# The usage that the model reports for each answer.
INPUT_TOKENS = 100
OUTPUT_TOKENS = 10


@dataclass(frozen=True)
class Conversation:
    """One request to the model, in the same form for every API."""

    prompts: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    """The results of all tool calls so far."""
    tools: dict[str, Any] = field(default_factory=dict)
    """The input schema of each tool that the program shows the model."""
    descriptions: dict[str, str] = field(default_factory=dict)
    model: str = ""

    def add_tool(self, name: str, definition: dict[str, Any], schema_key: str) -> None:
        self.tools[name] = definition.get(schema_key)
        self.descriptions[name] = str(definition.get("description") or "")


@dataclass(frozen=True)
class Say:
    """An answer in text, which ends the turn."""

    text: str


@dataclass(frozen=True)
class Use:
    """An answer that calls a tool."""

    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Reject:
    """An HTTP error in place of an answer."""

    status: int


Script = Callable[[Conversation], Say | Use | Reject]
