"""A flow: the calls that a host must make, in order, and what must hold after each call.

The calls may come from the SDK's client, a scripted model or a live model. In every case they are judged here, from
the traffic as it passes. What a model says about its own work is never used.
"""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.e2e.expectations import judge_expectation
from rollproof_playbooks.outcome import Item
from rollproof_runtime.client import Exchange, Session

E2E_FAILED = "E2E_FAILED"
SERVER_NAME = "runtime"
"""The name under which a real host knows the server."""

# Placeholders for arguments whose values come from earlier results. A live model reads them in its prompt.
WORKSPACE_ID = "<the workspaceId from open_workspace>"
AGENT_ID = "<the agentId from the latest agent_start>"

_WAIT_MS = 2000


@dataclass(frozen=True)
class RepeatCondition:
    """The condition on a result that ends the repeating of a call."""

    description: str
    is_met: Callable[[Mapping[str, object]], bool]


@dataclass(frozen=True)
class ExpectedCall:
    name: str
    tool: str
    arguments: dict[str, Any]
    claim: str
    """What is known to hold if the check passes."""
    check: Callable[[Exchange], object]
    """A function that raises ExpectationError if the reply is not as it must be."""
    repeat_until: RepeatCondition | None = None
    """For a status call, which is repeated until the condition is met or the timeout has passed."""
    exact: bool = False
    """Whether a call with extra arguments counts as a different call."""


@dataclass(frozen=True)
class NextCall:
    """The call that a host should make next, with its placeholders filled in."""

    tool: str
    arguments: dict[str, Any]


class Flow:
    """The progress of one host through a list of expected calls."""

    def __init__(self, calls: Sequence[ExpectedCall], timeout: float, required_fields: Sequence[str] = ()) -> None:
        self.calls = calls
        self.calls_seen = 0
        self._timeout = timeout
        self._required_fields = required_fields
        self._items: list[Item] = []
        self._placeholder_values: dict[str, object] = {}
        self._repeats = 0
        self._first_made_at: float | None = None
        """When the pending call was first made."""

    def required_paths(self) -> tuple[str, ...]:
        """Return the tools and fields that a server must advertise for this flow."""
        return (*dict.fromkeys(call.tool for call in self.calls), *self._required_fields)

    def next_call(self) -> NextCall | None:
        """Return the call to make next, or None if every call has been made or a call has failed."""
        call = self._pending_call()
        if call is None:
            return None
        arguments = self._fill_placeholders(call.arguments)
        if call.repeat_until:
            # The wait varies, because OpenCode stops a model that makes an identical call three times.
            arguments["waitMs"] = _WAIT_MS + self._repeats
        return NextCall(call.tool, arguments)

    def observe(self, exchange: Exchange) -> None:
        """Judge an exchange if it is the pending call. Other calls are ignored, since a live model may look around."""
        self.calls_seen += 1
        call = self._pending_call()
        if call is None or not self._matches(call, exchange):
            return
        self._first_made_at = self._first_made_at or time.monotonic()
        has_time = time.monotonic() - self._first_made_at < self._timeout
        if call.repeat_until and has_time and not exchange.is_error and not call.repeat_until.is_met(exchange.result):
            self._repeats += 1
            return
        if exchange.tool == "open_workspace":
            self._placeholder_values[WORKSPACE_ID] = exchange.result.get("workspaceId")
        elif exchange.tool == "agent_start":
            self._placeholder_values[AGENT_ID] = exchange.result.get("agentId")
        self._items.append(judge_expectation(call.name, E2E_FAILED, call.claim, partial(call.check, exchange)))
        self._first_made_at = None

    def items(self) -> list[Item]:
        """Return an item for each judged call, and a failure for the pending call if there is one."""
        if call := self._pending_call():
            summary = f"The host did not make this {call.tool} call. Only recorded traffic counts, not a model's claim."
            return [*self._items, Item(name=call.name, verdict=Verdict.FAIL, code="CALL_NOT_MADE", summary=summary)]
        return self._items

    def prompt(self) -> str:
        """Return the prompt that tells a model to make the flow's calls."""
        lines = [
            f"Test the MCP server `{SERVER_NAME}`: make these tool calls, one at a time, in order, with these exact "
            "arguments. Some are meant to be refused. Do nothing else."
        ]
        for number, call in enumerate(self.calls, 1):
            line = f"{number}. {call.tool} {json.dumps(call.arguments)}"
            if call.repeat_until:
                line += f' with "waitMs": {_WAIT_MS}, repeated until {call.repeat_until.description}'
            lines.append(line)
        return "\n".join(lines)

    def _matches(self, call: ExpectedCall, exchange: Exchange) -> bool:
        actual = _normalize_arguments(exchange.arguments)
        expected = _normalize_arguments(self._fill_placeholders(call.arguments))
        if exchange.tool != call.tool or not contains(actual, expected):
            return False
        return not call.exact or contains(expected, actual)

    def _pending_call(self) -> ExpectedCall | None:
        has_failed = any(item.verdict is not Verdict.PASS for item in self._items)
        if has_failed or len(self._items) == len(self.calls):
            return None
        return self.calls[len(self._items)]

    def _fill_placeholders(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            name: self._placeholder_values.get(value, value) if isinstance(value, str) else value
            for name, value in arguments.items()
        }


def run_with_sdk(flow: Flow, session: Session) -> None:
    """Make the flow's calls with the SDK's client as the host."""
    while call := flow.next_call():
        flow.observe(session.call(call.tool, call.arguments))


def contains(actual: object, expected: object) -> bool:
    """Return whether a JSON value matches the expected value.

    An object may have more keys than expected. Anything else must be equal, and true does not equal 1.
    """
    if isinstance(expected, dict):
        if not isinstance(actual, dict):
            return False
        return all(key in actual and contains(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return isinstance(actual, list) and len(actual) == len(expected) and all(map(contains, actual, expected))
    return actual == expected and isinstance(actual, bool) == isinstance(expected, bool)


def _normalize_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Remove harmless differences: a model may add a null, or leave out an empty list or a final newline."""
    return {
        name: value.strip() if isinstance(value, str) else value
        for name, value in arguments.items()
        if value not in ([], None)
    }
