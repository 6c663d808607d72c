"""OpenCode as a host."""

import json

from rollproof_playbooks.e2e.hosts.interface import HostInvocation
from rollproof_runtime.client import Endpoint


def build_invocation(server_name: str, server: Endpoint) -> HostInvocation:
    entry: dict[str, object]
    if server.url:
        entry = {"type": "remote", "url": server.url, "oauth": False}
    else:
        entry = {"type": "local", "command": server.command}
    config = {"mcp": {server_name: entry}, "permission": {"*": "deny", f"{server_name}_*": "allow"}}
    return HostInvocation(["run"], {"OPENCODE_CONFIG_CONTENT": json.dumps(config)})
