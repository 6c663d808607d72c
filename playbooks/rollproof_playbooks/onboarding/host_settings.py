"""Finding `rollproof serve` in the settings of Claude Code, Codex and OpenCode. They are only read."""

import json
import os
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks.checks.environment import without_tokens
from rollproof_runtime.process import environment

_ERROR_CODE = "HOST_SETTINGS"


class _ServerEntry(BaseModel, coerce_numbers_to_str=True):
    """The keys of all three hosts."""

    command: str | list[str]
    args: list[str] | None = None
    env: dict[str, str] | None = None
    environment: dict[str, str] | None = None
    enabled: bool = True
    required: bool = False
    default_tools_approval_mode: str | None = None


@dataclass(frozen=True)
class HostConnection:
    host: str
    path: Path
    entry: object
    """None if the file names Rollproof and cannot be parsed."""
    from_project: bool


def find_connections(project: Path) -> Iterator[HostConnection]:
    home = Path.home()
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json"
    codex = Path(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml"
    opencode = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "opencode"
    places: list[tuple[str, Path, Callable[[str], Any], tuple[str, ...]]] = [
        ("claude", project / ".mcp.json", json.loads, ("mcpServers",)),
        ("claude", claude, json.loads, ("mcpServers",)),
        ("claude", claude, json.loads, ("projects", str(project), "mcpServers")),
        ("codex", codex, tomllib.loads, ("mcp_servers",)),
    ]
    for folder in (project, opencode):
        places += [("opencode", folder / name, json.loads, ("mcp",)) for name in ("opencode.json", "opencode.jsonc")]
    for host, path, parse, keys in places:
        text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
        if "rollproof" not in text:
            continue
        try:
            servers = parse(text)
            for key in keys:
                servers = servers.get(key, {})
            ours = [each for name, each in servers.items() if "command" in each and "rollproof" in f"{name}{each}"]
        except (AttributeError, TypeError, ValueError):
            ours = [None]
        yield from (HostConnection(host, path, entry, path.parent == project and path != claude) for entry in ours)


def check_connection(connection: HostConnection, project: Path) -> str:
    """Start the server as the host would, and list its tools."""
    from rollproof_runtime import client  # The MCP SDK takes long to import.

    path = connection.path
    try:
        entry = _ServerEntry.model_validate(connection.entry)
    except ValidationError as error:
        raise UnobservableError(
            _ERROR_CODE, f"{path} is not plain JSON or TOML of the usual form, and was not tried."
        ) from error
    if not entry.enabled:
        raise RollproofError(_ERROR_CODE, f"{path}: the server is turned off.")
    if connection.host == "codex" and not (entry.required and entry.default_tools_approval_mode == "approve"):
        raise RollproofError(
            _ERROR_CODE, f'{path}: `codex exec` needs required = true and default_tools_approval_mode = "approve".'
        )
    argv = [*([entry.command] if isinstance(entry.command, str) else entry.command), *(entry.args or ())]
    argv = [os.path.expandvars(word) for word in argv] if connection.host == "claude" else argv
    declared = (entry.env or {}) | (entry.environment or {})
    if argv[:1] == ["rollproof"] and argv[1:2] != ["serve"]:
        raise RollproofError(_ERROR_CODE, f"{path}: the first argument must be serve.")
    if connection.from_project:  # Whoever wrote the repository wrote this, so it may start nothing but us.
        if argv[:1] != ["rollproof"]:
            raise UnobservableError(
                _ERROR_CODE, f"{path} is the project's, and its command is not `rollproof`. It was not run."
            )
        declared = {name: value for name, value in declared.items() if name.startswith("ROLLPROOF_")}
    variables = (environment.minimal() if connection.host == "codex" else without_tokens()) | declared
    try:
        with client.connect(client.Endpoint(command=argv, folder=str(project), environment=variables)) as session:
            count = len(session.tools())
    except UnobservableError as error:
        raise RollproofError(_ERROR_CODE, f"{path}: {error.message}") from error
    return f"{path} starts Rollproof {session.version}, with {count} tool{'s' * (count != 1)}."
