"""Codex as a host."""

import json

from rollproof_playbooks.e2e.hosts.interface import PATIENCE_SECONDS, HostInvocation
from rollproof_runtime.client import Endpoint

PACKAGE = "@openai/codex"
LOAD_FAILURE: str | None = "required MCP servers failed"


def build_invocation(server_name: str, server: Endpoint) -> HostInvocation:
    entry: dict[str, object]
    if server.url:
        entry = {"url": server.url}
    else:
        program, *program_arguments = server.command
        entry = {"command": program, "args": program_arguments}
    entry |= {"required": True, "default_tools_approval_mode": "approve"}
    entry |= {"startup_timeout_sec": PATIENCE_SECONDS, "tool_timeout_sec": PATIENCE_SECONDS}
    # `-c` takes TOML, and these values are written the same way in TOML as in JSON.
    table = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in entry.items())
    override = f"mcp_servers.{server_name}={{{table}}}"
    return HostInvocation(["exec", "--sandbox", "read-only", "--skip-git-repo-check", "--ephemeral", "-c", override])
