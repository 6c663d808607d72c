"""Each host's words for a call, and for an objection."""

import os

from rollproof_runtime.guard import acts
from rollproof_runtime.guard.policy import Objection

_CLAUDE_EDITS = {"Write": "file_path", "Edit": "file_path", "MultiEdit": "file_path", "NotebookEdit": "notebook_path"}
# For each host: its tools that run a shell, write a file and start a subagent, with the argument that says which.
_SHELLS = {
    "claude": {"Bash": "", "Monitor": ""},
    "codex": {"Bash": "workdir", "shell": "workdir", "exec_command": "workdir"},
    "gemini": {"run_shell_command": "dir_path"},
    "pi": {"bash": ""},
    "opencode": {"bash": "workdir"},
}
_EDITS = {
    "claude": _CLAUDE_EDITS,
    "codex": _CLAUDE_EDITS,
    "gemini": {"write_file": "file_path", "replace": "file_path"},
    "pi": {"write": "path", "edit": "path"},
    "opencode": {"write": "filePath", "edit": "filePath", "multiedit": "filePath"},
}
_SUBAGENTS = {
    "claude": {"Agent": "subagent_type", "Task": "subagent_type"},
    "codex": {"spawn_agent": "agent_type", "Agent": "agent_type"},
    "gemini": {"invoke_agent": "agent_name"},
    "pi": {"subagent": "agent"},
    "opencode": {"task": "subagent_type"},
}
_PATCH, _WORKTREE, _WORKER = "apply_patch", "EnterWorktree", "agent_start"
_PATCH_LINES = {"Add File": acts.Write, "Update File": acts.Write, "Move to": acts.Write, "Delete File": acts.Replace}
_CAN_ASK = ("claude", "pi")
"""Codex takes "ask" for consent. Gemini CLI does not document it, and OpenCode's plugins cannot ask."""


class HookCall:
    """A shell command, or another tool's acts."""

    def __init__(
        self, folder: str, subagent: str | None, *, command: str | None = None, found: list[acts.Act] | None = None
    ) -> None:
        self.folder = folder
        self.subagent = subagent
        self.command = command
        self.found = found or []


def tool_pattern(host: str) -> str:
    """A regular expression for the tools that the guard has to see."""
    further = {"claude": [_WORKTREE], "codex": [_PATCH], "opencode": [_PATCH]}.get(host, [])
    return f"^({'|'.join([*_SHELLS[host], *_EDITS[host], *_SUBAGENTS[host], *further, f'.*{_WORKER}'])})$"


def parse_call(host: str, payload: object) -> HookCall:
    if not isinstance(payload, dict):
        raise ValueError("the input is not a JSON object")
    tool, given = _text(payload, "tool_name"), payload.get("tool_input")
    given = given if isinstance(given, dict) else {}
    folder = os.path.abspath(_text(payload, "cwd", default=""))
    # With a type and no id, it is the main thread, started as that agent.
    subagent = _text(payload, "agent_type", default="") if payload.get("agent_id") else None
    found: list[acts.Act] = []
    if tool in _SHELLS[host]:
        folder = os.path.join(folder, _text(given, _SHELLS[host][tool], default=""))
        if tool != "Monitor" or "command" in given:  # It can also watch a socket.
            return HookCall(os.path.normpath(folder), subagent, command=_command(given))
    elif tool in _EDITS[host]:
        path = _text(given, _EDITS[host][tool])
        path = os.path.join(folder, os.path.expanduser(path.removeprefix("@") if host == "pi" else path))
        # A host may fold "link/.." as text before it opens the file, or leave that to the system.
        found = [acts.Write(each) for each in dict.fromkeys((path, os.path.normpath(path)))]
    elif tool == _PATCH:
        found = parse_patch(_text(given, "patchText", "input", "command"), folder)
    elif tool in _SUBAGENTS[host]:
        several = [*given.get("tasks", ()), *given.get("chain", ())]
        found = [_handoff(each, _SUBAGENTS[host][tool]) for each in several or [given]]
    elif tool.endswith(_WORKER):
        found = [acts.Handoff(_text(given, "profile", default=""), is_worker=True)]
    elif tool == _WORKTREE and not given.get("path"):
        found = [acts.GitChange(_WORKTREE)]
    return HookCall(folder, subagent, found=found)


def parse_patch(patch: str, folder: str) -> list[acts.Act]:
    """The files that a patch in Codex's format names."""
    lines = (line.strip().removeprefix("*** ").partition(": ") for line in patch.split("\n") if "*** " in line)
    found: list[acts.Act] = [
        _PATCH_LINES[verb](os.path.join(folder, path.strip())) for verb, _, path in lines if verb in _PATCH_LINES
    ]
    return found or [acts.Undecided("the patch names no file")]


def choose_decision(host: str, objection: Objection) -> str:
    return "ask" if objection.asks and host in _CAN_ASK else "deny"


def format_response(host: str, objection: Objection) -> dict[str, object]:
    word, reason = choose_decision(host, objection), str(objection)
    if host not in ("claude", "codex"):
        return {"decision": word, "reason": reason}
    said = {"hookEventName": "PreToolUse", "permissionDecision": word, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": said}


def _command(given: dict[str, object]) -> str:
    if isinstance(words := given.get("command"), list):
        import shlex

        return shlex.join(words)
    return _text(given, "cmd", "command")


def _handoff(given: dict[str, object], key: str) -> acts.Handoff:
    task = _text(given, "prompt", "message", "task", default="")
    name = _text(given, key, default="") or "general-purpose"
    return acts.Handoff(name, task, in_worktree=given.get("isolation") == "worktree")


def _text(given: dict[str, object], *keys: str, default: str | None = None) -> str:
    value = next((given[key] for key in keys if given.get(key) is not None), default)
    if not isinstance(value, str):
        raise ValueError(f"the input has no text for {keys[-1]}")
    return value
