"""A flow: the calls that a host must make, in order, and what must hold after each call.

The calls may come from the SDK's client, a scripted model or a live model. In every case they are judged here, from
the traffic as it passes. What a model says about its own work is never used.
"""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.e2e.expectations import ExpectationError, judge_expectation
from rollproof_playbooks.e2e.saved_values import SavedValues
from rollproof_playbooks.mcp_schema.lint.rules import SERVER_NAME
from rollproof_playbooks.outcome import Item
from rollproof_runtime.client import Exchange
from rollproof_runtime.client.errors import InvalidAnswerError
from rollproof_runtime.client.session import Session

E2E_FAILED = "E2E_FAILED"

_WAIT_MS = 2000
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 2.0


class CallKind(StrEnum):
    TOOL = "tool"
    PROMPT = "prompt"
    RESOURCE = "resource"


@dataclass(frozen=True)
class RepeatCondition:
    """The condition on a result that ends the repeating of a call."""

    description: str
    is_met: Callable[[Mapping[str, object]], bool]


@dataclass(frozen=True)
class ExpectedCall:
    name: str
    tool: str
    """The tool's or the prompt's name, or the resource's URI."""
    arguments: dict[str, Any]
    claim: str
    """What is known to hold if the check passes."""
    check: Callable[[Exchange], object]
    """A function that raises ExpectationError if the reply is not as it must be."""
    repeat_until: RepeatCondition | None = None
    """For a status call, which is repeated until the condition is met or the timeout has passed."""
    exact: bool = False
    """Whether a call with extra arguments counts as a different call."""
    kind: CallKind = CallKind.TOOL
    save: Mapping[str, str] = field(default_factory=dict)
    save_text: Mapping[str, str] = field(default_factory=dict)
    retry: float | None = None
    """For how long the call is made again while its check fails."""


@dataclass(frozen=True)
class NextCall:
    """The call that a host should make next, with the saved values filled in."""

    kind: CallKind
    tool: str
    arguments: dict[str, Any]
    pause: float
    """How long to wait first, before a retry."""


