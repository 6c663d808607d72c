"""The demo's project: a Rollproof runtime's own configuration, a change that turns its agents on, and two more."""

import json
import socket
import sys
import tempfile
from pathlib import Path

from rollproof_evidence import home
from rollproof_playbooks.git.clone import isolated_git
from rollproof_playbooks.playbook.file import DEFAULT_NAME
from rollproof_runtime.git import Git

_CONFIG = """\
version: 1
profileDirs: [profiles]
agents: {{enabled: {enabled}}}
toolchains:
  - id: posix
    verifiers: {{written: [test, -s]}}
"""
_PROFILE = """\
---
name: shell
description: Runs the prompt as a shell script.
provider: command
command: [sh]
auth: none
---
"""
_TEST = """\
import unittest
from pathlib import Path


class {name}(unittest.TestCase):
    def test_{behaviour}(self):
        self.assertIn("{text}", Path("runtime.yaml").read_text())
"""
_SERVER = """\
import sys
from pathlib import Path

from rollproof_runtime import config
from rollproof_runtime.server import transports

transports.serve_http(config.load(Path("runtime.yaml")), int(sys.argv[1]))
"""
_PLAYBOOK = """\
version: 1
upstream: {remote: upstream, branch: main}
change: {exclude: [scratch.txt]}
checks:
  tests: [PYTHON, -m, unittest, discover, -s, tests]
preview:
  start: [PYTHON, server.py, "{port}"]
  url: "http://127.0.0.1:{port}/mcp"
  token: {env: ROLLPROOF_TOKEN}
forge: {kind: local}
environments:
  local:
    start: [PYTHON, server.py, "{port}"]
    url: http://127.0.0.1:PORT/mcp
    token: {env: ROLLPROOF_TOKEN}
"""
_CHANGE_FILE = """\
extends: rollout.yaml
witnesses:
  agents-on:
    run: [PYTHON, -m, unittest, tests/test_agents.py]
    files: [tests/test_agents.py]
    failsWith: "FAIL: test_agents_are_on"
schema:
  require: [agent_preflight, agent_reconcile, workspace_verify, agent_start.executionContract]
  annotations:
    workspace_verify: {readOnlyHint: false}
e2e:
  profile: shell
  verify: {toolchain: posix, verifier: written, args: [src/proof.txt]}
criteria:
  - {text: The change sits on upstream as it is now., steps: [port]}
  - {text: A test shows that agents were off and are on., checks: [tests], witnesses: [agents-on]}
  - {text: A host can run a bounded worker., steps: [schema, e2e]}
"""
FIRST_CHANGE = "enable-agents"
FIRST_CHANGE_FILE = f"{FIRST_CHANGE}.yaml"
SECOND_CHANGE = "second-profile"
BREAKING_CHANGE = "drop-agents"


def create() -> Path:
    """Create the demo's project and its upstream in a new folder, and return the project's folder."""
    demos = home.data_dir() / "demos"
    home.data_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    demos.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="demo-", dir=demos))
    project = folder / "project"
    init = ("init", "--quiet", "--template=", "--initial-branch=main")
    isolated_git(folder).run(*init, "--bare", str(folder / "upstream.git"))
    isolated_git(folder).run(*init, str(project))
    git = isolated_git(project)
    git.run("config", "user.name", "Rollproof demo")
    git.run("config", "user.email", "demo@localhost")
    git.run("config", "commit.gpgSign", "false")
    git.run("remote", "add", "upstream", str(folder / "upstream.git"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
    python = json.dumps(sys.executable)

    initial_files = {
        ".gitignore": "__pycache__/\n",
        "README.md": "# A runtime's configuration\n",
        DEFAULT_NAME: _PLAYBOOK.replace(":PORT", f":{port}").replace("PYTHON", python),
        "server.py": _SERVER,
        "runtime.yaml": _CONFIG.format(enabled="false"),
        "profiles/shell.md": _PROFILE,
        "tests/test_config.py": _TEST.format(name="Config", behaviour="profiles_are_found", text="profileDirs"),
    }
    _commit(git, project, "Add the runtime's configuration", initial_files)
    git.run("branch", FIRST_CHANGE)
    git.run("checkout", "--quiet", "-b", SECOND_CHANGE)
    _commit(git, project, "Add a second profile", {"profiles/posix.md": _PROFILE.replace("name: shell", "name: posix")})
    git.run("checkout", "--quiet", "main")
    _commit(
        git, project, "Say how to run it", {"README.md": initial_files["README.md"] + "\nRun `python server.py`.\n"}
    )
    git.run("push", "--quiet", "upstream", "main")
    git.run("checkout", "--quiet", FIRST_CHANGE)
    git.run("branch", "--force", "main", "HEAD")
    change = {
        "runtime.yaml": _CONFIG.format(enabled="true"),
        "tests/test_agents.py": _TEST.format(name="Agents", behaviour="agents_are_on", text="enabled: true"),
        "scratch.txt": "Committed by mistake. The playbook keeps it out.\n",
    }
    _commit(git, project, "Turn on the agent tools", change)
    git.run("checkout", "--quiet", "-b", BREAKING_CHANGE)
    git.run("rm", "--quiet", "tests/test_agents.py")
    _commit(git, project, "Turn the agent tools off again", {"runtime.yaml": _CONFIG.format(enabled="false")})
    git.run("checkout", "--quiet", FIRST_CHANGE)

    (project / "profiles" / "shell.md").write_text(_PROFILE + "Uncommitted, so it stays out of the rollout.\n")
    (project / FIRST_CHANGE_FILE).write_text(_CHANGE_FILE.replace("PYTHON", python))
    return project


def _commit(git: Git, project: Path, message: str, files: dict[str, str]) -> None:
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    git.run("add", "--force", "--", *files)
    git.run("commit", "--quiet", f"--message={message}")
