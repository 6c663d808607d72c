"""Finding `rollproof serve` in the settings of Claude Code, Codex and OpenCode. They are only read."""

import json
import os
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_runtime.process import environment


@dataclass(frozen=True)
class Connection:
    host: str
    path: Path
    entry: dict[str, Any] | None
    """None if the file names Rollproof and cannot be parsed."""


def connections(project: Path) -> Iterator[Connection]:
    home = Path.home()
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json"
    codex = Path(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml"
    opencode = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "opencode"
    places: list[tuple[str, Path, Callable[[str], Any], tuple[str, ...]]] = [
        ("claude", project / ".mcp.json", json.loads, ("mcpServers",)),
        ("claude", claude, json.loads, ("mcpServers",)),
        ("claude", claude, json.loads, ("projects", str(project), "mcpServers")),
        ("codex", codex, tomllib.loads, ("mcp_servers",)),
        *(
            ("opencode", folder / name, json.loads, ("mcp",))
            for folder in (project, opencode)
            for name in ("opencode.json", "opencode.jsonc")
        ),
    ]
    for host, path, parse, keys in places:
        text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
        if "rollproof" not in text:
            continue
        try:
            servers = parse(text)
            for key in keys:
                servers = servers.get(key, {})
            ours = [
                entry for entry in servers.values() if "serve" in (argv := _argv(entry)) and "rollproof" in str(argv)
            ]
        except (AttributeError, TypeError, ValueError):
            ours = [None]
        yield from (Connection(host, path, entry) for entry in ours)


def check(connection: Connection, project: Path) -> str:
    """Start the server as the host would, and list its tools."""
    from rollproof_runtime import client  # The MCP SDK takes long to import.

    entry, path = connection.entry, connection.path
    if entry is None:
        raise UnobservableError("HOST_SETTINGS", f"{path} cannot be read as plain JSON or TOML, so it was not tried.")
    if entry.get("enabled") is False:
        raise RollproofError("HOST_SETTINGS", f"{path}: the server is turned off.")
    if connection.host == "codex" and not (
        entry.get("required") and entry.get("default_tools_approval_mode") == "approve"
    ):
        message = f'{path}: `codex exec` needs required = true and default_tools_approval_mode = "approve".'
        raise RollproofError("HOST_SETTINGS", message)
    inherited = environment.minimal() if connection.host == "codex" else dict(os.environ)
    variables = inherited | entry.get("env", {}) | entry.get("environment", {})
    try:
        with client.connect(
            client.Endpoint(command=_argv(entry), folder=str(project), environment=variables)
        ) as session:
            count = len(session.tools())
    except UnobservableError as error:
        raise RollproofError("HOST_SETTINGS", f"{path}: {error.message}") from error
    return f"{path} starts Rollproof {session.version}, with {count} tool{'s' * (count != 1)}."


def _argv(entry: dict[str, Any]) -> list[str]:
    command = entry.get("command", [])
    return [*([command] if isinstance(command, str) else command), *entry.get("args", ())]
