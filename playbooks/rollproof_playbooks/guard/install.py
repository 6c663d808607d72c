"""Putting the guard into a repository's settings for each host, and taking it out.

Every file's new content is worked out before any is written, so a file that cannot be used changes none.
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
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.guard.settings_file import SettingsFile
from rollproof_runtime.guard import hook, hosts
from rollproof_runtime.guard.paths import HOOK_FILES
from rollproof_runtime.guard.settings import GuardSettings

PROGRAM = "rollproof-guard"
_TRUST = {
    "codex": "Codex skips the hook until you trust both it and the project: open Codex here, and see /hooks.",
    "gemini": "Gemini CLI runs a project's hooks only in a trusted folder.",
}
_EVENTS = {"claude": "PreToolUse", "codex": "PreToolUse", "gemini": "BeforeTool"}
_AGENT_FOLDERS = {"claude": ".claude/agents", "opencode": ".opencode/agents"}
_TIMEOUT_SECONDS = hook.TIMEOUT_SECONDS + 15
_FAIL_CLOSED = " || exit 2"  # A program that is gone, or crashes, would otherwise be taken for consent.

FileContents = dict[Path, bytes | None]
"""What each file is to hold. None removes it."""


def find_guard_program() -> str:
    """By its full path, since a host started from a desktop has another PATH."""
    found = shutil.which(PROGRAM, path=sysconfig.get_path("scripts")) or shutil.which(PROGRAM)
    if found is None:
        raise RollproofError("NO_GUARD", f"{PROGRAM} is not beside this Python or on PATH. Name it with --program.")
    return os.path.abspath(found)


def plan_install(top: Path, settings: GuardSettings, program: str, *, subagent: bool) -> FileContents:
    host, path = settings.host, top / HOOK_FILES[settings.host]
    argv = [program, *settings.flags()]
    contents: FileContents = {}
    if host in _EVENTS:
        command = shlex.join(argv) + _FAIL_CLOSED * settings.read_only
        handler = {
            "type": "command",
            "command": command,
            "timeout": _TIMEOUT_SECONDS * (1000 if host == "gemini" else 1),
        }
        handler |= {"onFailure": "block"} if settings.read_only and host == "claude" else {}
        contents[path] = _merged(path, host, {"matcher": hosts.tool_pattern(host), "hooks": [handler]})
    else:
        given = {"COMMAND": json.dumps(argv), "TOOLS": hosts.tool_pattern(host), "SECONDS": str(_TIMEOUT_SECONDS)}
        contents[path] = _filled([_template("ask.js"), _template(f"{host}.js")], given)
    if subagent and host in _AGENT_FOLDERS:
        definition, text = _definition(top, settings)
        contents[definition] = definition.read_bytes() if definition.exists() else text  # The user's own stays.
    return contents


def list_manual_steps(host: str, *, delegates: bool) -> list[str]:
    """What is left for the user to do. `delegates` is whether they mean to hand changes to one."""
    found = [_TRUST[host]] if host in _TRUST else []
    if delegates and host == "codex":
        found.append("No subagent is defined for Codex. Give it an agent role with the delegate's name.")
    elif delegates and host not in _AGENT_FOLDERS:
        found.append(f"{host} does not tell a hook which agent calls. Start its delegate with DEVLOOPS_RUN_ID set.")
    return found


def plan_uninstall(top: Path, host: str) -> FileContents:
    path, settings = top / HOOK_FILES[host], read_installed_settings(top, host)
    if settings is None:
        return {}
    contents: FileContents = {path: _merged(path, host, None) if host in _EVENTS else None}
    if host in _AGENT_FOLDERS:
        definition, text = _definition(top, settings)
        if definition.is_file() and definition.read_bytes() == text:
            contents[definition] = None
    return contents


def read_installed_settings(top: Path, host: str) -> GuardSettings | None:
    """What the host's settings for this repository say."""
    path = top / HOOK_FILES[host]
    if not path.is_file() or (host in _EVENTS and PROGRAM.encode() not in path.read_bytes()):
        return None
    try:
        if host not in _EVENTS:
            found = re.search(r"const COMMAND = (\[.*?\]);", path.read_text(errors="replace"), re.DOTALL)
            return GuardSettings.from_flags(json.loads(found[1])[1:]) if found else GuardSettings(host)
        groups = SettingsFile.read(path, _EVENTS[host]).data.get("hooks", {}).get(_EVENTS[host], [])
        ours = [_flags(handler) for group in groups for handler in group.get("hooks", [])]
        return next((GuardSettings.from_flags(flags) for flags in ours if flags is not None), None)
    except ValueError as error:
        raise RollproofError("BAD_HOST_SETTINGS", f"{path}: {error} Run `rollproof guard.install` again.") from error


def write_files(top: Path, contents: FileContents) -> list[Path]:
    """Returns the files that changed."""
    changed = [path for path, content in contents.items() if content != (path.read_bytes() if path.exists() else None)]
    for path in changed:
        real, content = path.resolve(), contents[path]  # A link into the user's dotfiles stays a link.
        if content is None and not path.is_symlink():
            path.unlink()
            with suppress(OSError):
                for folder in path.relative_to(top).parents[:-1]:
                    (top / folder).rmdir()
            continue
        real.parent.mkdir(parents=True, exist_ok=True)
        mode = real.stat().st_mode if real.exists() else real.parent.stat().st_mode & 0o666
        durable.write(real, b"{}\n" if content is None else content)
        real.chmod(mode)
    return changed


def _merged(path: Path, host: str, group: dict[str, Any] | None) -> bytes | None:
    """With our entry where it was, or last; with None, without it."""
    event, file = _EVENTS[host], SettingsFile.read(path, _EVENTS[host])
    groups, waiting = [], [group] if group else []
    for each in file.data.get("hooks", {}).get(event, []):
        others = [handler for handler in each.get("hooks", []) if _flags(handler) is None]
        if others == each.get("hooks", []):
            groups.append(each)
        else:
            groups += [each | {"hooks": others}] * bool(others) + waiting
            waiting = []
    hooks = _with(file.data.get("hooks", {}), event, groups + waiting)
    return file.holding(_with(file.data, "hooks", hooks))


def _with(mapping: dict[str, Any], key: str, value: object) -> dict[str, Any]:
    return mapping | {key: value} if value else {name: each for name, each in mapping.items() if name != key}


def _flags(handler: dict[str, Any]) -> list[str] | None:
    """Those that follow our program. A hook that names it among other things is the user's own, and gives None."""
    command = str(handler.get("command")).removesuffix(_FAIL_CLOSED)
    with suppress(ValueError):
        program, *flags = words = shlex.split(command)
        if os.path.basename(program) == PROGRAM and shlex.join(words) == command:
            return flags
    return None


def _definition(top: Path, settings: GuardSettings) -> tuple[Path, bytes]:
    name = settings.delegates[0].rpartition(":")[2]
    own = f"name: {name}" if settings.host == "claude" else "mode: subagent"
    given = {"KEY": own, "HELPERS": ", ".join(settings.helpers) or "no other"}
    return top / _AGENT_FOLDERS[settings.host] / f"{name}.md", _filled([_template("dev-loop.md")], given)


def _template(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text()


def _filled(templates: list[str], given: dict[str, str]) -> bytes:
    return re.sub(r"__([A-Z]+)__", lambda found: given[found[1]], "\n".join(templates)).encode()
