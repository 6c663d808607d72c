"""The flow that a playbook's own list of calls describes. It works with any MCP server."""

import re
from collections.abc import Sequence
from functools import partial

from rollproof_playbooks.e2e.expectations import expect
from rollproof_playbooks.e2e.flow import ExpectedCall, contains
from rollproof_playbooks.playbook.servers import E2eCall
from rollproof_runtime.client import Exchange


def expected_calls(calls: Sequence[E2eCall]) -> list[ExpectedCall]:
    return [
        ExpectedCall(
            name=f"{number}. {call.tool}",
            tool=call.tool,
            arguments=call.arguments,
            claim="The reply is as expected.",
            check=partial(_check_reply, call),
            exact=True,
        )
        for number, call in enumerate(calls, 1)
    ]


def _check_reply(call: E2eCall, reply: Exchange) -> None:
    text = reply.text[:300]
    expect(reply.is_error == call.expect_error, f"Expected {'an error' if call.expect_error else 'a result'}: {text}")
    expect(contains(reply.result, call.expect), f"Expected {call.expect} in the result: {str(reply.result)[:300]}")
    expect(re.search(call.expect_text or "", reply.text), f"Expected text that matches {call.expect_text}: {text}")
