"""A list of calls with expectations, for any MCP server."""

import re
from collections.abc import Sequence

from pydantic import JsonValue

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.playbook.model import Call
from rollproof_playbooks.rollout.outcome import Item
from rollproof_runtime.client import Exchange, Session


def run(session: Session, calls: Sequence[Call]) -> list[Item]:
    """Stops at the first that fails, since later calls may build on it."""
    advertised = {tool["name"] for tool in session.tools()}
    items = []
    for number, call in enumerate(calls, 1):
        fault = _fault(call, session.call(call.tool, call.arguments)) if call.tool in advertised else "No such tool."
        verdict, code = (Verdict.FAIL, "E2E_FAILED") if fault else (Verdict.PASS, "PASSED")
        items.append(Item(name=f"{number}. {call.tool}", verdict=verdict, code=code, summary=fault or "As expected."))
        if fault:
            break
    return items


def _fault(call: Call, reply: Exchange) -> str | None:
    if reply.is_error != call.expect_error:
        return f"Expected {'an error' if call.expect_error else 'a result'}, found: {reply.text[:300]}"
    if not _contains(reply.result, call.expect):
        return f"Expected {call.expect} in the structured result, found: {str(reply.result)[:300]}"
    if call.expect_text and not re.search(call.expect_text, reply.text):
        return f"Expected text that matches {call.expect_text}, found: {reply.text[:300]}"
    return None


def _contains(found: JsonValue, expected: JsonValue) -> bool:
    """An object may have more keys than are expected. Anything else must be equal, and true is not 1."""
    if isinstance(expected, dict):
        return isinstance(found, dict) and all(k in found and _contains(found[k], v) for k, v in expected.items())
    if isinstance(expected, list):
        return isinstance(found, list) and len(found) == len(expected) and all(map(_contains, found, expected))
    return found == expected and isinstance(found, bool) == isinstance(expected, bool)
