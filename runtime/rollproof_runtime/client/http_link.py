"""Connect the SDK's client to a URL, over Streamable HTTP or the older HTTP+SSE transport.

The SDK follows a redirect only within the URL's origin, so credentials go nowhere else.
"""

import re
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache, partial
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_runtime.client.endpoint import Endpoint
from rollproof_runtime.client.errors import (
    LOGIN_REQUIRED,
    MAX_MESSAGE_BYTES,
    TOKEN_REJECTED,
    TOO_LARGE,
    HttpStatusError,
    TimedOutError,
)

_LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")
_ERROR_CODE = re.compile(rb'"code"\s*:\s*(-?\d{1,18})\D')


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
        self._error_codes: set[int] = set()

    def open_transport(self) -> AbstractAsyncContextManager[Any]:
        if self.endpoint.is_sse:
            return sse_client(
                str(self.endpoint.url),
                httpx_client_factory=lambda *_, **__: self._create_client(),
                max_sse_event_size=MAX_MESSAGE_BYTES,
            )
        return self._open_streamable()

    def has_received_error(self, code: int) -> bool:
        return code in self._error_codes

    def explain(self, source: str, error: BaseException) -> RollproofError | None:
        if self._is_too_large:
            return UnobservableError(TOO_LARGE, f"The answer from {source} is over {MAX_MESSAGE_BYTES >> 20} MiB.")
        status = self.last_status
        is_from_server = isinstance(error, MCPError) and self.has_received_error(error.code)
        if status == 401 or (status == 403 and (source == self.endpoint.url or not is_from_server)):
            return self._explain_refusal(status)
        if is_from_server:
            return None
        if isinstance(error, TimeoutError) or (isinstance(error, MCPError) and error.code == types.REQUEST_TIMEOUT):
            return TimedOutError(source, "It accepts connections, but did not answer in time.")
        if status >= 400:
            is_wrong_path = status in (404, 405) and source == self.endpoint.url
            advice = " Check the URL's path, which is often /mcp." if is_wrong_path else ""
            return HttpStatusError(source, status, f"HTTP {status}.{advice}")
        return None

    def _explain_refusal(self, status: int) -> UnobservableError:
        endpoint = self.endpoint
        if endpoint.token or endpoint.headers or endpoint.oauth:
            problem = "rejected the token" if endpoint.token else "rejected the credentials"
        elif self._offers_oauth:
            message = f"{endpoint.url} requires OAuth (HTTP {status}). Run `rollproof login --url {endpoint.url}`."
            return UnobservableError(LOGIN_REQUIRED, message)
        else:
            problem = "requires a token"
        return UnobservableError(TOKEN_REJECTED, f"{endpoint.url} {problem} (HTTP {status}).")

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
            event_hooks={"request": [self._note_request], "response": [self._note_response]},
            **choose_network_settings(str(self.endpoint.url)),
        )

    async def _note_request(self, request: httpx2.Request) -> None:
        if request.method == "POST":
            self._error_codes.clear()
            self.last_status = 0
        self.endpoint.on_secret(request.headers.get("Authorization", "").removeprefix("Bearer "))

    async def _note_response(self, response: httpx2.Response) -> None:
        if response.has_redirect_location:
            self.redirect = self.redirect or f"{response.status_code} to {response.headers['Location']}"
        if response.request.method == "POST" or self.endpoint.is_sse:
            self.last_status = response.status_code
            self._offers_oauth = "resource_metadata" in response.headers.get("WWW-Authenticate", "")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        watch = partial(self._watch_body, is_limited=response.request.method == "POST")
        response.stream = _WatchedStream(response.stream, watch)

    async def _watch_body(self, chunks: AsyncIterable[bytes], *, is_limited: bool) -> AsyncIterator[bytes]:
        size = 0
        previous_end = b""
        async for chunk in chunks:
            size += len(chunk)
            if is_limited and size > MAX_MESSAGE_BYTES:
                self._is_too_large = True
                raise httpx2.ReadError("The answer is too large.")
            self._error_codes.update(map(int, _ERROR_CODE.findall(previous_end + chunk)))
            previous_end = (previous_end + chunk)[-64:]
            yield chunk


class _WatchedStream(httpx2.AsyncByteStream):
    def __init__(
        self, stream: httpx2.AsyncByteStream, watch: Callable[[AsyncIterable[bytes]], AsyncIterator[bytes]]
    ) -> None:
        self._stream = stream
        self._watch = watch

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._watch(self._stream):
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
