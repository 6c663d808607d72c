"""Flows that carry values, through the SDK's client and through each real host."""

import json

import pytest

from tests.support.configured_server import SESSION_TOKEN
from tests.support.programs import HOSTS, search_path
from tests.support.projects import rollproof
from tests.support.surfaces import TEXT, tool

LONG_NAME = f"echo.{'x' * 70}"
ECHO_FIELDS = {"id": {"type": "integer"}, "text": TEXT}
SERVER = {
    "tools": [tool("open", {"path": TEXT}), tool("echo", ECHO_FIELDS), tool(LONG_NAME, ECHO_FIELDS), tool("poll", {})],
    "prompts": [{"name": "greet"}],
    "resources": [],
}
CALLS = (
    {"tool": "open", "arguments": {"path": "${scratch}"}, "save": {"id": "workspace.ids[0]", "key": "sessionToken"}},
    {
        "tool": LONG_NAME,
        "arguments": {"id": "${id}", "text": "n${id} ${HOME}"},
        "expect": {"id": 7, "text": "n7 ${HOME}"},
    },
    {"tool": "echo", "arguments": {"text": "${key}"}, "saveText": {"word": '"(t.xt)"'}, "expectText": "${key}"},
    {"prompt": "greet", "arguments": {"name": "${word}"}, "expectText": "Hello, text"},
    {"tool": "poll", "expect": {"done": True}, "retry": "30s"},
    {"resource": "note://${id}", "expectText": "of note://7"},
)


def refusal(text):
    return {"results": {"echo": {"content": [{"type": "text", "text": text}], "isError": True}}}


@pytest.mark.parametrize("host", ["sdk", *HOSTS])
def test_values_are_carried_and_a_call_is_retried(configured, host):
    configured.configure(**SERVER)

    answer = configured.run("e2e", "--flow", configured.flow(*CALLS), "--host", host, PATH=search_path())

    assert answer.outcome == (0, "E2E_PASSED"), answer.text
    assert configured.log().count("poll") == 3
    assert ("SDK's client" in answer.item("expectations", "4. prompt:greet")["summary"]) == (host != "sdk")


@pytest.mark.parametrize("path", ["/moved", "/sse"])
def test_a_real_host_reaches_a_server_behind_a_redirect_or_on_the_older_transport(configured, path):
    configured.configure(**SERVER)

    with configured.over_http() as origin:
        flags = ("--url", origin + path, "--flow", configured.flow(*CALLS), "--host", "claude")
        answer = rollproof("e2e", *flags, PATH=search_path())

    assert answer.outcome == (0, "E2E_PASSED"), answer.text


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        ({"tool": "echo", "arguments": {"id": 1}, "expect": {"id": 2}}, '{"id": 1}'),
        ({"tool": "echo", "arguments": {"id": 1}, "save": {"a": "id.deeper"}}, "no id.deeper to save"),
        ({"tool": "echo", "saveText": {"a": "(absent)"}}, "Nothing to save"),
        ({"tool": "poll", "expect": {"done": "never"}, "retry": "300ms"}, "It was made"),
        ({"tool": "open", "save": {"key": "sessionToken"}, "expect": {"absent": 1}}, "[redacted]"),
    ],
)
def test_a_failure_shows_what_came_back(configured, call, shown):
    configured.configure(**SERVER)

    answer = configured.run("e2e", "--flow", configured.flow(call))

    assert answer.outcome == (1, "E2E_FAILED")
    assert shown in answer["summary"]
    assert SESSION_TOKEN not in answer.text + json.dumps(answer.json)


def test_text_cannot_overrule_the_structured_content(configured):
    result = {"content": [{"type": "text", "text": '{"done": true}'}], "structuredContent": {"done": False}}
    configured.configure(**SERVER, results={"echo": result})

    assert configured.run("e2e", "--flow", configured.flow({"tool": "echo", "expect": {"done": True}})).exit_code == 1


@pytest.mark.parametrize(
    ("behaviour", "exit_code"),
    [
        (refusal("The limit must be a number."), 0),
        ({"errors": {"echo": {"code": -32602, "message": "Invalid params"}}}, 0),
        ({"errors": {"echo": {"code": -32000, "message": "No such note"}}}, 0),
        ({"errors": {"echo": {"code": -32001, "message": "No such note"}}}, 0),
        ({"errors": {"echo": {"code": -32603, "message": "Oops"}}}, 1),
        (refusal("Cannot read properties of undefined (reading 'id')"), 1),
        (refusal("Error executing tool echo"), 1),
        ({"results": {"echo": "exit"}}, 1),
    ],
)
def test_only_a_refusal_meets_expect_error(configured, behaviour, exit_code):
    configured.configure(**SERVER, **behaviour)

    assert (
        configured.run("e2e", "--flow", configured.flow({"tool": "echo", "expectError": True})).exit_code == exit_code
    )


def test_an_http_response_with_no_message_is_not_a_refusal(configured):
    flow = configured.flow({"tool": "echo", "expectError": True})
    outcomes = {}

    with configured.over_http() as origin:
        for status in (200, 202, 404, 500, 502):
            configured.configure(**SERVER, statuses={"echo": status})
            outcomes[status] = rollproof("e2e", "--url", f"{origin}/mcp", "--flow", flow).exit_code
        configured.configure(**SERVER, errors={"echo": {"code": -32000, "message": "No"}})
        refused = rollproof("e2e", "--url", f"{origin}/mcp", "--flow", flow)

    assert outcomes == {200: 3, 202: 3, 404: 3, 500: 1, 502: 3}
    assert refused.exit_code == 0


def test_a_flow_needs_no_tools(configured):
    configured.configure(prompts=[{"name": "greet"}])

    assert (
        configured.run("e2e", "--flow", configured.flow({"prompt": "greet", "arguments": {"name": "A"}})).exit_code == 0
    )


@pytest.mark.parametrize("host", ["sdk", "codex"])
@pytest.mark.parametrize(
    ("result", "code"),
    [({"content": [], "structuredContent": {"n": "text"}}, "PROTOCOL_ERROR"), ("exit", "SERVER_CRASHED")],
)
def test_a_result_that_breaks_its_schema_or_a_crash_fails(configured, host, result, code):
    typed = tool("typed", output={"type": "object", "properties": {"n": {"type": "integer"}}})
    configured.configure(tools=[typed], results={"typed": result})

    answer = configured.run("e2e", "--flow", configured.flow({"tool": "typed"}), "--host", host, PATH=search_path())

    assert answer.outcome == (1, code)


def test_a_call_that_the_host_keeps_back_is_unknown(configured):
    configured.configure(**SERVER)
    flow = configured.flow({"tool": "echo", "arguments": {"id": "not a number"}, "expectError": True})

    answer = configured.run("e2e", "--flow", flow, "--host", "gemini", PATH=search_path())

    assert answer.outcome == (3, "CALL_NOT_MADE")
    assert "echo" not in configured.log()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("calls: [{tool: a, prompt: b}]", "one of tool, prompt and resource"),
        ("calls: [{tool: a, save: {scratch: b}}]", "other than scratch"),
        ("e2e:\n  calls:\n    - {tool: a, retyr: 3s}", "flow.yaml:3: calls.0.retyr: unknown key; did you mean retry"),
        ("", "flow.yaml"),
    ],
)
def test_a_bad_flow_is_refused_with_its_line(configured, text, said):
    configured.flow().write_text(text)

    answer = configured.run("e2e", "--flow", configured.path.with_name("flow.yaml"))

    assert answer.outcome == (2, "BAD_FLOW")
    assert said in answer.text
