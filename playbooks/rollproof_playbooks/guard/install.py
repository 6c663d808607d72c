"""Add the guard to each host's settings for a repository, and remove it again.

The new content of every file is planned before any file is written, so one unusable file leaves all files unchanged.
"""

import json
import os
import re
import shlex
import shutil
import sysconfig
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

from rollproof_evidence import durable
from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.guard.settings_file import BAD_HOST_SETTINGS, SettingsFile
from rollproof_runtime.guard import hook, hosts
from rollproof_runtime.guard.paths import HOOK_FILES
from rollproof_runtime.guard.settings import GuardSettings

PROGRAM = "rollproof-guard"
_TRUST_NOTES = {
    "codex": "Codex skips the hook until you trust both it and the project: open Codex here, and see /hooks.",
    "gemini": "Gemini CLI runs a project's hooks only in a trusted folder.",
}
# The hosts that read hooks from a JSON file, with the event that precedes a tool call. The others load a plugin.
_HOOK_EVENTS = {"claude": "PreToolUse", "codex": "PreToolUse", "gemini": "BeforeTool"}
_AGENT_FOLDERS = {"claude": ".claude/agents", "opencode": ".opencode/agents"}
_HOST_TIMEOUT_SECONDS = hook.TIMEOUT_SECONDS + 15
_FAIL_CLOSED_SUFFIX = " || exit 2"  # Without this, a host allows the call if the guard is missing or crashes.

FileContents = dict[Path, bytes | None]
"""The planned content of each file. None means that the file is to be removed."""


def find_guard_program() -> str:
    """Return the guard's full path. A host that is started from a desktop may have a different PATH."""
    path = shutil.which(PROGRAM, path=sysconfig.get_path("scripts")) or shutil.which(PROGRAM)
    if path is None:
        raise RollproofError(
            "NO_GUARD", f"{PROGRAM} was not found next to this Python or on PATH. Give its path with --program."
        )
    return os.path.abspath(path)


def plan_install(repo_root: Path, settings: GuardSettings, program: str, *, subagent: bool) -> FileContents:
    """Return the files that install the guard for one host. With `subagent`, add the delegate's definition."""
    host = settings.host
    hook_file = repo_root / HOOK_FILES[host]
    argv = [program, *settings.to_flags()]
    contents: FileContents = {}
    if host in _HOOK_EVENTS:
        contents[hook_file] = _replace_guard_group(hook_file, _HOOK_EVENTS[host], _build_hook_group(argv, settings))
    else:
        contents[hook_file] = _render_plugin(argv, host)
    if subagent and host in _AGENT_FOLDERS:
        path = _locate_delegate_definition(repo_root, settings)
        # A definition that already exists may be the user's own, so it is kept.
        contents[path] = path.read_bytes() if path.exists() else _render_delegate_definition(settings)
    return contents


def list_manual_steps(host: str, *, uses_delegate: bool) -> list[str]:
    """Return notes on what the user still has to do. `uses_delegate` says whether a delegate is to make changes."""
    notes = [_TRUST_NOTES[host]] if host in _TRUST_NOTES else []
    if uses_delegate and host == "codex":
        notes.append("No subagent is defined for Codex. Give it an agent role with the delegate's name.")
    elif uses_delegate and host not in _AGENT_FOLDERS:
        notes.append(f"{host} does not tell a hook which agent calls. Start its delegate with DEVLOOPS_RUN_ID set.")
    return notes


def plan_uninstall(repo_root: Path, host: str) -> FileContents:
    """Return the changes that remove the guard for one host. A delegate's definition that was edited is kept."""
    settings = read_installed_settings(repo_root, host)
    if settings is None:
        return {}
    hook_file = repo_root / HOOK_FILES[host]
    contents: FileContents = {hook_file: None}
    if host in _HOOK_EVENTS:
        contents[hook_file] = _replace_guard_group(hook_file, _HOOK_EVENTS[host], None)
    if host in _AGENT_FOLDERS:
        path = _locate_delegate_definition(repo_root, settings)
        if path.is_file() and path.read_bytes() == _render_delegate_definition(settings):
            contents[path] = None
    return contents


def read_installed_settings(repo_root: Path, host: str) -> GuardSettings | None:
    """Return the settings with which the guard is installed for a host, or None if it is not installed."""
    path = repo_root / HOOK_FILES[host]
    if not path.is_file():
        return None
    flags = _read_hook_flags(path, _HOOK_EVENTS[host]) if host in _HOOK_EVENTS else _read_plugin_flags(path, host)
    if flags is None:
        return None
    try:
        return GuardSettings.from_flags(flags)
    except ValueError as error:
        raise _bad_guard_entry(path, str(error)) from error


def write_files(repo_root: Path, contents: FileContents) -> list[Path]:
    """Write or remove the planned files, and return the paths that changed."""
    changed = [path for path, content in contents.items() if content != _read_if_exists(path)]
    for path in changed:
        content = contents[path]
        if content is not None:
            _write_keeping_mode(path, content)
        elif path.is_symlink():  # A link into the user's dotfiles stays a link, so its target is emptied instead.
            _write_keeping_mode(path, b"{}\n")
        else:
            _remove_with_empty_parents(path, repo_root)
    return changed


