"""Serving the tools over stdio, or over HTTP on loopback behind a bearer token."""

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
from rollproof_evidence.errors import RollproofError
from rollproof_runtime import config as configuration
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.server import version
from rollproof_runtime.server.handlers import CALL_ABANDONED, ToolHandlers
from rollproof_runtime.server.tools import INSTRUCTIONS, ToolDispatcher

TOKEN_VARIABLE = "ROLLPROOF_TOKEN"
_MAX_CONCURRENT_CALLS = 512


def token_path() -> Path:
    return home.config_dir() / "http-token"


def serve_stdio(config: Config) -> None:
    async def serve() -> None:
        server = _build_server(config)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(serve)
    os._exit(0)  # A thread may still be in a long wait, for a host that has gone.


def serve_http(config: Config, port: int) -> None:
    import uvicorn

    named = os.environ.get(TOKEN_VARIABLE, "").strip()
    token = named or durable.read_or_create(token_path(), lambda: secrets.token_urlsafe().encode()).decode().strip()
    if not token:
        raise RollproofError("BAD_TOKEN", f"{token_path()} is empty. Delete it to have a new token made.")
    try:
        # With the protocol left at 0, asyncio would not turn Nagle's algorithm off.
        listener = socket.socket(proto=socket.IPPROTO_TCP, fileno=socket.create_server(("127.0.0.1", port)).detach())
    except OSError as error:
        raise RollproofError(
            "PORT_UNAVAILABLE", f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}."
        ) from error
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    app = _build_server(config).streamable_http_app(
        json_response=True,
        stateless_http=True,
        max_request_body_size=16 << 20,
        auth=AuthSettings.model_validate({"issuer_url": address, "resource_server_url": None}),
        token_verifier=_SingleTokenVerifier(token),
    )
    print(
        f"Serving {address}/mcp. The token is in {TOKEN_VARIABLE if named else token_path()}.",
        file=sys.stderr,
    )
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])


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
    threads = anyio.CapacityLimiter(_MAX_CONCURRENT_CALLS)

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools.advertised)

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if not tools.has(call.name):
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {call.name}")
        abandoned, waiting = os.pipe()
        CALL_ABANDONED.set(os.fdopen(abandoned, "rb", buffering=0))  # It closes with the thread's context.
        try:
            return await anyio.to_thread.run_sync(
                tools.call, call.name, call.arguments or {}, limiter=threads, abandon_on_cancel=True
            )
        finally:
            os.close(waiting)

    return Server(
        "rollproof",
        version=version.describe_version(config),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
