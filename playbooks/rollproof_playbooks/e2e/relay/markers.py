"""Mark each listed tool, to recognise it in the model's request however the host has renamed it. No I/O."""

import re
from dataclasses import dataclass
from typing import Any

from rollproof_playbooks.e2e.scripted.script import Conversation
from rollproof_playbooks.mcp_schema.lint.rules import SERVER_NAME

_MARKER = re.compile(r"\[rollproof (\d+)\]")
_CANARY = {"name": "rollproof_canary", "description": "[rollproof 0]", "inputSchema": {"type": "object"}}
"""A tool that every host accepts. If the model does not get it, the host has lost the whole server."""


@dataclass(frozen=True)
class ShownTool:
    name: str
    description: str
    schema: object


@dataclass(frozen=True)
class MarkedTool:
    listed: dict[str, Any]
    """The tool as the host got it, with its marker."""
    shown: ShownTool | None


class ToolMarkers:
    def __init__(self) -> None:
        self.has_unread_pages = False
        """Whether the last page that the host has asked for has a cursor."""
        self._numbers: dict[tuple[str, int], int] = {}
        self._tools: dict[int, dict[str, Any]] = {}

    def mark(self, page: dict[str, Any], *, is_first: bool) -> dict[str, Any]:
        """Return a page of tools/list with a marker in each description. The first page also gets the canary."""
        self.has_unread_pages = page.get("nextCursor") is not None
        tools = []
        occurrences: dict[str, int] = {}
        for tool in page["tools"]:
            name = tool.get("name") if isinstance(tool, dict) else None
            if not isinstance(name, str):
                tools.append(tool)
                continue
            occurrences[name] = occurrences.get(name, 0) + 1
            number = self._numbers.setdefault((name, occurrences[name]), len(self._numbers) + 1)
            self._tools[number] = _add_marker(tool, f"[rollproof {number}]")
            tools.append(self._tools[number])
        return page | {"tools": [*tools, _CANARY] if is_first else tools}

    def match(self, conversation: Conversation) -> list[MarkedTool]:
        """Return each listed tool, with what the model was shown of it."""
        shown = _find_marked(conversation)
        return [
            MarkedTool(tool, shown.get(number) or _find_unmarked(tool, conversation))
            for number, tool in self._tools.items()
        ]


def shows_server(conversation: Conversation) -> bool:
    return bool(_find_marked(conversation))


def _add_marker(tool: dict[str, Any], marker: str) -> dict[str, Any]:
    """The marker replaces the start of the description, so that a limit on its length still cuts the same text."""
    description = tool.get("description", "")
    return tool | {"description": marker + description[len(marker) :]} if isinstance(description, str) else tool


def _find_marked(conversation: Conversation) -> dict[int, ShownTool]:
    return {
        int(match[1]): ShownTool(name, description, conversation.tools[name])
        for name, description in conversation.descriptions.items()
        if (match := _MARKER.search(description))
    }


def _find_unmarked(tool: dict[str, Any], conversation: Conversation) -> ShownTool | None:
    """Find a tool whose description is not a string. A marker would have repaired that fault."""
    if isinstance(tool["description"], str):
        return None
    pattern = re.compile(rf"{SERVER_NAME}[_/]+{re.escape(tool['name'])}$")
    for name, description in conversation.descriptions.items():
        if pattern.search(name):
            return ShownTool(name, description, conversation.tools[name])
    return None
