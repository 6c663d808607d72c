"""An open connection to a server, and the requests that Rollproof makes on it."""

import json
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

import anyio
import httpx2
from anyio.from_thread import BlockingPortal
from mcp import Client, MCPError, types
from mcp.client.streamable_http import StreamableHTTPError
from pydantic import ValidationError

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.redaction import quote_start
from rollproof_runtime.client import errors
from rollproof_runtime.client.endpoint import Endpoint
from rollproof_runtime.client.errors import ErrorResponseError, InvalidAnswerError, NoAnswerError
from rollproof_runtime.client.exchange import PROMPT_PREFIX, RESOURCE_PREFIX, Exchange, OutputSchemas
from rollproof_runtime.client.http_link import HttpLink
from rollproof_runtime.client.link import Link
from rollproof_runtime.client.listing import TOOLS, ListKind, PagedList
from rollproof_runtime.client.stdio_link import StdioLink

T = TypeVar("T")

_SERVER_ERRORS = (
    MCPError,
    OSError,  # A pipe or a socket failed, or the handshake timed out.
    RuntimeError,  # The protocol version is unsupported.
    ValueError,  # A response is not UTF-8, not JSON or not valid MCP. This includes pydantic's errors.
    StreamableHTTPError,
    httpx2.HTTPError,
    httpx2.InvalidURL,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
)
"""What the SDK and its transports raise when a server is missing or broken."""

RAW_RESULTS: ContextVar[dict[str, Any]] = ContextVar("raw_results")
"""Where one request collects its results as they were on the wire, by method. Requests may run at the same time."""


class Session:
    """A request raises InvalidAnswerError for an answer that breaks the protocol, and UnobservableError for none."""

    def __init__(
        self, endpoint: Endpoint, link: Link, portal: BlockingPortal, client: Client, greetings: dict[str, Any]
    ) -> None:
        self.endpoint = endpoint
        self.exchanges: list[Exchange] = []
        self.protocol = client.protocol_version
        self.name = client.server_info.name if client.server_info else None
        self.version = client.server_info.version if client.server_info else None
        self.instructions = client.session.instructions
        handshake = greetings.get("initialize") or greetings["server/discover"]
        self.capabilities = {name: value for name, value in handshake["capabilities"].items() if value is not None}
        self.process = link.process if isinstance(link, StdioLink) else None
        self._link = link
        self._portal = portal
        self._client = client
        self._output_schemas: OutputSchemas | None = None

    @property
    def stray_output(self) -> str | None:
        return self._link.stray_line if isinstance(self._link, StdioLink) else None

    @property
    def redirect(self) -> str | None:
        return self._link.redirect if isinstance(self._link, HttpLink) else None

    def list_tools(self) -> list[dict[str, Any]]:
        return self.list_all(TOOLS).items

    def list_all(self, kind: ListKind) -> PagedList:
        """Read every page of a list. The timeout is for all the pages together."""
        deadline = time.monotonic() + float(self._client.read_timeout_seconds or 0)
        listing = PagedList(kind)
        cursor = listing.add_page(*self._read_page(kind, None, deadline))
        while cursor is not None:
            try:
                cursor = listing.add_page(*self._read_page(kind, cursor, deadline))
            except errors.TimedOutError as error:
                raise listing.describe_unfinished() from error
        if kind is TOOLS:
            schemas = OutputSchemas()
            schemas.add(listing.items)
            self._output_schemas = schemas
        return listing

    def call(self, tool: str, arguments: dict[str, Any], timeout: float | None = None) -> Exchange:
        """Call a tool and record the exchange. An error response is returned as an exchange with `is_error` set."""
        if self._output_schemas is None:
            self.list_tools()
        return self._exchange(tool, arguments, "tools/call", partial(self._client.call_tool, tool, arguments, timeout))

    def get_prompt(self, name: str, arguments: dict[str, Any]) -> Exchange:
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
        request = partial(self._client.get_prompt, name, texts)
        return self._exchange(PROMPT_PREFIX + name, arguments, "prompts/get", request)

    def read_resource(self, uri: str) -> Exchange:
        return self._exchange(RESOURCE_PREFIX + uri, {}, "resources/read", partial(self._client.read_resource, uri))

    def traffic(self) -> bytes:
        """Return every exchange so far as JSON Lines."""
        return "".join(exchange.to_json_line() for exchange in self.exchanges).encode()

    def _exchange(
        self, name: str, arguments: dict[str, Any], method: str, request: Callable[[], Awaitable[object]]
    ) -> Exchange:
        debug(f"MCP request: {method} {name}")
        if self.process:
            self.process.allow_time_to_finish()
        try:
            with translate_errors(name, self.endpoint, self._link):
                _, result = self._send(method, request)
        except ErrorResponseError as error:
            return self._record(Exchange.from_error(name, arguments, error.rpc_code, error.reason))
        except errors.ServerExitedError as error:
            assert self.process
            message = f"The server ended during {name}. {self.process.describe_exit()}"
            raise InvalidAnswerError(message, errors.SERVER_CRASHED) from error
        except errors.HttpStatusError as error:
            if error.status != HTTPStatus.INTERNAL_SERVER_ERROR:  # Any other may be a proxy's.
                raise
            raise InvalidAnswerError(f"The server answered {name} with HTTP 500.", errors.SERVER_CRASHED) from error
        exchange = self._record(Exchange.from_result(name, arguments, result))
        if self._output_schemas:
            self._output_schemas.validate(name, result)
        return exchange

    def _record(self, exchange: Exchange) -> Exchange:
        self.exchanges.append(exchange)
        return exchange

    def _send(self, method: str, request: Callable[[], Awaitable[T]]) -> tuple[T, dict[str, Any]]:
        """Return what the SDK makes of the result, and the result as it was on the wire."""

        async def send() -> tuple[T, dict[str, Any]]:
            RAW_RESULTS.set({})
            return await request(), RAW_RESULTS.get()[method]

        results: tuple[T, dict[str, Any]] = self._portal.call(send)
        return results

    def _read_page(self, kind: ListKind, cursor: str | None, deadline: float) -> tuple[dict[str, Any], list[Any]]:
        """Return a page as it was on the wire, with what the SDK finds invalid in it."""
        debug(f"MCP request: {kind.method}")

        async def request() -> list[Any]:
            params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
            try:
                with anyio.fail_after(deadline - time.monotonic()):
                    await getattr(self._client.session, kind.sdk_method)(params=params)
            except ValidationError as error:  # The rest of the page can still be read.
                return error.errors()
            return []

        with translate_errors(kind.method, self.endpoint, self._link):
            problems, page = self._send(kind.method, request)
        return page, problems


