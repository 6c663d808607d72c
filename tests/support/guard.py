"""Asking the guard: in this process for tables of cases, and as the installed program."""

import json
import os
import subprocess
from pathlib import Path

from rollproof_runtime.guard import decision, hosts
from rollproof_runtime.guard.settings import GuardSettings
from tests.support.processes import ROLLPROOF

GUARD = str(Path(ROLLPROOF).with_name("rollproof-guard"))


def payload(folder, call, agent=None):
    """`call` is a shell command, or a tool with its input. `agent` is the type of the subagent that makes it."""
    tool, given = ("Bash", {"command": call}) if isinstance(call, str) else call
    identity = {"agent_id": "a1", "agent_type": agent} if agent else {}
    return {"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": given, "cwd": str(folder), **identity}


def write(path):
    return "Write", {"file_path": str(path), "content": "x"}


def objection(folder, call, agent=None, *, host="claude", read_only=True, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("DEVLOOPS_")}
    read = hosts.parse_call(host, payload(folder, call, agent))
    return decision.decide(read, GuardSettings(host, read_only=read_only), inherited | variables).objection


def rule(*arguments, **options):
    """The rule that objects, or None."""
    found = objection(*arguments, **options)
    return found and found.rule


def hook(given, *flags, command=None, **variables):
    """Runs the program, or a host's `command` for it."""
    stdin = given if isinstance(given, bytes) else json.dumps(given).encode()
    argv = ["/bin/sh", "-c", command] if command else [GUARD, *flags]
    return subprocess.run(argv, input=stdin, env=os.environ | variables, capture_output=True, timeout=90, check=False)


def said(done):
    """The decision and its reason, in any host's format. None for silence."""
    assert done.returncode == 0
    assert done.stderr == b""
    if not done.stdout:
        return None
    answer = json.loads(done.stdout)
    own = answer.get("hookSpecificOutput")
    return (
        (own["permissionDecision"], own["permissionDecisionReason"]) if own else (answer["decision"], answer["reason"])
    )
