"""Connect the SDK's client to a URL, over Streamable HTTP or the older HTTP+SSE transport.

The SDK follows a redirect only within the URL's origin, so credentials go nowhere else.
"""

import ssl
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_runtime.client.endpoint import Endpoint
from rollproof_runtime.client.errors import (
    MAX_MESSAGE_BYTES,
    TOKEN_REJECTED,
    TOO_LARGE,
    NoAnswerError,
    TimedOutError,
)

_LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")
_SDK_STAND_INS = ("Server returned an error response", "Session terminated", "Not Found")
"""The messages of the errors that the SDK makes up for an HTTP error that has no JSON-RPC error in its body."""
_GATEWAY_STATUSES = (429, 502, 503, 504)


class HttpLink:
    def __init__(self, endpoint: Endpoint, timeout: float, auth: httpx2.Auth | None) -> None:
        self.endpoint = endpoint
        self.redirect: str | None = None
        """The first redirect that the URL answered with."""
        self.last_status = 0
        """The status of the last request that carried a message, or that opened the SSE transport."""
        self._timeout = timeout
        self._auth = auth
        self._offers_oauth = False
        self._is_too_large = False

    def open_transport(self) -> AbstractAsyncContextManager[Any]:
        if self.endpoint.is_sse:
            return sse_client(
                str(self.endpoint.url),
                httpx_client_factory=lambda *_, **__: self._create_client(),
                max_sse_event_size=MAX_MESSAGE_BYTES,
            )
        return self._open_streamable()

    def explain(self, source: str, error: BaseException) -> RollproofError | None:
        endpoint = self.endpoint
        if self._is_too_large:
            return UnobservableError(TOO_LARGE, f"The answer from {source} is over {MAX_MESSAGE_BYTES >> 20} MiB.")
        if isinstance(error, TimeoutError) or (isinstance(error, MCPError) and error.code == types.REQUEST_TIMEOUT):
            return TimedOutError(source, "It accepts connections, but did not answer in time.")
        is_stand_in = not isinstance(error, MCPError) or error.message in _SDK_STAND_INS
        if self.last_status == 401 or (self.last_status == 403 and (is_stand_in or source == endpoint.url)):
            if endpoint.token or endpoint.headers or endpoint.oauth:
                problem = "rejected the token" if endpoint.token else "rejected the credentials"
            elif self._offers_oauth:
                problem = f"requires OAuth: run `rollproof login --url {endpoint.url}`"
            else:
                problem = "requires a token"
            return UnobservableError(TOKEN_REJECTED, f"{endpoint.url} {problem} (HTTP {self.last_status}).")
        if (
            self.last_status >= 400
            and is_stand_in
            and (source == endpoint.url or self.last_status in _GATEWAY_STATUSES)
        ):
            advice = " Check the URL's path, which is often /mcp." if self.last_status in (404, 405) else ""
            return NoAnswerError(source, f"HTTP {self.last_status}.{advice}")
        return None

    @asynccontextmanager
    async def _open_streamable(self) -> AsyncIterator[Any]:
        async with (
            self._create_client() as client,
            streamable_http_client(
                str(self.endpoint.url),
                http_client=client,
                keep_open_on_network_error=True,
                max_sse_event_size=MAX_MESSAGE_BYTES,
            ) as streams,
        ):
            yield streams

    def _create_client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=self.endpoint.build_headers() | {"Accept-Encoding": "identity"},
            auth=self._auth,
            timeout=httpx2.Timeout(self._timeout, read=None),
            event_hooks={"request": [self._note_token], "response": [self._note_response]},
            **choose_network_settings(str(self.endpoint.url)),
        )

    async def _note_token(self, request: httpx2.Request) -> None:
        self.endpoint.on_secret(request.headers.get("Authorization", "").removeprefix("Bearer "))

    async def _note_response(self, response: httpx2.Response) -> None:
        if response.has_redirect_location:
            self.redirect = self.redirect or f"{response.status_code} to {response.headers['Location']}"
        if response.request.method == "POST" or self.endpoint.is_sse:
            self.last_status = response.status_code
            self._offers_oauth = "resource_metadata" in response.headers.get("WWW-Authenticate", "")
        if response.request.method == "POST":
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _LimitedStream(response.stream, self)

    def note_too_large(self) -> None:
        self._is_too_large = True


class _LimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, link: HttpLink) -> None:
        self._stream = stream
        self._link = link

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                self._link.note_too_large()
                raise httpx2.ReadError("The answer is too large.")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def choose_network_settings(url: str) -> dict[str, Any]:
    """Return the arguments for an HTTP client. A proxy from the environment is never used for loopback."""
    trusts_environment = httpx2.URL(url).host not in _LOCAL_HOSTS
    return {"trust_env": trusts_environment, "verify": _create_tls_context(trusts_environment=trusts_environment)}


@cache
def _create_tls_context(*, trusts_environment: bool) -> ssl.SSLContext:
    """Load the certificates once. That takes longer than a whole request to a local server."""
    return httpx2.create_ssl_context(trust_env=trusts_environment)