@contextmanager
def translate_errors(source: str, endpoint: Endpoint, link: Link) -> Iterator[None]:
    """Turn the errors that a server can cause into our own. Any other error is our bug, and propagates."""
    try:
        yield
    except Exception as error:
        causes = _flatten_group(error)
        if endpoint.oauth:
            from mcp.client.oauth import OAuthError

            from rollproof_runtime.client import oauth

            for cause in causes:
                if isinstance(cause, OAuthError):
                    raise oauth.explain(endpoint, cause) from error
        if isinstance(causes[0], RollproofError):
            raise causes[0] from None
        if not all(isinstance(cause, _SERVER_ERRORS) for cause in causes):
            raise
        raise link.explain(source, causes[0]) or _explain(source, causes[0], link) from error


def _explain(source: str, error: BaseException, link: Link) -> RollproofError:
    if isinstance(error, MCPError) and link.has_received_error(error.code):
        return ErrorResponseError(source, error.code, error.message)
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "its top"
        return InvalidAnswerError(f"The {error.title} from {source} is not valid MCP at {place}: {problem['msg']}.")
    if isinstance(error, MCPError) and error.code == types.PARSE_ERROR:
        reason = quote_start(re.sub(r"(?s): \d+ validation error.*", ".", error.message))
        return InvalidAnswerError(f"The answer from {source} is not a JSON-RPC 2.0 response. {reason}")
    return NoAnswerError(source, f"{str(error).rstrip('.') or type(error).__name__}.")


def _flatten_group(error: BaseException) -> list[BaseException]:
    if isinstance(error, ExceptionGroup):
        return [cause for member in error.exceptions for cause in _flatten_group(member)]
    return [error]
