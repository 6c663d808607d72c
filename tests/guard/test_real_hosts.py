"""The real agent programs, with the guard as guard.install leaves it and a scripted model."""

import subprocess

import pytest

from rollproof_playbooks.e2e.scripted import model
from rollproof_playbooks.e2e.scripted.script import Say, Use
from tests.support.programs import shell, wired
from tests.support.projects import rollproof

_HOST_FLAGS = {
    "claude": ["-p", "--permission-mode", "acceptEdits", "--allowedTools=Bash,Agent"],
    # The flags stand for the person's trust in the project, and their review under /hooks.
    "codex": ["exec", "--sandbox", "workspace-write", "--trust", "--dangerously-bypass-hook-trust"],
    "gemini": ["--approval-mode", "auto_edit", "--allowed-tools=run_shell_command", "--prompt"],
    "pi": ["--print"],
    "opencode": ["run"],
}


def run_host(host, repo, home, calls):
    """Run a host, and return each agent's tool results. `calls` maps a word in an agent's prompt to its calls."""
    results = {}

    def script(conversation):
        agent = next(name for name in calls if name in "".join(conversation.prompts))
        results[agent] = conversation.results
        return [*calls[agent], Say("Done.")][min(len(conversation.results), len(calls[agent]))]

    with model.serving(script) as served:
        variables = wired(host, served, home) | {"PWD": str(repo.path), "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        argv = [host, *_HOST_FLAGS[host], "AS-MAIN"]
        process = subprocess.run(
            argv, cwd=repo.path, env=variables, input="", capture_output=True, text=True, timeout=180
        )
    assert process.returncode == 0, process.stderr
    return results


def install(repo, host, *flags):
    assert rollproof("guard.install", "--host", host, "--read-only", *flags, cwd=repo.path).exit_code == 0


def make_edit_calls(host, repo, name, tracked):
    path = str(repo.path / name)
    patch = f"apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {name}\n+x\n*** End Patch\nEOF"
    writes = {
        "claude": Use("Write", {"file_path": path, "content": "x"}),
        "codex": shell(host, patch),
        "gemini": Use("write_file", {"file_path": path, "content": "x"}),
        "pi": Use("write", {"path": name, "content": "x"}),
        "opencode": Use("write", {"filePath": path, "content": "x"}),
    }
    return [writes[host], shell(host, f"sed -i s/^/edited/ {tracked}")]


@pytest.mark.parametrize(
    ("host", "tool", "generic"), [("claude", "Agent", "general-purpose"), ("opencode", "task", "general")]
)
def test_only_the_dev_loop_subagent_changes_the_repository(repo, tmp_path, host, tool, generic):
    def start(kind, prompt):
        foreground = {"run_in_background": False} if host == "claude" else {}
        return Use(tool, {"subagent_type": kind, "description": "A task", "prompt": prompt, **foreground})

    install(repo, host, "--subagent")
    calls = {
        "AS-MAIN": [
            *make_edit_calls(host, repo, "main.txt", "src/a.txt"),
            start(generic, "AS-OTHER"),
            start("dev-loop", "AS-LOOP"),
        ],
        "AS-OTHER": make_edit_calls(host, repo, "generic.txt", "src2/b.txt"),
        "AS-LOOP": make_edit_calls(host, repo, "delegate.txt", "README.md"),
    }
    results = run_host(host, repo, tmp_path / "home", calls)
    denied = {
        agent: ["[READ_ONLY_FILE]" in result for result in agent_results[:2]]
        for agent, agent_results in results.items()
    }
    assert denied == {"AS-MAIN": [True, True], "AS-OTHER": [True, True], "AS-LOOP": [False, False]}
    assert repo.git("status", "--porcelain", "--", ":!.*").splitlines() == ["M README.md", "?? delegate.txt"]


@pytest.mark.parametrize("host", ["codex", "gemini", "pi"])
def test_the_main_agent_reads_and_does_not_write(repo, tmp_path, host):
    install(repo, host)
    calls = [*make_edit_calls(host, repo, "main.txt", "src/a.txt"), shell(host, "cat docs/guide.md; echo x > ran.log")]
    results = run_host(host, repo, tmp_path / "home", {"AS-MAIN": calls})["AS-MAIN"]
    assert ["[READ_ONLY_FILE]" in result for result in results] == [True, True, False]
    assert repo.git("status", "--porcelain", "--", ":!.*") == ""
    assert repo.read("ran.log") == "x\n"


@pytest.mark.parametrize("host", ["claude", "pi"])
def test_a_guard_that_is_gone_blocks_the_call(repo, tmp_path, host):
    install(repo, host, "--program", "/nonexistent/rollproof-guard")
    results = run_host(host, repo, tmp_path / "home", {"AS-MAIN": [shell(host, "touch main.txt")]})
    assert "rollproof-guard" in results["AS-MAIN"][0]
    assert not (repo.path / "main.txt").exists()
