"""The MCP client, for any server. It records every tool call, so that a verdict can be based on the calls."""

import json
import logging
import os
import re
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from tempfile import TemporaryFile
from typing import IO, Any, Self, TextIO, cast

import anyio
import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import StreamableHTTPError, streamable_http_client

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.redaction import remember_secret
from rollproof_runtime.process import marks

_SERVER_UNREACHABLE = "SERVER_UNREACHABLE"
_TOKEN_REJECTED = "TOKEN_REJECTED"
_MAX_PAGES = 10_000
_MAX_STDERR_BYTES = 1000
_LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")
_NO_RESPONSE_CODES = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
"""The error codes with which the SDK reports that no response arrived. Any other code is the server's response."""
_SERVER_ERRORS = (
    MCPError,
    OSError,  # The program could not start, or a pipe or socket failed.
    RuntimeError,  # The protocol version is unsupported, or a result does not match its tool's output schema.
    ValueError,  # A response is not UTF-8, not JSON or not valid MCP. This includes pydantic's errors.
    StreamableHTTPError,
    httpx2.HTTPError,
    httpx2.InvalidURL,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
)
"""What the SDK and its transports raise when a server is missing or broken."""


@dataclass(frozen=True)
class Endpoint:
    """Where to find a server: a URL, or a command that speaks MCP on stdio."""

    url: str | None = None
    token: str | None = field(default=None, repr=False)
    command: Sequence[str] = ()
    folder: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Exchange:
    """One tool call and its response. The field names are stored in traffic logs."""

    tool: str
    arguments: dict[str, Any]
    is_error: bool
    result: dict[str, Any]
    """The response's structured content."""
    text: str

    @classmethod
    def from_result(cls, tool: str, arguments: dict[str, Any], result: object, error: str | None = None) -> Self:
        """Build an exchange from a call's result as it is on the wire, or from the message of a protocol error.

        Raises UnobservableError if the result is malformed, since it then shows neither success nor failure.
        """
        if not isinstance(result, dict):
            raise _build_unreachable_error(tool, "the result is not an object")
        structured = result.get("structuredContent")
        return cls(
            tool=tool,
            arguments=arguments,
            is_error=error is not None or bool(result.get("isError")),
            result=structured if isinstance(structured, dict) else {},
            text=str(error) if error else _join_text_parts(tool, result.get("content", [])),
        )

    @property
    def error_code(self) -> str | None:
        error = self.result.get("error")
        return error.get("code") if isinstance(error, dict) else None


class Session:
    """An open connection to a server. A request raises UnobservableError if it gets no valid response."""

    def __init__(self, portal: BlockingPortal, client: Client, timeout: float) -> None:
        self.exchanges: list[Exchange] = []
        self.protocol = client.protocol_version
        self.name = client.server_info.name if client.server_info else None
        self.version = client.server_info.version if client.server_info else None
        self._portal = portal
        self._client = client
        self._timeout = timeout

    def list_tools(self) -> list[dict[str, Any]]:
        """List the tools from every page of tools/list, bypassing the SDK's cache."""
        tools = []
        cursor = None
        for page_number in range(1, _MAX_PAGES + 1):
            debug(f"MCP request: tools/list, page {page_number}")
            with _translate_server_errors("tools/list"):
                page = self._portal.call(partial(self._client.list_tools, cursor=cursor, cache_mode="bypass"))
            tools += [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in page.tools]
            cursor = page.next_cursor
            if not cursor:
                return tools
        raise UnobservableError(_SERVER_UNREACHABLE, f"tools/list has not ended after {_MAX_PAGES} pages.")

    def call(self, tool: str, arguments: dict[str, Any], timeout: float | None = None) -> Exchange:
        """Call a tool and record the exchange. An error response is returned as an exchange with `is_error` set."""
        debug(f"MCP request: tools/call {tool}")
        result: dict[str, Any] = {}
        error_message = None
        with _translate_server_errors(tool):
            try:
                result = self._portal.call(_call_tool, self._client, tool, arguments, timeout or self._timeout)
            except MCPError as error:
                if error.code in _NO_RESPONSE_CODES:
                    raise
                error_message = error.message
        exchange = Exchange.from_result(tool, arguments, result, error_message)
        self.exchanges.append(exchange)
        return exchange

    def traffic(self) -> bytes:
        """Return every exchange so far as JSON Lines."""
        return "".join(json.dumps(vars(exchange)) + "\n" for exchange in self.exchanges).encode()


