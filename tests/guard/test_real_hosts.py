"""The real agent programs, with the guard as guard.install leaves it and a scripted model."""

import subprocess

import pytest

from rollproof_playbooks.e2e.scripted import model
from rollproof_playbooks.e2e.scripted.script import Say, Use
from tests.support.programs import shell, wired
from tests.support.projects import rollproof

_RUN = {
    "claude": ["-p", "--permission-mode", "acceptEdits", "--allowedTools=Bash,Agent"],
    # The flags stand for the person's trust in the project, and their review under /hooks.
    "codex": ["exec", "--sandbox", "workspace-write", "--trust", "--dangerously-bypass-hook-trust"],
    "gemini": ["--approval-mode", "auto_edit", "--allowed-tools=run_shell_command", "--prompt"],
    "pi": ["--print"],
    "opencode": ["run"],
}


def run(host, repo, home, moves):
    """`moves` has each agent's calls, by a word in its prompt. Returns the results that each of them got."""
    results = {}

    def script(conversation):
        who = next(name for name in moves if name in "".join(conversation.prompts))
        results[who] = conversation.results
        return [*moves[who], Say("Done.")][min(len(conversation.results), len(moves[who]))]

    with model.serving(script) as served:
        variables = wired(host, served, home) | {"PWD": str(repo.path), "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        argv = [host, *_RUN[host], "AS-MAIN"]
        done = subprocess.run(argv, cwd=repo.path, env=variables, input="", capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return results


def install(repo, host, *flags):
    assert rollproof("guard.install", "--host", host, "--read-only", *flags, cwd=repo.path).exit_code == 0


def edits(host, repo, name, tracked):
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
        waits = {"run_in_background": False} if host == "claude" else {}
        return Use(tool, {"subagent_type": kind, "description": "A task", "prompt": prompt, **waits})

    install(repo, host, "--subagent")
    moves = {
        "AS-MAIN": [
            *edits(host, repo, "main.txt", "src/a.txt"),
            start(generic, "AS-OTHER"),
            start("dev-loop", "AS-LOOP"),
        ],
        "AS-OTHER": edits(host, repo, "generic.txt", "src2/b.txt"),
        "AS-LOOP": edits(host, repo, "delegate.txt", "README.md"),
    }
    results = run(host, repo, tmp_path / "home", moves)
    denied = {who: ["[READ_ONLY_FILE]" in result for result in got[:2]] for who, got in results.items()}
    assert denied == {"AS-MAIN": [True, True], "AS-OTHER": [True, True], "AS-LOOP": [False, False]}
    assert repo.git("status", "--porcelain", "--", ":!.*").splitlines() == ["M README.md", "?? delegate.txt"]


@pytest.mark.parametrize("host", ["codex", "gemini", "pi"])
def test_the_main_agent_reads_and_does_not_write(repo, tmp_path, host):
    install(repo, host)
    moves = [*edits(host, repo, "main.txt", "src/a.txt"), shell(host, "cat docs/guide.md; echo x > ran.log")]
    results = run(host, repo, tmp_path / "home", {"AS-MAIN": moves})["AS-MAIN"]
    assert ["[READ_ONLY_FILE]" in result for result in results] == [True, True, False]
    assert repo.git("status", "--porcelain", "--", ":!.*") == ""
    assert repo.read("ran.log") == "x\n"


@pytest.mark.parametrize("host", ["claude", "pi"])
def test_a_guard_that_is_gone_is_not_taken_for_consent(repo, tmp_path, host):
    install(repo, host, "--program", "/nonexistent/rollproof-guard")
    results = run(host, repo, tmp_path / "home", {"AS-MAIN": [shell(host, "touch main.txt")]})
    assert "rollproof-guard" in results["AS-MAIN"][0]
    assert not ((repo.path / "main.txt").exists())
