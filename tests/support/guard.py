"""Ways to ask the guard about a call: in this process for tables of cases, and through the installed program."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from rollproof_runtime.guard import decision, hosts
from rollproof_runtime.guard.settings import GuardSettings
from tests.support.processes import ROLLPROOF

GUARD = str(Path(ROLLPROOF).with_name("rollproof-guard"))


class HookResponse(NamedTuple):
    decision: str
    reason: str


def make_payload(folder, call, agent=None):
    """Return a hook's input. `call` is a shell command, or a tool with its input. `agent` is a subagent's type."""
    tool, tool_input = ("Bash", {"command": call}) if isinstance(call, str) else call
    payload = {"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": tool_input, "cwd": str(folder)}
    if agent:
        payload |= {"agent_id": "a1", "agent_type": agent}
    return payload


def write_call(path):
    """Return a call of Claude Code's Write tool."""
    return "Write", {"file_path": str(path), "content": "x"}


def find_objection(folder, call, agent=None, *, host="claude", read_only=True, **variables):
    """Judge a call in this process, and return the guard's objection or None."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("DEVLOOPS_")}
    hook_call = hosts.parse_call(host, make_payload(folder, call, agent))
    return decision.decide(hook_call, GuardSettings(host, read_only=read_only), inherited | variables).objection


def objecting_rule(*arguments, **options):
    """Return the name of the rule that objects to a call, or None."""
    objection = find_objection(*arguments, **options)
    return objection.rule if objection else None


def run_hook(payload, *flags, command=None, **variables):
    """Run the installed program, or the `command` that a host's settings give for it."""
    stdin = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    argv = ["/bin/sh", "-c", command] if command else [GUARD, *flags]
    return subprocess.run(argv, input=stdin, env=os.environ | variables, capture_output=True, timeout=90, check=False)


def parse_response(process):
    """Return the hook's response in any host's format, or None if it had no objection."""
    assert process.returncode == 0
    assert process.stderr == b""
    if not process.stdout:
        return None
    response = json.loads(process.stdout)
    if output := response.get("hookSpecificOutput"):
        return HookResponse(output["permissionDecision"], output["permissionDecisionReason"])
    return HookResponse(response["decision"], response["reason"])


def ask_hook(payload, *flags, **options):
    """Run the installed program, and return its response or None."""
    return parse_response(run_hook(payload, *flags, **options))
