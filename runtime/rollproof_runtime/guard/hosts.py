"""Parse each host's format for a tool call, and write an objection in the host's format."""

import os

from rollproof_runtime.guard import GuardError
from rollproof_runtime.guard.acts import Act, GitChange, Handoff, Replace, Undecided, Write
from rollproof_runtime.guard.policy import Objection

ASK = "ask"
DENY = "deny"

# For each host, the tools that run a shell command, with the argument that holds the working folder, if any.
_SHELL_TOOLS = {
    "claude": {"Bash": "", "Monitor": ""},
    "codex": {"Bash": "workdir", "shell": "workdir", "exec_command": "workdir"},
    "gemini": {"run_shell_command": "dir_path"},
    "pi": {"bash": ""},
    "opencode": {"bash": "workdir"},
}
# For each host, the tools that write a file, with the argument that holds the path.
_CLAUDE_EDITS = {"Write": "file_path", "Edit": "file_path", "MultiEdit": "file_path", "NotebookEdit": "notebook_path"}
_EDIT_TOOLS = {
    "claude": _CLAUDE_EDITS,
    "codex": _CLAUDE_EDITS,
    "gemini": {"write_file": "file_path", "replace": "file_path"},
    "pi": {"write": "path", "edit": "path"},
    "opencode": {"write": "filePath", "edit": "filePath", "multiedit": "filePath"},
}
# For each host, the tools that start a subagent, with the argument that holds the subagent's type.
_SUBAGENT_TOOLS = {
    "claude": {"Agent": "subagent_type", "Task": "subagent_type"},
    "codex": {"spawn_agent": "agent_type", "Agent": "agent_type"},
    "gemini": {"invoke_agent": "agent_name"},
    "pi": {"subagent": "agent"},
    "opencode": {"task": "subagent_type"},
}
_PATCH_TOOL = "apply_patch"
_WORKTREE_TOOL = "EnterWorktree"
_WORKER_TOOL_SUFFIX = "agent_start"
_OTHER_TOOLS = {"claude": [_WORKTREE_TOOL], "codex": [_PATCH_TOOL], "opencode": [_PATCH_TOOL]}
_PATCH_HEADERS = {"Add File": Write, "Update File": Write, "Move to": Write, "Delete File": Replace}
_HOSTS_THAT_CAN_ASK = ("claude", "pi")
"""Codex treats "ask" as "allow". Gemini CLI does not document "ask", and OpenCode's plugins cannot ask."""


class HookCall:
    """A tool call that the host has sent to the hook. It holds either a shell command or another tool's acts."""

    def __init__(
        self, folder: str, subagent: str | None, *, command: str | None = None, acts: list[Act] | None = None
    ) -> None:
        self.folder = folder
        self.subagent = subagent
        """The type of the subagent that makes the call, or None for the main agent."""
        self.command = command
        self.acts = acts or []


def build_tool_pattern(host: str) -> str:
    """Return a regular expression that matches the names of the tools that the guard has to see."""
    tools = [*_SHELL_TOOLS[host], *_EDIT_TOOLS[host], *_SUBAGENT_TOOLS[host], *_OTHER_TOOLS.get(host, [])]
    tools.append(f".*{_WORKER_TOOL_SUFFIX}")
    return f"^({'|'.join(tools)})$"


def parse_call(host: str, payload: object) -> HookCall:
    """Parse the JSON value that the host sent. Raise GuardError if it is malformed."""
    if not isinstance(payload, dict):
        raise GuardError("the input is not a JSON object")
    tool = _get_text(payload, "tool_name")
    tool_input = payload.get("tool_input")
    if not isinstance(tool_input, dict):
        tool_input = {}
    folder = os.path.abspath(_get_text(payload, "cwd", default=""))
    # A call with an agent type but no agent id comes from the main thread, which was started as that agent.
    subagent = _get_text(payload, "agent_type", default="") if payload.get("agent_id") else None
    if tool not in _SHELL_TOOLS[host]:
        return HookCall(folder, subagent, acts=_parse_acts(host, tool, tool_input, folder))
    folder = os.path.normpath(os.path.join(folder, _get_text(tool_input, _SHELL_TOOLS[host][tool], default="")))
    if tool == "Monitor" and "command" not in tool_input:  # Monitor can also watch a socket.
        return HookCall(folder, subagent)
    return HookCall(folder, subagent, command=_parse_command(tool_input))


