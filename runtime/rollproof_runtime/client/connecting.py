"""Connect to an endpoint, and fall back to the older protocol or transport where a server needs that."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from rollproof_evidence.diagnostics import debug
from rollproof_runtime.client.endpoint import Endpoint
from rollproof_runtime.client.errors import NoAnswerError, ServerExitedError
from rollproof_runtime.client.server_process import ServerProcess

if TYPE_CHECKING:
    from rollproof_runtime.client.session import Session

_STATUSES_OF_AN_SSE_SERVER = (400, 404, 405)


@contextmanager
def connect(endpoint: Endpoint, timeout: float = 60, mode: str = "auto") -> Iterator["Session"]:
    """Open a new connection. `mode` is the SDK's: "legacy" uses only the `initialize` handshake."""
    debug(f"Connecting to the MCP server {endpoint.name}")
    with ExitStack() as stack:
        open_transport = _connect_http if endpoint.url else _connect_stdio
        yield open_transport(stack, endpoint, timeout, mode)


def _connect_stdio(stack: ExitStack, endpoint: Endpoint, timeout: float, mode: str) -> "Session":
    process = stack.enter_context(ServerProcess(endpoint))
    from rollproof_runtime.client.handshake import open_session
    from rollproof_runtime.client.stdio_link import StdioLink

    try:
        return stack.enter_context(open_session(endpoint, StdioLink(process), timeout, mode))
    except ServerExitedError:
        if mode != "auto":
            raise
    debug("The server exited on the probe for the newer protocol. Starting it again for the older handshake.")
    return _connect_stdio(stack, endpoint, timeout, "legacy")


def _connect_http(stack: ExitStack, endpoint: Endpoint, timeout: float, mode: str) -> "Session":
    from rollproof_runtime.client.handshake import open_session
    from rollproof_runtime.client.http_link import HttpLink

    auth = None
    extra_time = 0.0
    if endpoint.oauth:
        from rollproof_runtime.client import oauth

        auth = oauth.create_auth(endpoint)
        extra_time = oauth.find_extra_time(endpoint.oauth)
    link = HttpLink(endpoint, timeout, auth)
    try:
        mode = "legacy" if endpoint.is_sse else mode
        return stack.enter_context(open_session(endpoint, link, timeout, mode, extra_time))
    except NoAnswerError as error:
        if endpoint.is_sse or link.last_status not in _STATUSES_OF_AN_SSE_SERVER:
            raise
        try:
            return _connect_http(stack, replace(endpoint, is_sse=True), timeout, mode)
        except NoAnswerError as sse_error:
            debug(f"The older SSE transport does not work either: {sse_error.message}")
            raise error from None
