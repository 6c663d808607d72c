"""Serve the tools over stdio, or over HTTP on loopback behind a bearer token."""

import hmac
import os
import secrets
import socket
import sys
from pathlib import Path
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.stdio import stdio_server

from rollproof_evidence import durable, home
from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.redaction import remember_secret
from rollproof_runtime import config as configuration
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.server import version
from rollproof_runtime.server.handlers import CALL_ABANDONED, ToolHandlers
from rollproof_runtime.server.tools import INSTRUCTIONS, ToolDispatcher

TOKEN_VARIABLE = "ROLLPROOF_TOKEN"
_MAX_CONCURRENT_CALLS = 512
_MAX_REQUEST_BYTES = 16 << 20


def token_path() -> Path:
    return home.config_dir() / "http-token"


def serve_stdio(config: Config) -> None:
    async def serve() -> None:
        server = _build_server(config)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(serve)
    os._exit(0)  # Do not join the threads: one may still be in a long wait, for a host that is gone.


def serve_http(config: Config, port: int) -> None:
    import uvicorn

    token_from_environment = os.environ.get(TOKEN_VARIABLE, "").strip()
    token = token_from_environment or _read_or_create_token()
    remember_secret(token)
    listener = _listen_on_loopback(port)
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    app = _build_server(config).streamable_http_app(
        json_response=True,
        stateless_http=True,
        max_request_body_size=_MAX_REQUEST_BYTES,
        auth=AuthSettings.model_validate({"issuer_url": address, "resource_server_url": None}),
        token_verifier=_SingleTokenVerifier(token),
    )
    token_source = TOKEN_VARIABLE if token_from_environment else token_path()
    print(f"Serving {address}/mcp. The token is in {token_source}.", file=sys.stderr)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])


def _read_or_create_token() -> str:
    token = durable.read_or_create(token_path(), lambda: secrets.token_urlsafe().encode()).decode().strip()
    if not token:
        raise RollproofError("BAD_TOKEN", f"{token_path()} is empty. Delete it, and Rollproof will create a new token.")
    return token


def _listen_on_loopback(port: int) -> socket.socket:
    try:
        # With the protocol left at 0, asyncio would not turn Nagle's algorithm off.
        return socket.socket(proto=socket.IPPROTO_TCP, fileno=socket.create_server(("127.0.0.1", port)).detach())
    except OSError as error:
        message = f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}."
        raise RollproofError("PORT_UNAVAILABLE", message) from error


class _SingleTokenVerifier:
    def __init__(self, token: str) -> None:
        self._token = token.encode()

    async def verify_token(self, token: str) -> AccessToken | None:
        matches = hmac.compare_digest(token.encode(), self._token)
        return AccessToken(token=token, client_id="host", scopes=[]) if matches else None


def _build_server(config: Config) -> Server[Any]:
    store = AgentStore(configuration.state_dir())
    tools = ToolDispatcher(ToolHandlers(config, store), agents_enabled=config.file.agents.enabled)
    # Long waits must not use up the threads that the stdio transport itself reads and writes with.
    limiter = anyio.CapacityLimiter(_MAX_CONCURRENT_CALLS)

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools.advertised)

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        debug(f"Tool call: {call.name}")
        if not tools.has_tool(call.name):
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {call.name}")
        read_fd, write_fd = os.pipe()
        CALL_ABANDONED.set(os.fdopen(read_fd, "rb", buffering=0))  # The file closes with the thread's context.
        try:
            return await anyio.to_thread.run_sync(
                tools.call, call.name, call.arguments or {}, limiter=limiter, abandon_on_cancel=True
            )
        finally:
            os.close(write_fd)

    return Server(
        "rollproof",
        version=version.describe_version(config),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