def parse_patch(patch: str, folder: str) -> list[Act]:
    """Return a write for each file that a patch in Codex's format names."""
    acts: list[Act] = []
    for line in patch.split("\n"):
        if "*** " in line:
            header, _, path = line.strip().removeprefix("*** ").partition(": ")
            if header in _PATCH_HEADERS:
                acts.append(_PATCH_HEADERS[header](os.path.join(folder, path.strip())))
    return acts or [Undecided("the patch names no file")]


def choose_decision(host: str, objection: Objection) -> str:
    """Return ASK if the objection is a question and the host can ask the user. Otherwise return DENY."""
    return ASK if objection.asks_user and host in _HOSTS_THAT_CAN_ASK else DENY


def format_response(host: str, objection: Objection) -> dict[str, object]:
    """Return the JSON object that gives the objection to the host."""
    decision = choose_decision(host, objection)
    reason = str(objection)
    if host not in ("claude", "codex"):
        return {"decision": decision, "reason": reason}
    output = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": output}


def _parse_acts(host: str, tool: str, tool_input: dict[str, object], folder: str) -> list[Act]:
    """Return the acts of any tool but a shell."""
    if tool in _EDIT_TOOLS[host]:
        path = _get_text(tool_input, _EDIT_TOOLS[host][tool])
        if host == "pi":
            path = path.removeprefix("@")
        path = os.path.join(folder, os.path.expanduser(path))
        # A host may collapse "link/.." as text before it opens the file, or leave that to the system. Judge both.
        normalized = os.path.normpath(path)
        return [Write(path)] if normalized == path else [Write(path), Write(normalized)]
    if tool == _PATCH_TOOL:
        return parse_patch(_get_text(tool_input, "patchText", "input", "command"), folder)
    if tool in _SUBAGENT_TOOLS[host]:
        requests = _get_objects(tool_input, "tasks") + _get_objects(tool_input, "chain")
        return [_parse_handoff(request, _SUBAGENT_TOOLS[host][tool]) for request in requests or [tool_input]]
    if tool.endswith(_WORKER_TOOL_SUFFIX):
        return [Handoff(_get_text(tool_input, "profile", default=""), is_worker=True)]
    if tool == _WORKTREE_TOOL and not tool_input.get("path"):
        return [GitChange(_WORKTREE_TOOL)]
    return []


def _parse_command(tool_input: dict[str, object]) -> str:
    words = tool_input.get("command")
    if not isinstance(words, list):
        return _get_text(tool_input, "cmd", "command")
    if not all(isinstance(word, str) for word in words):
        raise GuardError("the input's `command` is not a list of strings")
    import shlex

    return shlex.join(words)


def _parse_handoff(request: dict[str, object], type_key: str) -> Handoff:
    prompt = _get_text(request, "prompt", "message", "task", default="")
    name = _get_text(request, type_key, default="") or "general-purpose"
    return Handoff(name, prompt, in_worktree=request.get("isolation") == "worktree")


def _get_text(fields: dict[str, object], *keys: str, default: str | None = None) -> str:
    """Return the value of the first key that is set, which must be a string. Without a default, a key is required."""
    value = next((fields[key] for key in keys if fields.get(key) is not None), default)
    if not isinstance(value, str):
        raise GuardError(f"the input's `{keys[-1]}` is missing or is not a string")
    return value


def _get_objects(fields: dict[str, object], key: str) -> list[dict[str, object]]:
    value = fields.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise GuardError(f"the input's `{key}` is not a list of objects")
    return value
