"""The real agent programs, as tests/programs/install put them into .tools."""

import json
import os
from pathlib import Path

import pytest

from rollproof_playbooks.e2e.scripted import wiring
from rollproof_playbooks.e2e.scripted.script import Use
from tests.support.processes import ROLLPROOF

TOOLS = Path(__file__).parents[2] / ".tools"
WORKERS = ["claude", "codex", "gemini", "pi", "opencode"]
HOSTS = ["claude", "codex", "opencode", "gemini"]
_SHELLS = {
    "claude": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "gemini": ("run_shell_command", "command"),
    "pi": ("bash", "command"),
    "opencode": ("bash", "command"),
}


def search_path():
    if not (TOOLS / "installed.json").exists():
        pytest.skip("the agent programs are not installed: see tests/programs/install")
    ours = [TOOLS / "node_modules/.bin", *TOOLS.glob("*/bin"), Path(ROLLPROOF).parent]
    return os.pathsep.join([*map(str, ours), os.environ["PATH"]])


def wired(program, model, home):
    return wiring.wire(program, model.url, home) | {"PATH": search_path()}


def shell(program, command):
    tool, key = _SHELLS[program]
    return Use(tool, {key: command} | ({"yield_time_ms": 30_000} if program == "codex" else {}))


def write_profile(folder, program, **settings):
    """Named `worker`. Gemini CLI has no shell in the mode that it is given, unless its profile allows one."""
    if program == "gemini":
        settings["command"] = ["gemini", "--allowed-tools=run_shell_command"]
    (folder / "profiles").mkdir(parents=True, exist_ok=True)
    front = json.dumps({"provider": program, "passEnv": ["SCRIPTED_KEY", "npm_config_offline"], **settings})
    (folder / "profiles/worker.md").write_text(f"---\n{front}\n---\nThe brief.\n")
