"""Codex as a host."""

import json

from rollproof_playbooks.e2e.hosts.interface import HostInvocation
from rollproof_runtime.client import Endpoint


def build_invocation(server_name: str, server: Endpoint) -> HostInvocation:
    entry: dict[str, object]
    if server.url:
        entry = {"url": server.url}
    else:
        program, *program_arguments = server.command
        entry = {"command": program, "args": program_arguments}
    entry |= {"required": True, "default_tools_approval_mode": "approve", "tool_timeout_sec": 3600}
    # `-c` takes TOML, and these values are written the same way in TOML as in JSON.
    table = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in entry.items())
    override = f"mcp_servers.{server_name}={{{table}}}"
    return HostInvocation(["exec", "--sandbox", "read-only", "--skip-git-repo-check", "--ephemeral", "-c", override])
