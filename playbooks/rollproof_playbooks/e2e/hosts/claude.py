"""Claude Code as a host."""

import json

from rollproof_playbooks.e2e.hosts.interface import PATIENCE_SECONDS, HostInvocation
from rollproof_runtime.client import Endpoint

PACKAGE = "@anthropic-ai/claude-code"
LOAD_FAILURE: str | None = None


def build_invocation(server_name: str, server: Endpoint) -> HostInvocation:
    entry: dict[str, object]
    if server.url:
        entry = {"type": "sse" if server.is_sse else "http", "url": server.url}
    else:
        program, *program_arguments = server.command
        entry = {"command": program, "args": program_arguments}
    config = {"mcpServers": {server_name: entry}}
    arguments = [
        f"--mcp-config={json.dumps(config)}",
        "--strict-mcp-config",
        "--tools=",
        f"--allowedTools=mcp__{server_name}",
        "--no-session-persistence",
        "--print",
    ]
    return HostInvocation(arguments, {"ENABLE_TOOL_SEARCH": "false", "MCP_TIMEOUT": str(PATIENCE_SECONDS * 1000)})
