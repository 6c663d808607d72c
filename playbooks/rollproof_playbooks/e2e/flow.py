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
from rollproof_playbooks.e2e.scratch_workspace import Result, judge_expectation
from rollproof_playbooks.outcome import Item
from rollproof_runtime.client import Exchange, Session

WORKSPACE, AGENT = "<the workspaceId from open_workspace>", "<the agentId from the latest agent_start>"
_SOURCES = {WORKSPACE: ("open_workspace", "workspaceId"), AGENT: ("agent_start", "agentId")}
_WAIT_MS = 2000


@dataclass(frozen=True)
class RepeatCondition:
    text: str
    holds: Callable[[Result], object]


@dataclass(frozen=True)
class ExpectedCall:
    name: str
    tool: str
    arguments: dict[str, Any]
    claim: str
    check: Callable[[Exchange], object]
    """Raises UnmetError."""
    until: RepeatCondition | None = None
    """For a status call, which is repeated."""
    exact: bool = False
    """Whether a call with more arguments is another call."""


class Flow:
    def __init__(self, calls: Sequence[ExpectedCall], timeout: float) -> None:
        self.calls = calls
        self.calls_seen = 0
        self._timeout = timeout
        self._items: list[Item] = []
        self._ids: dict[str, object] = {}
        self._repeats = 0
        self._since: float | None = None

    def due(self) -> tuple[str, dict[str, Any]] | None:
        """The next call. None when all are made, or one has failed."""
        if (call := self._next()) is None:
            return None
        # OpenCode stops a model that makes the very same call three times.
        return call.tool, self._filled(call) | ({"waitMs": _WAIT_MS + self._repeats} if call.until else {})

    def observe(self, exchange: Exchange) -> None:
        """A call that is not the one due is no fault: a live model may look around."""
        self.calls_seen += 1
        call = self._next()
        if call is None or not self._is_made_by(call, exchange):
            return
        self._since = self._since or time.monotonic()
        patient = time.monotonic() - self._since < self._timeout
        if call.until and patient and not exchange.is_error and not call.until.holds(exchange.result):
            self._repeats += 1
            return
        self._ids |= {p: exchange.result.get(key) for p, (tool, key) in _SOURCES.items() if tool == exchange.tool}
        self._items.append(judge_expectation(call.name, "E2E_FAILED", call.claim, partial(call.check, exchange)))
        self._since = None

    def items(self) -> list[Item]:
        if call := self._next():
            summary = f"The traffic has no such {call.tool} call, whatever the model says."
            return [*self._items, Item(name=call.name, verdict=Verdict.FAIL, code="CALL_NOT_MADE", summary=summary)]
        return self._items

    def prompt(self) -> str:
        calls = (
            f"{number}. {call.tool} {json.dumps(call.arguments)}"
            + (f' with "waitMs": {_WAIT_MS}, repeated until {call.until.text}' if call.until else "")
            for number, call in enumerate(self.calls, 1)
        )
        opening = "Test the MCP server `runtime`: make these tool calls, one at a time, in order, with these exact "
        return "\n".join([opening + "arguments. Some are meant to be refused. Do nothing else.", *calls])

    def _is_made_by(self, call: ExpectedCall, exchange: Exchange) -> bool:
        given, wanted = _trimmed(exchange.arguments), _trimmed(self._filled(call))
        return exchange.tool == call.tool and contains(given, wanted) and (not call.exact or contains(wanted, given))

    def _next(self) -> ExpectedCall | None:
        failed = any(item.verdict is not Verdict.PASS for item in self._items)
        return None if failed or len(self._items) == len(self.calls) else self.calls[len(self._items)]

    def _filled(self, call: ExpectedCall) -> dict[str, Any]:
        return {key: self._ids.get(v, v) if isinstance(v, str) else v for key, v in call.arguments.items()}


def run_with_sdk(flow: Flow, session: Session) -> None:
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
