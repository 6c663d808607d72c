"""Connect the SDK's client to a stdio server, and notice what else the server writes on stdout."""

import asyncio
import json
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import MCPError, types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.redaction import quote_start
from rollproof_runtime.client.errors import MAX_MESSAGE_BYTES, InvalidAnswerError, ServerExitedError, TimedOutError
from rollproof_runtime.client.server_process import ServerProcess

_MAX_LINES_WITHOUT_RESPONSE = 100_000
_MAX_STRAY_LENGTH = 200


class StdioLink:
    def __init__(self, process: ServerProcess) -> None:
        self.process = process
        self.stray_line: str | None = None
        """The first text on stdout that is not an MCP message."""
        self._lines_without_response = 0
        self._error_code: int | None = None

    @asynccontextmanager
    async def open_transport(self) -> AsyncIterator[tuple[Any, Any]]:
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage](math.inf)
        loop = asyncio.get_running_loop()

        def deliver_now(message: types.JSONRPCMessage) -> None:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                deliver.send_nowait(SessionMessage(message))

        # The reader's thread must never wait for the event loop, which may be ending.
        def on_line(line: bytes) -> None:
            if message := self._parse(line):
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(deliver_now, message)

        def on_exit() -> None:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(deliver.close)

        self.process.start_reading(on_line, on_exit)
        async with deliver, incoming, outgoing, to_send, anyio.create_task_group() as tasks:
            tasks.start_soon(self._send_all, to_send)
            try:
                yield incoming, outgoing
            finally:
                tasks.cancel_scope.cancel()

    def has_received_error(self, code: int) -> bool:
        return code == self._error_code

    def explain(self, source: str, error: BaseException) -> RollproofError | None:
        if self.process.has_overlong_line:
            return InvalidAnswerError(f"The server wrote over {MAX_MESSAGE_BYTES >> 20} MiB on stdout in one line.")
        stray = f"Its stdout has text that is not MCP: {self.stray_line!r}." if self.stray_line else ""
        if self._lines_without_response > _MAX_LINES_WITHOUT_RESPONSE:
            message = f"The server flooded stdout with {_MAX_LINES_WITHOUT_RESPONSE:,} lines, and no answer. {stray}"
            return InvalidAnswerError(message.strip())
        if isinstance(error, MCPError) and self.has_received_error(error.code):
            return None
        if isinstance(error, TimeoutError) or (isinstance(error, MCPError) and error.code == types.REQUEST_TIMEOUT):
            details = ("It is running, but did not answer in time.", stray, self.process.describe_stderr())
            return TimedOutError(source, " ".join(filter(None, details)))
        if self.process.exit and (not isinstance(error, MCPError) or error.code == types.CONNECTION_CLOSED):
            return ServerExitedError(source, f"{stray} {self.process.describe_exit()}".strip())
        return None

    async def _send_all(self, messages: MemoryObjectReceiveStream[SessionMessage]) -> None:
        async for sent in messages:
            if isinstance(sent.message, types.JSONRPCRequest):
                self._error_code = None
            line = sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode()
            await anyio.to_thread.run_sync(self.process.send, line, abandon_on_cancel=True)

    def _parse(self, line: bytes) -> types.JSONRPCMessage | None:
        """Return the request or response on a line. Notifications are dropped, because nothing here uses them."""
        self._lines_without_response += 1
        if self._lines_without_response > _MAX_LINES_WITHOUT_RESPONSE:
            self.process.kill()
            return None
        text = line.decode(errors="replace").strip()
        # Text that was written with no newline ends up in front of the next message.
        before, brace, rest = text.partition("{")
        try:
            data = json.loads(brace + rest)
        except (ValueError, RecursionError):
            data = {}
        is_message = "jsonrpc" in data or ("id" in data and not data.keys().isdisjoint(("result", "error")))
        if stray := before.strip() if is_message else text:
            self.stray_line = self.stray_line or quote_start(stray, _MAX_STRAY_LENGTH)
        if not is_message or not isinstance(data.get("id"), int | str):
            return None
        if "method" not in data:
            self._lines_without_response = 0
        try:
            message = types.jsonrpc_message_adapter.validate_python(data, by_name=False)
        except ValidationError:
            error = types.ErrorData(
                code=types.PARSE_ERROR, message=f"It starts with: {quote_start(text, _MAX_STRAY_LENGTH)}"
            )
            return None if "method" in data else types.JSONRPCError(jsonrpc="2.0", id=data["id"], error=error)
        if isinstance(message, types.JSONRPCError):
            self._error_code = message.error.code
        return message