@contextmanager
def connect(endpoint: Endpoint, timeout: float = 60, mode: str = "auto") -> Iterator[Session]:
    """Open a new connection. Raises UnobservableError if the server does not answer, or rejects the token."""
    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # The SDK logs tracebacks for errors that it also raises.
    if endpoint.token:
        remember_secret(endpoint.token)
        if not re.fullmatch(r"[ -~]+", endpoint.token):  # The HTTP library would quote the token in its own error.
            raise UnobservableError(_TOKEN_REJECTED, "The token has a line break, or a character that is not ASCII.")
    server_name = endpoint.url or endpoint.command[0]
    debug(f"Connecting to the MCP server {server_name}")
    http_statuses: list[int] = []
    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        stderr = stack.enter_context(TemporaryFile("w+", errors="replace"))
        if endpoint.url:
            http_client = _create_http_client(endpoint.url, endpoint.token, timeout, http_statuses)
            stack.enter_context(portal.wrap_async_context_manager(http_client))
            transport = streamable_http_client(endpoint.url, http_client=http_client, keep_open_on_network_error=True)
        else:
            program, *arguments = endpoint.command
            environment = marks.add_mark(endpoint.environment, marks.new_mark())
            server = StdioServerParameters(command=program, args=arguments, cwd=endpoint.folder, env=environment)
            transport = stdio_client(server, errlog=cast(TextIO, stderr))
        # _call_tool validates results, so that it can tell a broken output schema from a bug of ours.
        client = Client(transport, read_timeout_seconds=timeout, mode=mode, validate_tool_results=False)
        connection = portal.wrap_async_context_manager(client)
        try:
            with _translate_server_errors(server_name):
                connection.__enter__()
        except UnobservableError as error:
            if http_statuses and http_statuses[-1] in (401, 403):
                problem = "rejected the token" if endpoint.token else "requires a token"
                message = f"{endpoint.url} {problem} (HTTP {http_statuses[-1]})."
                raise UnobservableError(_TOKEN_REJECTED, message) from error
            raise UnobservableError(error.code, f"{error.message} {_read_tail(stderr)}".strip()) from error
        # Always close as if nothing was raised. Otherwise the SDK would wrap the caller's error in exception groups.
        stack.callback(connection.__exit__, None, None, None)
        session = Session(portal, client, timeout)
        debug(f"Connected to {session.name} {session.version}, with protocol version {session.protocol}")
        yield session


def _create_http_client(url: str, token: str | None, timeout: float, statuses: list[int]) -> httpx2.AsyncClient:
    """Create an HTTP client that appends the status code of every response to `statuses`."""

    async def record_status(response: httpx2.Response) -> None:
        statuses.append(response.status_code)

    trusts_environment = httpx2.URL(url).host not in _LOCAL_HOSTS
    return httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=httpx2.Timeout(timeout, read=None),
        event_hooks={"response": [record_status]},
        trust_env=trusts_environment,
        verify=_create_tls_context(trusts_environment=trusts_environment),
    )


@cache
def _create_tls_context(*, trusts_environment: bool) -> ssl.SSLContext:
    """Load the certificates once. That takes longer than a whole request to a local server."""
    return httpx2.create_ssl_context(trust_env=trusts_environment)


async def _call_tool(client: Client, tool: str, arguments: dict[str, Any], timeout: float) -> dict[str, Any]:
    """Call a tool, validate a successful result against the tool's output schema, and return the result as JSON."""
    result = await client.call_tool(tool, arguments, timeout)
    if not result.is_error:
        try:
            await client.session.validate_tool_result(tool, result)
        except _SERVER_ERRORS:
            raise
        except Exception as error:
            # Only the server's data is evaluated here. A `$ref` to something that is not a valid schema can make
            # jsonschema raise any type of exception.
            raise ValueError(f"its output schema cannot be evaluated ({error!r})") from error
    return result.model_dump(mode="json", by_alias=True)


def _join_text_parts(tool: str, content: object) -> str:
    if not isinstance(content, list):
        raise _build_unreachable_error(tool, "the result's content is not a list")
    texts = []
    for part in content:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": str(part_type)} if part_type != "text":
                continue
            case _:
                raise _build_unreachable_error(tool, "a part of the result's content lacks its type or its text")
    return "\n".join(texts)


def _read_tail(file: IO[str]) -> str:
    file.seek(max(0, os.fstat(file.fileno()).st_size - _MAX_STDERR_BYTES))
    return file.read()


@contextmanager
def _translate_server_errors(source: str) -> Iterator[None]:
    """Turn the errors that a server can cause into SERVER_UNREACHABLE. Any other error is our bug, and propagates."""
    try:
        yield
    except (ExceptionGroup, *_SERVER_ERRORS) as error:
        causes = _flatten_group(error)
        if not all(isinstance(cause, _SERVER_ERRORS) for cause in causes):
            raise
        first_cause = causes[0]
        raise _build_unreachable_error(source, str(first_cause) or type(first_cause).__name__) from error


def _flatten_group(error: BaseException) -> list[BaseException]:
    if isinstance(error, ExceptionGroup):
        return [cause for member in error.exceptions for cause in _flatten_group(member)]
    return [error]


def _build_unreachable_error(source: str, reason: str) -> UnobservableError:
    return UnobservableError(_SERVER_UNREACHABLE, f"No valid answer from {source}: {reason}.")
