"""Open a session over a link, within a time limit."""

import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import anyio
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, types

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.redaction import quote_start
from rollproof_runtime.client.endpoint import Endpoint
from rollproof_runtime.client.errors import ErrorResponseError, NoAnswerError
from rollproof_runtime.client.link import Link
from rollproof_runtime.client.session import RAW_RESULTS, Session, translate_errors

_CLOSE_TIMEOUT_SECONDS = 5


@contextmanager
def open_session(endpoint: Endpoint, link: Link, timeout: float, mode: str, extra_time: float = 0) -> Iterator[Session]:
    """`extra_time` is for an authorization during the handshake."""
    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # The SDK logs tracebacks for errors that it also raises.
    greetings: dict[str, Any] = {}

    async def keep_raw_result(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        # An older server may ignore the probe. The handshake that follows it must have time left.
        with anyio.move_on_after(timeout / 2 + extra_time if message.method == "server/discover" else None):
            result = RAW_RESULTS.get(greetings)[message.method] = await send(message)
            return dict(result or {})
        raise MCPError(types.REQUEST_TIMEOUT, "The probe was not answered.")

    refuse = _refuse if endpoint.offers_features else None
    client = Client(
        link.open_transport(),
        read_timeout_seconds=timeout,
        mode=mode,
        middleware=[keep_raw_result],
        cache=None,
        list_roots_callback=_list_no_roots if endpoint.offers_features else None,
        sampling_callback=refuse,
        elicitation_callback=refuse,
        validate_tool_results=False,  # The session does that, in the same way as for a real host's calls.
    )
    with start_blocking_portal() as portal:
        connection = portal.wrap_async_context_manager(_connected(client, timeout + extra_time))
        try:
            with translate_errors(endpoint.name, endpoint, link):
                connection.__enter__()
        except ErrorResponseError as error:  # This may not be an MCP server at all.
            raise NoAnswerError(endpoint.name, f"{quote_start(error.reason).rstrip('.')}.") from error
        try:
            session = Session(endpoint, link, portal, client, greetings)
            debug(f"Connected to {session.name} {session.version}, with protocol version {session.protocol}")
            yield session
        finally:
            # Always close as if nothing was raised. Otherwise the SDK would wrap the caller's error in groups.
            connection.__exit__(None, None, None)


async def _list_no_roots(context: object) -> types.ListRootsResult:
    return types.ListRootsResult(roots=[])


async def _refuse(context: object, params: object) -> types.ErrorData:
    return types.ErrorData(code=types.INVALID_REQUEST, message="This client only reads the server's lists.")


@asynccontextmanager
async def _connected(client: Client, timeout: float) -> AsyncIterator[None]:
    was_connected = False
    with anyio.move_on_after(timeout) as scope:
        async with client:
            was_connected = True
            scope.deadline = math.inf
            yield
            scope.deadline = anyio.current_time() + _CLOSE_TIMEOUT_SECONDS
    if not was_connected:
        raise TimeoutError