def _read_if_exists(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _write_keeping_mode(path: Path, content: bytes) -> None:
    """Write a file through any link. A new file gets its folder's read and write permissions."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    mode = target.stat().st_mode if target.exists() else target.parent.stat().st_mode & 0o666
    durable.write(target, content)
    target.chmod(mode)


def _remove_with_empty_parents(path: Path, repo_root: Path) -> None:
    path.unlink()
    with suppress(OSError):  # The first folder that is not empty ends the loop.
        for folder in path.relative_to(repo_root).parents[:-1]:
            (repo_root / folder).rmdir()


def _build_hook_group(argv: list[str], settings: GuardSettings) -> dict[str, Any]:
    """Return the guard's entry for a host's JSON settings."""
    command = shlex.join(argv)
    if settings.read_only:
        command += _FAIL_CLOSED_SUFFIX
    # Gemini CLI measures the timeout in milliseconds.
    timeout = _HOST_TIMEOUT_SECONDS * 1000 if settings.host == "gemini" else _HOST_TIMEOUT_SECONDS
    handler = {"type": "command", "command": command, "timeout": timeout}
    if settings.read_only and settings.host == "claude":
        handler["onFailure"] = "block"
    return {"matcher": hosts.build_tool_pattern(settings.host), "hooks": [handler]}


def _replace_guard_group(path: Path, event: str, guard_group: dict[str, Any] | None) -> bytes | None:
    """Return the file's content with the guard's entry replaced in place or added last. None removes the entry."""
    file = SettingsFile.read(path, event)
    hooks = file.data.get("hooks", {})
    groups = []
    for group in hooks.get(event, []):
        handlers = group.get("hooks", [])
        user_handlers = [handler for handler in handlers if _parse_guard_flags(handler) is None]
        if user_handlers == handlers:
            groups.append(group)
            continue
        if user_handlers:
            groups.append(group | {"hooks": user_handlers})
        if guard_group:
            groups.append(guard_group)
            guard_group = None
    if guard_group:
        groups.append(guard_group)
    return file.serialize(_set_or_drop(file.data, "hooks", _set_or_drop(hooks, event, groups)))


def _set_or_drop(mapping: dict[str, Any], key: str, value: object) -> dict[str, Any]:
    """Return a copy with `key` set to `value`, or without `key` if the value is empty."""
    if value:
        return mapping | {key: value}
    return {name: item for name, item in mapping.items() if name != key}


def _read_hook_flags(path: Path, event: str) -> list[str] | None:
    """Return the guard's flags from a host's JSON settings, or None if the file has no entry for the guard."""
    if PROGRAM.encode() not in path.read_bytes():
        return None
    for group in SettingsFile.read(path, event).data.get("hooks", {}).get(event, []):
        for handler in group.get("hooks", []):
            flags = _parse_guard_flags(handler)
            if flags is not None:
                return flags
    return None


def _read_plugin_flags(path: Path, host: str) -> list[str]:
    """Return the guard's flags from a plugin file, or the host's default flags if the file shows no command."""
    match = re.search(r"const COMMAND = (\[.*?\]);", path.read_text(errors="replace"), re.DOTALL)
    if match is None:
        return GuardSettings(host).to_flags()
    try:
        flags: list[str] = json.loads(match[1])[1:]
    except ValueError as error:
        raise _bad_guard_entry(path, f"COMMAND is not valid JSON: {error}.") from error
    if not all(isinstance(flag, str) for flag in flags):
        raise _bad_guard_entry(path, "COMMAND is not a list of strings.")
    return flags


def _bad_guard_entry(path: Path, problem: str) -> RollproofError:
    return RollproofError(BAD_HOST_SETTINGS, f"{path}: {problem} Run `rollproof guard.install` again.")


def _parse_guard_flags(handler: dict[str, Any]) -> list[str] | None:
    """Return the guard's flags if the handler is the guard's own, and otherwise None.

    A handler that names the guard as part of a larger command belongs to the user.
    """
    command = str(handler.get("command")).removesuffix(_FAIL_CLOSED_SUFFIX)
    try:
        argv = shlex.split(command)
    except ValueError as error:
        debug(f"A hook's command does not parse, so it is treated as the user's own: {error}")
        return None
    if argv and os.path.basename(argv[0]) == PROGRAM and shlex.join(argv) == command:
        return argv[1:]
    return None


def _get_delegate_name(settings: GuardSettings) -> str:
    """Return the first delegate's name without a `PLUGIN:` prefix."""
    return settings.delegates[0].split(":")[-1]


def _locate_delegate_definition(repo_root: Path, settings: GuardSettings) -> Path:
    return repo_root / _AGENT_FOLDERS[settings.host] / f"{_get_delegate_name(settings)}.md"


def _render_delegate_definition(settings: GuardSettings) -> bytes:
    host_field = f"name: {_get_delegate_name(settings)}" if settings.host == "claude" else "mode: subagent"
    helpers = ", ".join(settings.helpers) or "no other"
    return _render_templates(["dev-loop.md"], {"FIELD": host_field, "HELPERS": helpers})


def _render_plugin(argv: list[str], host: str) -> bytes:
    values = {
        "COMMAND": json.dumps(argv),
        "TOOLS": hosts.build_tool_pattern(host),
        "MILLISECONDS": str(_HOST_TIMEOUT_SECONDS * 1000),
    }
    return _render_templates(["ask.js", f"{host}.js"], values)


def _render_templates(names: list[str], values: dict[str, str]) -> bytes:
    """Join the named templates, and replace each __KEY__ with its value."""
    folder = resources.files(__package__) / "templates"
    text = "\n".join((folder / name).read_text() for name in names)
    return re.sub(r"__([A-Z]+)__", lambda match: values[match[1]], text).encode()
