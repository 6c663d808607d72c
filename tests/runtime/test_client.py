"""The MCP client blames a server for what the server did, and for nothing else."""

import json
import logging
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import anyio
import pytest
from mcp import Client, ClientSession

from rollproof_evidence.diagnostics import DEBUG_VARIABLE
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.redaction import redact_text
from rollproof_runtime import client
from rollproof_runtime.client import Endpoint, Exchange

pytestmark = pytest.mark.quick


BROKEN_SERVER = Path(__file__).parents[1] / "support" / "broken_server.py"


def stdio_endpoint(replies):
    return Endpoint(command=(sys.executable, str(BROKEN_SERVER), json.dumps(replies)))


def with_output_schema(schema):
    tool = {"name": "echo", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object", **schema}}
    return {"tools/list": {"result": {"tools": [tool]}}}


def call_echo(endpoint, timeout=30):
    with client.connect(endpoint, timeout) as session:
        session.list_tools()
        return session.call("echo", {"word": "private argument"})


@contextmanager
def http_server(status, content_type, body):
    """Yield the URL of a server that gives the same response to every request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


def make_sdk_raise(monkeypatch, method, error):
    async def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(ClientSession if method == "list_tools" else Client, method, fail)


def test_a_valid_result_becomes_an_exchange():
    exchange = call_echo(stdio_endpoint(with_output_schema({"required": ["a"]})))

    assert exchange.is_error is False
    assert exchange.result == {"a": 1}
    assert exchange.text == "hello"


def test_an_error_response_becomes_an_exchange():
    exchange = call_echo(stdio_endpoint({"tools/call": {"error": {"code": -32602, "message": "No such word"}}}))

    assert exchange.is_error is True
    assert exchange.text == "No such word"


def test_a_tool_error_need_not_match_the_output_schema():
    replies = with_output_schema({"required": ["a"]}) | {"tools/call": {"result": {"content": [], "isError": True}}}

    exchange = call_echo(stdio_endpoint(replies))

    assert exchange.is_error is True


OLD_HANDSHAKE = {"protocolVersion": "1999-01-01", "capabilities": {}, "serverInfo": {"name": "old", "version": "1"}}
# What the server sends, and what the error must mention.
BROKEN_REPLIES = {
    "exits during the handshake": ({"initialize": "exit"}, "SERVER_UNREACHABLE", "The server crashed."),
    "exits during a call": ({"tools/call": "exit"}, "SERVER_CRASHED", "The server crashed."),
    "malformed handshake": ({"initialize": {"result": {}}}, "PROTOCOL_ERROR", "InitializeResult"),
    "unsupported protocol version": ({"initialize": {"result": OLD_HANDSHAKE}}, "SERVER_UNREACHABLE", "1999-01-01"),
    "malformed tool list": ({"tools/list": {"result": {"tools": 5}}}, "PROTOCOL_ERROR", "tools/list"),
    "malformed result": ({"tools/call": {"result": {"content": [{"type": "text"}]}}}, "PROTOCOL_ERROR", "content.0"),
    "result that breaks its schema": (with_output_schema({"required": ["b"]}), "PROTOCOL_ERROR", "breaks its output"),
    "schema that refers to a string": (with_output_schema({"$ref": "#/type"}), "PROTOCOL_ERROR", "output schema"),
    "schema that refers to a file": (with_output_schema({"$ref": "file:///a.json"}), "PROTOCOL_ERROR", "not followed"),
}


@pytest.mark.parametrize(("replies", "code", "mentioned"), BROKEN_REPLIES.values(), ids=BROKEN_REPLIES)
def test_a_wrong_answer_fails_and_no_answer_is_unknown(replies, code, mentioned):
    with pytest.raises(RollproofError) as raised:
        call_echo(stdio_endpoint(replies))

    assert raised.value.code == code
    assert raised.value.verdict == ("UNKNOWN" if code == "SERVER_UNREACHABLE" else "FAIL")
    assert mentioned in raised.value.message


BROKEN_RESPONSES = {
    "server error": (500, "text/plain", b"Oops", "SERVER_UNREACHABLE"),
    "web page": (200, "text/html", b"<html>", "SERVER_UNREACHABLE"),
    "not JSON": (200, "application/json", b"{", "PROTOCOL_ERROR"),
    "not UTF-8": (200, "application/json", b"\xff", "PROTOCOL_ERROR"),
    "not JSON-RPC": (200, "application/json", b"[]", "PROTOCOL_ERROR"),
    "error that is not UTF-8": (400, "application/json", b"\xff", "SERVER_UNREACHABLE"),
    "malformed event stream": (200, "text/event-stream", b"data: \xff\n\n", "PROTOCOL_ERROR"),
    "too large": (200, "application/json", b" " * (65 << 20), "TOO_LARGE"),
}


@pytest.mark.parametrize(("status", "content_type", "body", "code"), BROKEN_RESPONSES.values(), ids=BROKEN_RESPONSES)
def test_a_broken_http_server_is_named(status, content_type, body, code):
    with http_server(status, content_type, body) as url, pytest.raises(RollproofError) as raised:
        call_echo(Endpoint(url=url), timeout=10)

    assert raised.value.code == code
    assert url in raised.value.message


@pytest.mark.parametrize("method", ["__aenter__", "list_tools", "call_tool"])
@pytest.mark.parametrize("bug", [TypeError, KeyError, AttributeError])
def test_our_own_bug_propagates(monkeypatch, method, bug):
    make_sdk_raise(monkeypatch, method, bug("ours"))

    with pytest.raises(bug, match="ours"):
        call_echo(stdio_endpoint({}))


@pytest.mark.parametrize("bug", [TypeError, KeyError, AttributeError])
def test_our_own_bug_propagates_from_a_group_that_also_has_a_server_error(monkeypatch, bug):
    group = ExceptionGroup("outer", [OSError("theirs"), ExceptionGroup("inner", [bug("ours")])])
    make_sdk_raise(monkeypatch, "__aenter__", group)

    with pytest.raises(ExceptionGroup) as raised:
        call_echo(stdio_endpoint({}))

    assert raised.group_contains(bug, match="ours")


def test_a_group_of_server_errors_is_unreachable_and_names_its_first_cause(monkeypatch):
    group = ExceptionGroup("outer", [ExceptionGroup("inner", [anyio.ClosedResourceError()]), OSError("later")])
    make_sdk_raise(monkeypatch, "__aenter__", group)

    with pytest.raises(UnobservableError) as raised:
        call_echo(stdio_endpoint({}))

    assert raised.value.code == "SERVER_UNREACHABLE"
    assert "ClosedResourceError" in raised.value.message


@pytest.mark.parametrize(
    "result",
    [
        "text",
        [1],
        {"content": None},
        {"content": "text"},
        {"content": ["text"]},
        {"content": [{"text": "no type"}]},
        {"content": [{"type": "text"}]},
        {"content": [{"type": "text", "text": 5}]},
    ],
    ids=json.dumps,
)
def test_a_malformed_result_from_the_wire_breaks_the_protocol(result):
    with pytest.raises(RollproofError) as raised:
        Exchange.from_result("echo", {}, result)

    assert raised.value.code == "PROTOCOL_ERROR"
    assert "echo" in raised.value.message


def test_a_result_from_the_wire_keeps_only_its_text_parts():
    content = [{"type": "text", "text": "one"}, {"type": "image"}, {"type": "text", "text": "two"}]

    exchange = Exchange.from_result("echo", {}, {"content": content, "structuredContent": [1]})

    assert exchange.text == "one\ntwo"
    assert exchange.result == {}
    assert exchange.is_error is False


@pytest.mark.parametrize("token", ["a-token-that-is-rejected", "a-token-that-is-not-ascii-é"])
def test_a_token_is_redacted_from_later_messages(token):
    with http_server(401, "text/plain", b"") as url, pytest.raises(UnobservableError) as raised:
        call_echo(Endpoint(url=url, token=token))

    assert raised.value.code == "TOKEN_REJECTED"
    assert redact_text(f"Bearer {token}") == "Bearer [redacted]"


def test_the_debug_log_has_the_connection_and_each_request_but_no_arguments(monkeypatch, caplog):
    monkeypatch.setenv(DEBUG_VARIABLE, "1")
    logger = logging.getLogger("rollproof")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    caplog.set_level(logging.DEBUG, logger.name)

    call_echo(stdio_endpoint({}))

    assert f"Connecting to the MCP server {sys.executable}" in caplog.text
    assert "tools/list" in caplog.text
    assert "tools/call echo" in caplog.text
    assert "private argument" not in caplog.text
