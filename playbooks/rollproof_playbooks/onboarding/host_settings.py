"""Find and test `rollproof serve` in the settings of Claude Code, Codex and OpenCode. The settings are only read."""

import json
import os
import tomllib
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.text import count_of
from rollproof_playbooks.checks.environment import environment_without_tokens
from rollproof_runtime.process import environment

_ERROR_CODE = "HOST_SETTINGS"


class _ServerEntry(BaseModel, coerce_numbers_to_str=True):
    """One MCP server in a host's settings, with the keys of all three hosts."""

    command: str | list[str]
    args: list[str] | None = None
    env: dict[str, str] | None = None
    environment: dict[str, str] | None = None
    enabled: bool = True
    required: bool = False
    default_tools_approval_mode: str | None = None


@dataclass(frozen=True)
class HostConnection:
    """An entry for Rollproof in a host's settings file."""

    host: str
    path: Path
    entry: object
    """The entry, not yet validated. It is None if the file mentions Rollproof but cannot be parsed."""
    from_project: bool
    """Whether the file belongs to the repository, and so may have been written by someone else."""


@dataclass(frozen=True)
class _SettingsLocation:
    host: str
    path: Path
    parse: Callable[[str], Any]
    keys: tuple[str, ...]
    """The keys that lead from the top of the file to its table of MCP servers."""
    from_project: bool


def find_connections(project: Path) -> Iterator[HostConnection]:
    """Yield every entry that mentions Rollproof in the user's and the project's host settings."""
    for location in _list_locations(project):
        for entry in _read_rollproof_entries(location):
            yield HostConnection(location.host, location.path, entry, location.from_project)


def _list_locations(project: Path) -> list[_SettingsLocation]:
    home = Path.home()
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json"
    codex = Path(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml"
    opencode = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "opencode"

    def locate(host: str, path: Path, parse: Callable[[str], Any], *keys: str) -> _SettingsLocation:
        return _SettingsLocation(host, path, parse, keys, from_project=path.parent == project and path != claude)

    locations = [
        locate("claude", project / ".mcp.json", json.loads, "mcpServers"),
        locate("claude", claude, json.loads, "mcpServers"),
        locate("claude", claude, json.loads, "projects", str(project), "mcpServers"),
        locate("codex", codex, tomllib.loads, "mcp_servers"),
    ]
    for folder in (project, opencode):
        for name in ("opencode.json", "opencode.jsonc"):
            locations.append(locate("opencode", folder / name, json.loads, "mcp"))
    return locations


def _read_rollproof_entries(location: _SettingsLocation) -> list[object]:
    """Return the server entries that mention Rollproof, or a single None if the file is malformed."""
    text = location.path.read_text("utf-8-sig", errors="replace") if location.path.is_file() else ""
    if "rollproof" not in text:
        return []
    try:
        servers = _find_server_table(location.parse(text), location.keys)
    except (ValueError, RecursionError) as error:
        debug(f"Could not parse {location.path}: {error}")
        return [None]
    return [entry for name, entry in servers.items() if "command" in entry and "rollproof" in f"{name}{entry}"]


def _find_server_table(settings: object, keys: tuple[str, ...]) -> dict[str, Container[object]]:
    """Return the table of MCP servers under `keys`. Raise ValueError if the settings have another shape."""
    table = settings
    for key in keys:
        if not isinstance(table, dict):
            raise ValueError(f"expected a table that holds {key}")
        table = table.get(key, {})
    if not isinstance(table, dict) or not all(isinstance(entry, Container) for entry in table.values()):
        raise ValueError(f"expected a table of servers at {'.'.join(keys)}")
    return table


def check_connection(connection: HostConnection, project: Path) -> str:
    """Start the server as the host would, list its tools, and return a summary."""
    from rollproof_runtime import client  # The MCP SDK takes long to import.

    path = connection.path
    try:
        entry = _ServerEntry.model_validate(connection.entry)
    except ValidationError as error:
        raise UnobservableError(
            _ERROR_CODE, f"{path} is not plain JSON or TOML in the expected format, so its server was not started."
        ) from error
    if not entry.enabled:
        raise RollproofError(_ERROR_CODE, f"{path}: the server is turned off.")
    if connection.host == "codex" and not (entry.required and entry.default_tools_approval_mode == "approve"):
        raise RollproofError(
            _ERROR_CODE, f'{path}: `codex exec` needs required = true and default_tools_approval_mode = "approve".'
        )
    command = [entry.command] if isinstance(entry.command, str) else entry.command
    argv = [*command, *(entry.args or ())]
    if connection.host == "claude":
        argv = [os.path.expandvars(word) for word in argv]
    declared = (entry.env or {}) | (entry.environment or {})
    if argv[:1] == ["rollproof"] and argv[1:2] != ["serve"]:
        raise RollproofError(_ERROR_CODE, f"{path}: the first argument must be serve.")
    if connection.from_project:  # The repository's author wrote this entry, so it may start only Rollproof.
        if argv[:1] != ["rollproof"]:
            raise UnobservableError(
                _ERROR_CODE, f"{path} comes with the project and its command is not `rollproof`, so it was not run."
            )
        declared = {name: value for name, value in declared.items() if name.startswith("ROLLPROOF_")}
    inherited = environment.minimal_environment() if connection.host == "codex" else environment_without_tokens()
    variables = inherited | declared
    try:
        with client.connect(client.Endpoint(command=argv, folder=str(project), environment=variables)) as session:
            count = len(session.list_tools())
    except UnobservableError as error:
        raise RollproofError(_ERROR_CODE, f"{path}: {error.message}") from error
    return f"{path} starts Rollproof {session.version}, with {count_of(count, 'tool')}."