class Flow:
    """The progress of one host through a list of expected calls."""

    def __init__(
        self, calls: Sequence[ExpectedCall], saved: SavedValues, timeout: float, required_fields: Sequence[str] = ()
    ) -> None:
        self.calls = calls
        self.calls_matched = 0
        """How many of the host's calls were the one that was due."""
        self._saved = saved
        self._timeout = timeout
        self._required_fields = required_fields
        self._items: list[Item] = []
        self._repeats = 0
        self._first_made_at: float | None = None
        """When the pending call was first made."""

    @property
    def longest_duration(self) -> float:
        return self._timeout * (len(self.calls) + 1) + sum(call.retry or 0 for call in self.calls)

    def required_paths(self) -> tuple[str, ...]:
        """Return the tools and fields that a server must advertise for this flow."""
        tools = (call.tool for call in self.calls if call.kind is CallKind.TOOL)
        return (*dict.fromkeys(tools), *self._required_fields)

    def next_call(self) -> NextCall | None:
        """Return the call to make next, or None if every call has been made or a call has failed."""
        call = self._pending_call()
        if call is None:
            return None
        arguments = self._saved.fill(call.arguments)
        if call.repeat_until:
            # The wait varies, because a host may stop a model that makes an identical call several times.
            arguments["waitMs"] = _WAIT_MS + self._repeats
        pause = min(_FIRST_PAUSE_SECONDS * self._repeats, _LONGEST_PAUSE_SECONDS) if call.retry else 0
        target = self._saved.fill_text(call.tool) if call.kind is CallKind.RESOURCE else call.tool
        return NextCall(call.kind, target, arguments, pause)

    def observe(self, exchange: Exchange) -> None:
        """Judge a host's call if it is the pending one. Others are ignored, since a live model may look around."""
        call = self._pending_call()
        if call and call.kind is CallKind.TOOL and self._matches(call, exchange):
            self.calls_matched += 1
            self._judge(call, exchange, call.claim)

    def call_with_sdk(self, session: Session, *, with_tools: bool) -> None:
        """Make the calls that are due through the SDK's client. Without `with_tools`, stop at a tool."""
        while (due := self.next_call()) and (with_tools or due.kind is not CallKind.TOOL):
            call = self.calls[len(self._items)]
            time.sleep(due.pause)
            try:
                if due.kind is CallKind.TOOL:
                    exchange = session.call(due.tool, due.arguments)
                elif due.kind is CallKind.PROMPT:
                    exchange = session.get_prompt(due.tool, due.arguments)
                else:
                    exchange = session.read_resource(due.tool)
            except InvalidAnswerError as error:
                self.fail(error)
                return
            remark = "" if with_tools else " It went through the SDK's client, on a connection of its own."
            self._judge(call, exchange, call.claim, remark)

    def fail(self, error: InvalidAnswerError) -> None:
        """Fail the pending call, because the server crashed or broke the protocol."""
        call = self._pending_call()
        name = call.name if call else "afterwards"
        self._items.append(Item(name=name, verdict=Verdict.FAIL, code=error.code, summary=error.message))

    def items(self, reason: str = "") -> list[Item]:
        """Return an item for each judged call. A call that the host never made says nothing about the server."""
        if call := self._pending_call():
            summary = f"The host did not make this call, and only recorded traffic counts. {reason}".strip()
            return [*self._items, Item(name=call.name, verdict=Verdict.UNKNOWN, code="CALL_NOT_MADE", summary=summary)]
        return self._items

    def prompt(self) -> str:
        """Return the prompt that tells a model to make the flow's tool calls."""
        lines = [
            f"Test the MCP server `{SERVER_NAME}`: make these tool calls, one at a time, in order, with these exact "
            "arguments. Some are meant to be refused. Do nothing else."
        ]
        for number, call in enumerate((call for call in self.calls if call.kind is CallKind.TOOL), 1):
            line = f"{number}. {call.tool} {json.dumps(self._saved.fill(call.arguments))}"
            if call.repeat_until:
                line += f' with "waitMs": {_WAIT_MS}, repeated until {call.repeat_until.description}'
            if call.retry:
                line += f", repeated for up to {call.retry:g} s while the work that it reports on is unfinished"
            line += "".join(f". From here on, ${{{name}}} is the result's {path}" for name, path in call.save.items())
            for name, pattern in call.save_text.items():
                line += f". From here on, ${{{name}}} is what the pattern {pattern} finds in the result"
            lines.append(line)
        return "\n".join(lines)

    def _judge(self, call: ExpectedCall, exchange: Exchange, claim: str, remark: str = "") -> None:
        self._first_made_at = self._first_made_at or time.monotonic()
        has_time = time.monotonic() - self._first_made_at < (call.retry or self._timeout)
        if call.repeat_until and has_time and not exchange.is_error and not call.repeat_until.is_met(exchange.result):
            self._repeats += 1
            return
        item = judge_expectation(call.name, E2E_FAILED, claim, partial(self._check, call, exchange))
        if call.retry and has_time and item.verdict is not Verdict.PASS:
            self._repeats += 1
            return
        if call.retry and self._repeats:
            remark += f" It was made {self._repeats + 1} times."
        self._items.append(item.model_copy(update={"summary": item.summary + remark}))
        self._first_made_at = None
        self._repeats = 0

    def _check(self, call: ExpectedCall, exchange: Exchange) -> None:
        try:
            call.check(exchange)
        except ExpectationError:
            with suppress(ExpectationError):  # The message quotes the reply, so its secrets have to be known.
                self._save(call, exchange)
            raise
        self._save(call, exchange)

    def _save(self, call: ExpectedCall, exchange: Exchange) -> None:
        for name, path in call.save.items():
            self._saved.save_field(name, path, exchange)
        for name, pattern in call.save_text.items():
            self._saved.save_text(name, pattern, exchange)

    def _matches(self, call: ExpectedCall, exchange: Exchange) -> bool:
        actual = _normalize_arguments(exchange.arguments)
        expected = _normalize_arguments(self._saved.fill(call.arguments))
        if exchange.tool != call.tool or not contains(actual, expected):
            return False
        return not call.exact or contains(expected, actual)

    def _pending_call(self) -> ExpectedCall | None:
        has_failed = any(item.verdict is not Verdict.PASS for item in self._items)
        if has_failed or len(self._items) == len(self.calls):
            return None
        return self.calls[len(self._items)]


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
