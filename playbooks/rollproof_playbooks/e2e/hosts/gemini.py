"""Gemini CLI as a host."""

import json

from rollproof_playbooks.e2e.hosts.interface import PATIENCE_SECONDS, HostInvocation
from rollproof_runtime.client import Endpoint

PACKAGE = "@google/gemini-cli"
LOAD_FAILURE: str | None = None


def build_invocation(server_name: str, server: Endpoint) -> HostInvocation:
    entry: dict[str, object]
    if server.url:
        entry = {"url": server.url, "type": "sse" if server.is_sse else "http"}
    else:
        program, *program_arguments = server.command
        entry = {"command": program, "args": program_arguments}
    settings = {
        "mcpServers": {server_name: entry | {"trust": True, "timeout": PATIENCE_SECONDS * 1000}},
        "model": {"disableLoopDetection": True},  # A call with `retry` is repeated on purpose.
    }
    return HostInvocation(
        [f"--allowed-mcp-server-names={server_name}", "--prompt"],
        {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"},
        {".gemini/settings.json": json.dumps(settings)},
        # With no person to ask, it would hide a server's tool that is named like its own `write_file` or `replace`.
        scripted_arguments=["--approval-mode=yolo"],
    )
