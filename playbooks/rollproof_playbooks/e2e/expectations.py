"""Expectations of a server, and a typed reader for its results.

Only an `ExpectationError` is the server's failure. Any other exception is a bug in Rollproof, and propagates.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rollproof_evidence.text import truncate
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.outcome import Item
from rollproof_runtime.client import Exchange


class ExpectationError(Exception):
    """The server did not do what it must."""


def expect(condition: object, failure_message: str) -> None:
    if not condition:
        raise ExpectationError(failure_message)


def judge_expectation(name: str, failure_code: str, claim: str, check: Callable[[], object]) -> Item:
    """Run a check, and return its item. `claim` is the summary if the check passes."""
    try:
        check()
    except ExpectationError as error:
        return Item(name=name, verdict=Verdict.FAIL, code=failure_code, summary=str(error))
    return Item(name=name, verdict=Verdict.PASS, code="PASSED", summary=claim)


@dataclass(frozen=True)
class ToolResult:
    """A tool's structured result, or an object inside it.

    Each `get_` method raises an ExpectationError that names the field if the field is missing or has the wrong type.
    """

    tool: str
    fields: Mapping[str, Any]
    prefix: str = ""
    """The path from the top of the result to this object, such as "candidate."."""

    def get_value(self, name: str) -> object:
        """Return a field that may have any type."""
        if name not in self.fields:
            raise ExpectationError(f"The result of {self.tool} lacks a field: {self.prefix}{name}.")
        return self.fields[name]

    def get_string(self, name: str) -> str:
        value = self.get_value(name)
        if not isinstance(value, str):
            raise self._wrong_type_error(name, "a string")
        return value

    def get_nullable_string(self, name: str) -> str | None:
        return None if self.get_value(name) is None else self.get_string(name)

    def get_nullable_bool(self, name: str) -> bool | None:
        value = self.get_value(name)
        if value is not None and not isinstance(value, bool):
            raise self._wrong_type_error(name, "a boolean")
        return value

    def get_strings(self, name: str) -> list[str]:
        value = self.get_value(name)
        if not isinstance(value, list) or not all(isinstance(entry, str) for entry in value):
            raise self._wrong_type_error(name, "a list of strings")
        return value

    def get_object(self, name: str) -> "ToolResult":
        value = self.get_value(name)
        if not isinstance(value, dict):
            raise self._wrong_type_error(name, "an object")
        return ToolResult(self.tool, value, f"{self.prefix}{name}.")

    def get_objects(self, name: str) -> list["ToolResult"]:
        value = self.get_value(name)
        if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
            raise self._wrong_type_error(name, "a list of objects")
        return [ToolResult(self.tool, entry, f"{self.prefix}{name}[{index}].") for index, entry in enumerate(value)]

    def _wrong_type_error(self, name: str, expected: str) -> ExpectationError:
        actual = truncate(json.dumps(self.fields[name]), 100)
        return ExpectationError(f"In the result of {self.tool}, {self.prefix}{name} is not {expected}: {actual}")


def expect_result(reply: Exchange) -> ToolResult:
    """Return the result of a call that must not have been refused."""
    expect(not reply.is_error, f"{reply.tool} was refused: {reply.text[:300]}")
    return ToolResult(reply.tool, reply.result)
