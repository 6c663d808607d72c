"""A flow: the calls that a host is to make, in order, and what must hold after each.

Whoever makes the calls, the SDK's client, a scripted model or a live one, they are judged
here from the traffic as it passes. What a model says it did never enters.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.e2e.scratch_workspace import Result, judged
from rollproof_playbooks.outcome import Item
from rollproof_runtime.client import Exchange, Session

WORKSPACE, AGENT = "<the workspaceId from open_workspace>", "<the agentId from the latest agent_start>"
_SOURCES = {WORKSPACE: ("open_workspace", "workspaceId"), AGENT: ("agent_start", "agentId")}
_WAIT_MS = 2000


@dataclass(frozen=True)
class Until:
    text: str
    holds: Callable[[Result], object]


@dataclass(frozen=True)
class Move:
    name: str
    tool: str
    arguments: dict[str, Any]
    claim: str
    check: Callable[[Exchange], object]
    """Raises UnmetError."""
    until: Until | None = None
    """For a status call, which is repeated."""
    exact: bool = False
    """Whether a call with more arguments is another call."""


class Flow:
    def __init__(self, moves: Sequence[Move], patience: float) -> None:
        self.moves = moves
        self.calls_seen = 0
        self._patience = patience
        self._items: list[Item] = []
        self._ids: dict[str, object] = {}
        self._repeats = 0
        self._since: float | None = None

    def due(self) -> tuple[str, dict[str, Any]] | None:
        """The next call. None when all are made, or one has failed."""
        if (move := self._next()) is None:
            return None
        # OpenCode stops a model that makes the very same call three times.
        return move.tool, self._filled(move) | ({"waitMs": _WAIT_MS + self._repeats} if move.until else {})

    def observe(self, exchange: Exchange) -> None:
        """A call that is not the one due is no fault: a live model may look around."""
        self.calls_seen += 1
        move = self._next()
        if move is None or not self._is_made_by(move, exchange):
            return
        self._since = self._since or time.monotonic()
        patient = time.monotonic() - self._since < self._patience
        if move.until and patient and not exchange.is_error and not move.until.holds(exchange.result):
            self._repeats += 1
            return
        self._ids |= {p: exchange.result.get(key) for p, (tool, key) in _SOURCES.items() if tool == exchange.tool}
        self._items.append(judged(move.name, "E2E_FAILED", move.claim, partial(move.check, exchange)))
        self._since = None

    def items(self) -> list[Item]:
        if move := self._next():
            summary = f"The traffic has no such {move.tool} call, whatever the model says."
            return [*self._items, Item(name=move.name, verdict=Verdict.FAIL, code="CALL_NOT_MADE", summary=summary)]
        return self._items

    def prompt(self) -> str:
        calls = (
            f"{number}. {move.tool} {json.dumps(move.arguments)}"
            + (f' with "waitMs": {_WAIT_MS}, repeated until {move.until.text}' if move.until else "")
            for number, move in enumerate(self.moves, 1)
        )
        opening = "Test the MCP server `runtime`: make these tool calls, one at a time, in order, with these exact "
        return "\n".join([opening + "arguments. Some are meant to be refused. Do nothing else.", *calls])

    def _is_made_by(self, move: Move, exchange: Exchange) -> bool:
        given, wanted = _trimmed(exchange.arguments), _trimmed(self._filled(move))
        return exchange.tool == move.tool and contains(given, wanted) and (not move.exact or contains(wanted, given))

    def _next(self) -> Move | None:
        failed = any(item.verdict is not Verdict.PASS for item in self._items)
        return None if failed or len(self._items) == len(self.moves) else self.moves[len(self._items)]

    def _filled(self, move: Move) -> dict[str, Any]:
        return {key: self._ids.get(v, v) if isinstance(v, str) else v for key, v in move.arguments.items()}


def by_the_sdk(flow: Flow, session: Session) -> None:
    while call := flow.due():
        flow.observe(session.call(*call))


def contains(found: object, expected: object) -> bool:
    """An object may have more keys than are expected. Anything else must be equal, and true is not 1."""
    if isinstance(expected, dict):
        return isinstance(found, dict) and all(k in found and contains(found[k], v) for k, v in expected.items())
    if isinstance(expected, list):
        return isinstance(found, list) and len(found) == len(expected) and all(map(contains, found, expected))
    return found == expected and isinstance(found, bool) == isinstance(expected, bool)


def _trimmed(arguments: dict[str, Any]) -> dict[str, Any]:
    """A model may add a null, or leave out an empty list or the newline at the end of a text."""
    return {
        key: value.strip() if isinstance(value, str) else value
        for key, value in arguments.items()
        if value not in ([], None)
    }
