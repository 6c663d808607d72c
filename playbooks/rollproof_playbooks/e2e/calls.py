"""The flow that a playbook's own list of calls describes. It works with any MCP server."""

import json
import re
from collections.abc import Sequence
from functools import partial

from rollproof_evidence.text import truncate
from rollproof_playbooks.e2e.expectations import expect
from rollproof_playbooks.e2e.flow import CallKind, ExpectedCall, contains
from rollproof_playbooks.e2e.saved_values import SavedValues, describe_reply, list_documents
from rollproof_playbooks.playbook.flows import E2eCall
from rollproof_runtime.client import Exchange

_NOT_A_REFUSAL = {-32603: "an internal error", -32601: "an unknown method"}
_CRASH = re.compile(
    r"Traceback \(most recent call last\)"
    r"|' is not defined|is not (a function|iterable)\b|Cannot (read|set|destructure) propert|object has no attribute"
    r"|panicked at|panic: |NullPointerException|-32603\b|(?i:\binternal (server )?error\b)|^Error executing tool \S+$"
)
"""What server frameworks put in an error result when a tool throws by accident."""
_LIKELY_CRASH = re.compile(r"is not defined|\b(Type|Reference|Name|Key|Index|Attribute|ZeroDivision)Error\b")
"""A tool may also throw these on purpose, which a flow says with `expectText`."""


def expected_calls(calls: Sequence[E2eCall], saved: SavedValues) -> list[ExpectedCall]:
    expected = []
    for number, call in enumerate(calls, 1):
        kind = next(kind for kind in CallKind if getattr(call, kind))
        target = getattr(call, kind)
        expected.append(
            ExpectedCall(
                name=f"{number}. {target}" if kind is CallKind.TOOL else f"{number}. {kind}:{target}",
                tool=target,
                arguments=call.arguments,
                claim="The reply is as expected.",
                check=partial(_check_reply, call, saved),
                exact=True,
                kind=kind,
                save=call.save,
                save_text=call.save_text,
                retry=call.retry,
            )
        )
    return expected


def _check_reply(call: E2eCall, saved: SavedValues, reply: Exchange) -> None:
    came_back = describe_reply(reply)
    expect(
        reply.is_error == call.expect_error, f"Expected {'an error' if call.expect_error else 'a result'}. {came_back}"
    )
    if call.expect_error:
        cause = _NOT_A_REFUSAL.get(reply.rpc_code or 0)
        if cause is None and (_CRASH.search(reply.text) or (_LIKELY_CRASH.search(reply.text) and not call.expect_text)):
            cause = "a crash"
        expect(cause is None, f"Expected the server to refuse the call, but this is {cause}. {came_back}")
    if wanted := saved.fill(call.expect):
        # The first document that has the keys decides, so text cannot overrule the structured content.
        documents = (
            found for found in list_documents(reply) if isinstance(found, dict) and wanted.keys() <= found.keys()
        )
        expect(
            contains(next(documents, None), wanted), f"Expected {json.dumps(wanted, ensure_ascii=False)}. {came_back}"
        )
    if call.expect_text:
        pattern = saved.fill_text(call.expect_text, re.escape)
        message = f"Expected text that matches {call.expect_text}. It came back with: {truncate(reply.text, 600)}"
        expect(re.search(pattern, reply.text), message)
