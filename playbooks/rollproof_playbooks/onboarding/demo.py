"""The demo's project: a Rollproof runtime's own configuration, and a change that turns its agents on."""

import json
import sys
import tempfile
from pathlib import Path

from rollproof_evidence import home
from rollproof_playbooks.git.clone import isolated_git
from rollproof_playbooks.playbook import file
from rollproof_playbooks.playbook.file import PlaybookFile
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
_PLAYBOOK = """\
version: 1
name: enable-agents
upstream: {remote: upstream, branch: main}
change:
  source: enable-agents
  exclude: [scratch.txt]
checks:
  tests: [PYTHON, -m, unittest, discover, -s, tests]
witnesses:
  agents-on:
    run: [PYTHON, -m, unittest, tests/test_agents.py]
    files: [tests/test_agents.py]
    failsWith: "FAIL: test_agents_are_on"
forge: {kind: local}
runtime:
  start: [PYTHON, -m, rollproof_playbooks, serve, --config, runtime.yaml, --http, "{port}"]
  url: http://127.0.0.1:8765/mcp
  token: {env: ROLLPROOF_TOKEN}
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


def create() -> PlaybookFile:
    """Create the demo's project and its upstream in a new folder, and return the project's playbook."""
    demos = home.data_dir() / "demos"
    home.data_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    demos.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="demo-", dir=demos))
    project = folder / "project"
    init = ("init", "--quiet", "--template=", "--initial-branch=main")
    isolated_git(folder).run(*init, "--bare", str(folder / "upstream.git"))
    isolated_git(folder).run(*init, str(project))
    git = isolated_git(project).with_settings(("user.name", "Rollproof demo"), ("user.email", "demo@localhost"))
    git.run("remote", "add", "upstream", str(folder / "upstream.git"))

    initial_files = {
        ".gitignore": "__pycache__/\n",
        "README.md": "# A runtime's configuration\n",
        "runtime.yaml": _CONFIG.format(enabled="false"),
        "profiles/shell.md": _PROFILE,
        "tests/test_config.py": _TEST.format(name="Config", behaviour="profiles_are_found", text="profileDirs"),
    }
    _commit(git, project, "Add the runtime's configuration", initial_files)
    git.run("branch", "enable-agents")
    _commit(git, project, "Say how to run it", {"README.md": initial_files["README.md"] + "\nRun `rollproof serve`.\n"})
    git.run("push", "--quiet", "upstream", "main")
    git.run("checkout", "--quiet", "enable-agents")
    git.run("branch", "--force", "main", "HEAD")
    change = {
        "runtime.yaml": _CONFIG.format(enabled="true"),
        "tests/test_agents.py": _TEST.format(name="Agents", behaviour="agents_are_on", text="enabled: true"),
        "scratch.txt": "Committed by mistake. The playbook keeps it out.\n",
    }
    _commit(git, project, "Turn on the agent tools", change)

    (project / "profiles" / "shell.md").write_text(_PROFILE + "Uncommitted, so it stays out of the rollout.\n")
    playbook = project / file.DEFAULT_NAME
    playbook.write_text(_PLAYBOOK.replace("PYTHON", json.dumps(sys.executable)))
    return file.load(str(playbook), project)


def _commit(git: Git, project: Path, message: str, files: dict[str, str]) -> None:
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    git.run("add", "--force", "--", *files)
    git.run("commit", "--quiet", f"--message={message}")
