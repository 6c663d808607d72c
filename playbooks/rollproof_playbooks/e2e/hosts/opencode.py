"""OpenCode as a host."""

import json

from rollproof_playbooks.e2e.hosts.interface import PATIENCE_SECONDS, HostInvocation
from rollproof_runtime.client import Endpoint

PACKAGE = "opencode-ai"
LOAD_FAILURE: str | None = None


def build_invocation(server_name: str, server: Endpoint) -> HostInvocation:
    entry: dict[str, object]
    if server.url:
        entry = {"type": "remote", "url": server.url, "oauth": False}
    else:
        entry = {"type": "local", "command": server.command}
    # `doom_loop` would stop a call that `retry` repeats on purpose.
    permission = {"*": "deny", f"{server_name}_*": "allow", "doom_loop": "allow"}
    config = {"mcp": {server_name: entry | {"timeout": PATIENCE_SECONDS * 1000}}, "permission": permission}
    return HostInvocation(["run"], {"OPENCODE_CONFIG_CONTENT": json.dumps(config)})
