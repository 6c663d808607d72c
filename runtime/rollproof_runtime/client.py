"""The MCP client, for any server. It keeps every exchange, so that a verdict can rest on them."""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryFile
from typing import Any, Self, TextIO, cast

import anyio
import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from rollproof_evidence.errors import UnobservableError
from rollproof_runtime.process import marks

_MOST_PAGES = 10_000
_CLIENT_TROUBLE = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)


@dataclass(frozen=True)
class Endpoint:
    """A URL, or a command that speaks MCP on stdio."""

    url: str | None = None
    token: str | None = field(default=None, repr=False)
    command: Sequence[str] = ()
    folder: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Exchange:
    tool: str
    arguments: dict[str, Any]
    is_error: bool
    result: dict[str, Any]
    text: str

    @classmethod
    def from_result(
        cls, tool: str, arguments: dict[str, Any], result: dict[str, Any], error: str | None = None
    ) -> Self:
        """From a call's result as it is on the wire, or the message of a protocol error."""
        structured = result.get("structuredContent")
        text = error or "\n".join(part["text"] for part in result.get("content", ()) if part["type"] == "text")
        is_error = error is not None or bool(result.get("isError"))
        return cls(tool, arguments, is_error, structured if isinstance(structured, dict) else {}, text)

    @property
    def error_code(self) -> str | None:
        error = self.result.get("error")
        return error.get("code") if isinstance(error, dict) else None


class Session:
    def __init__(self, portal: BlockingPortal, client: Client, timeout: float) -> None:
        self.exchanges: list[Exchange] = []
        self.protocol = client.protocol_version
        self.name = client.server_info.name if client.server_info else None
        self.version = client.server_info.version if client.server_info else None
        self._portal = portal
        self._client = client
        self._timeout = timeout

    def tools(self) -> list[dict[str, Any]]:
        """Every page, as the server sends it now."""
        found, cursor = [], None
        for _ in range(_MOST_PAGES):
            with _reached("tools/list"):
                page = self._portal.call(partial(self._client.list_tools, cursor=cursor, cache_mode="bypass"))
            found += [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in page.tools]
            if not (cursor := page.next_cursor):
                return found
        raise UnobservableError("SERVER_UNREACHABLE", f"tools/list has not ended after {_MOST_PAGES} pages.")

    def call(self, tool: str, arguments: dict[str, Any], timeout: float | None = None) -> Exchange:
        with _reached(tool):
            try:
                reply = self._portal.call(self._client.call_tool, tool, arguments, timeout or self._timeout)
            except MCPError as error:
                if error.code in _CLIENT_TROUBLE:
                    raise
                exchange = Exchange.from_result(tool, arguments, {}, error.message)
            else:
                exchange = Exchange.from_result(tool, arguments, reply.model_dump(mode="json", by_alias=True))
        self.exchanges.append(exchange)
        return exchange

    def traffic(self) -> bytes:
        return "".join(json.dumps(vars(exchange)) + "\n" for exchange in self.exchanges).encode()


@contextmanager
def connect(endpoint: Endpoint, timeout: float = 60, mode: str = "auto") -> Iterator[Session]:
    """A new connection. Raises UnobservableError if the server does not answer."""
    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # It logs tracebacks for what it also raises.
    if endpoint.token and not re.fullmatch(r"[ -~]+", endpoint.token):  # The HTTP library would quote it.
        raise UnobservableError("TOKEN_REJECTED", "The token has a line break, or a character that is not ASCII.")
    statuses: list[int] = []
    mark = marks.new()
    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        complaints = stack.enter_context(TemporaryFile("w+", errors="replace"))
        if endpoint.url:
            http = stack.enter_context(portal.wrap_async_context_manager(_http(endpoint, timeout, statuses)))
            transport = streamable_http_client(endpoint.url, http_client=http, keep_open_on_network_error=True)
        else:
            program, *arguments = endpoint.command
            environment = marks.marked(endpoint.environment, mark)
            server = StdioServerParameters(command=program, args=arguments, cwd=endpoint.folder, env=environment)
            transport = stdio_client(server, errlog=cast(TextIO, complaints))
        connection = portal.wrap_async_context_manager(Client(transport, read_timeout_seconds=timeout, mode=mode))
        try:
            with _reached(endpoint.url or endpoint.command[0]):
                client = connection.__enter__()
        except UnobservableError as error:
            if statuses and statuses[-1] in (401, 403):
                needs = "rejected the token" if endpoint.token else "wants a token"
                raise UnobservableError("TOKEN_REJECTED", f"{endpoint.url} {needs} (HTTP {statuses[-1]}).") from error
            complaints.seek(max(0, os.fstat(complaints.fileno()).st_size - 1000))
            raise UnobservableError(error.code, f"{error.message} {complaints.read()}".strip()) from error
        # Closed as if all went well: the SDK would wrap the caller's own error in exception groups.
        stack.callback(connection.__exit__, None, None, None)
        yield Session(portal, client, timeout)


def _http(endpoint: Endpoint, timeout: float, statuses: list[int]) -> httpx2.AsyncClient:
    async def note(response: httpx2.Response) -> None:
        statuses.append(response.status_code)

    return httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {endpoint.token}"} if endpoint.token else {},
        timeout=httpx2.Timeout(timeout, read=None),
        event_hooks={"response": [note]},
        trust_env=httpx2.URL(endpoint.url or "").host not in ("127.0.0.1", "localhost", "::1"),
    )


@contextmanager
def _reached(what: str) -> Iterator[None]:
    try:
        yield
    except (
        ExceptionGroup,
        MCPError,
        OSError,
        RuntimeError,
        ValueError,
        httpx2.HTTPError,
        anyio.BrokenResourceError,
    ) as error:
        cause: BaseException = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        raise UnobservableError(
            "SERVER_UNREACHABLE", f"No valid answer from {what}: {cause or type(cause).__name__}."
        ) from error
