"""The installed program: its formats, its failures and what it imports."""

import json
import re
from pathlib import Path

import pytest

from rollproof_evidence.diagnostics import DEBUG_VARIABLE
from tests.support.guard import GUARD, ask_hook, make_payload, objecting_rule, parse_response, run_hook, write_call

pytestmark = pytest.mark.quick


PATCH = "*** Begin Patch\n*** Update File: /tmp/x\n*** Move to: src/a.txt\n@@\n+*** Add File: y\n*** End Patch"
CALLS = {
    "claude": [write_call("src/a.txt"), ("Task", {"subagent_type": "fixer"})],
    "codex": [
        ("apply_patch", {"command": PATCH}),
        ("shell", {"command": ["bash", "-lc", "rm src/a.txt"]}),
        ("spawn_agent", {"agent_type": "fixer"}),
    ],
    "gemini": [
        ("replace", {"file_path": "src/a.txt"}),
        ("run_shell_command", {"command": "rm ../README.md", "dir_path": "build"}),
        ("invoke_agent", {"agent_name": "fixer"}),
        ("mcp_rollproof_agent_start", {"profile": "codex"}),
    ],
    "pi": [
        ("edit", {"path": "@build/../src/a.txt"}),
        ("subagent", {"chain": [{"agent": "dev-loop"}, {"agent": "fixer"}]}),
    ],
    "opencode": [("apply_patch", {"patchText": PATCH}), ("task", {"subagent_type": "fixer"})],
}
SHELL_TOOLS = {"claude": "Bash", "codex": "Bash", "gemini": "run_shell_command", "pi": "bash", "opencode": "bash"}


@pytest.mark.parametrize("host", CALLS)
def test_each_host_is_understood_and_answered_in_its_own_format(shared_repo, host):
    def run_on_command(command):
        return run_hook(
            make_payload(shared_repo.path, (SHELL_TOOLS[host], {"command": command})), "--host", host, "--read-only"
        )

    assert all(
        objecting_rule(shared_repo.path, call, host=host) in ("READ_ONLY_FILE", "DELEGATION") for call in CALLS[host]
    )
    denied = run_on_command("git push")
    decision, reason = parse_response(denied)
    assert decision == "deny"
    assert "[READ_ONLY_GIT]" in reason
    assert "Hand the change to the `dev-loop`" in reason
    output = json.loads(denied.stdout).get("hookSpecificOutput", {})
    assert (output.get("hookEventName") == "PreToolUse") == (host in ("claude", "codex"))
    assert parse_response(run_on_command("git status")) is None
    assert parse_response(run_on_command("rm $UNSET")).decision == ("ask" if host in ("claude", "pi") else "deny")


@pytest.mark.parametrize(("value", "denies"), [("1", True), ("true", True), ("0", False), ("", False)])
def test_the_variable_turns_the_read_only_mode_on(shared_repo, value, denies):
    assert (
        bool(ask_hook(make_payload(shared_repo.path, write_call("src/a.txt")), DEVLOOPS_MAIN_AGENT_READONLY=value))
        == denies
    )


def test_the_main_thread_started_as_dev_loop_is_still_the_main_agent(shared_repo):
    assert (
        ask_hook(make_payload(shared_repo.path, write_call("a")) | {"agent_type": "dev-loop"}, "--read-only").decision
        == "deny"
    )


def test_custom_agent_names_replace_the_defaults(shared_repo):
    def may_write(agent):
        flags = ["--read-only", "--delegates=maker, builder", "--helpers", "tester"]
        return ask_hook(make_payload(shared_repo.path, write_call("a"), agent), *flags) is None

    assert [may_write(agent) for agent in ("builder", "tester", "dev-loop", "fixer")] == [True, True, False, False]


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"{not json",
        b"[]",
        b"[" * 100_000,
        {"tool_input": {}},
        {"tool_name": "Write", "tool_input": "a"},
        {"tool_name": "Bash", "tool_input": {"command": 7}},
        {"tool_name": "Write", "tool_input": {"file_path": "a\0b"}},
        {"tool_name": "Bash", "tool_input": {"command": ["ls", 7]}},
        {"tool_name": "Task", "tool_input": {"tasks": ["fixer"]}},
        {"tool_name": "Bash", "tool_input": {"command": "git -c alias.x=\\' x"}},
    ],
    ids=lambda payload: str(payload)[:40],
)
def test_bad_input_is_denied_in_the_read_only_mode(payload, home):
    decision, reason = ask_hook(payload, "--read-only")
    assert decision == "deny"
    assert "[GUARD_ERROR]" in reason
    assert "crash log" not in reason
    assert not (home / "data/crashes").exists()


def test_for_a_single_agent_an_error_is_only_shown_unless_the_gate_may_be_concerned():
    process = run_hook(b"{not json")
    assert process.returncode == 1
    assert process.stdout == b""
    assert b"not JSON" in process.stderr
    assert ask_hook(b'{"tool_name": "Bash", "tool_input": {"command": "gh pr ready').decision == "deny"


def test_a_git_that_is_missing_or_fails_denies(repo):
    call = make_payload(repo.path, write_call("build/x"))
    assert ask_hook(b"\xef\xbb\xbf" + json.dumps(call).encode(), "--read-only") is None
    assert "[GUARD_ERROR]" in ask_hook(call, "--read-only", PATH="/nonexistent").reason
    repo.write(".git/index", "damaged")
    assert "git failed" in ask_hook(call, "--read-only").reason


def test_the_hook_gives_up_before_the_host_would(repo, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("from rollproof_runtime.guard import hook\nhook.TIMEOUT_SECONDS = 1\n")
    repo.sh("rm .gitignore; mkfifo .gitignore")  # git waits on it.
    try:
        process = run_hook(make_payload(repo.path, write_call("a")), "--read-only", PYTHONPATH=str(tmp_path))
    finally:
        repo.sh(": <> .gitignore")
    assert "longer than 1 s" in parse_response(process).reason


@pytest.mark.parametrize("config", ["aliases: [", "- a", "aliases: [a]", "aliases: {land: 7}"])
def test_a_malformed_gh_configuration_is_named_and_is_not_a_crash(shared_repo, tmp_path, config):
    (tmp_path / "config.yml").write_text(config)

    response = ask_hook(make_payload(shared_repo.path, "gh land"), "--read-only", GH_CONFIG_DIR=str(tmp_path))

    assert response.decision == "deny"
    assert str(tmp_path / "config.yml") in response.reason
    assert "crash log" not in response.reason


@pytest.fixture
def buggy_guard(tmp_path):
    """The variables under which the hook's policy raises a KeyError."""
    (tmp_path / "sitecustomize.py").write_text(
        "from rollproof_runtime.guard import policy\npolicy.judge_acts = lambda *_: {}['planted bug']\n"
    )
    return {"PYTHONPATH": str(tmp_path)}


def read_crash_log(message):
    return Path(re.search(r"The crash log is (\S+\.log)", message)[1]).read_text()


@pytest.mark.parametrize(("command", "flags"), [("ls", ["--read-only"]), ("gh pr merge 7", [])])
def test_a_bug_denies_a_read_only_or_gated_call_and_names_its_crash_log(shared_repo, buggy_guard, command, flags):
    response = ask_hook(make_payload(shared_repo.path, command), *flags, **buggy_guard)

    assert response.decision == "deny"
    assert "[GUARD_ERROR]" in response.reason
    crash_log = read_crash_log(response.reason)
    assert "Traceback" in crash_log
    assert "KeyError: 'planted bug'" in crash_log


def test_a_bug_only_warns_a_single_agent_and_names_its_crash_log(shared_repo, buggy_guard):
    process = run_hook(make_payload(shared_repo.path, "ls"), **buggy_guard)

    assert process.returncode == 1
    assert process.stdout == b""
    crash_log = read_crash_log(process.stderr.decode())
    assert "KeyError: 'planted bug'" in crash_log


def test_a_bug_denies_even_if_the_crash_log_fails_too(shared_repo, buggy_guard, tmp_path):
    (tmp_path / "platformdirs.py").write_text("raise ImportError('broken installation')\n")

    response = ask_hook(make_payload(shared_repo.path, "ls"), "--read-only", **buggy_guard)

    assert response.decision == "deny"
    assert "planted bug" in response.reason
    assert "crash log" not in response.reason


def test_the_debug_log_shows_git_calls_and_suppressed_errors_and_leaves_the_response_alone(shared_repo):
    payload = make_payload(shared_repo.path, "python -c 'if'; touch src/a.txt")

    quiet = run_hook(payload, "--read-only", **{DEBUG_VARIABLE: "0"})
    debugging = run_hook(payload, "--read-only", **{DEBUG_VARIABLE: "1"})

    assert quiet.stderr == b""
    assert debugging.returncode == 0
    assert debugging.stdout == quiet.stdout
    assert b"paths: git check-ignore" in debugging.stderr
    assert b"python: The inline Python code does not parse" in debugging.stderr


def test_a_bad_flag_blocks_and_help_does_not():
    process = run_hook(b"{}", "--host", "cursor")
    assert process.returncode == 2
    assert b"--host must be one of" in process.stderr
    assert run_hook(b"", "--help").stdout.startswith(b"Usage: rollproof-guard")


@pytest.mark.parametrize(
    ("call", "slow"),
    [(write_call("src/a.txt"), {"json", "typing", "pathlib", "tree_sitter"}), ("git status | tee src/a.txt", set())],
)
def test_nothing_slow_is_imported(shared_repo, call, slow):
    def list_imports(command):
        process = run_hook(make_payload(shared_repo.path, call), command=command, PYTHONPROFILEIMPORTTIME="1")
        return {line.rpartition("|")[2].strip() for line in process.stderr.decode().splitlines()}

    guard_modules = list_imports(f"'{GUARD}' --read-only") - list_imports(
        f"'{GUARD.removesuffix('rollproof-guard')}python' -c pass"
    )
    assert "rollproof_runtime.guard.paths" in guard_modules
    assert not guard_modules & {"invoke", "pydantic", "mcp", "dataclasses", "subprocess", "rollproof_evidence", *slow}


def test_a_worker_of_our_runtime_is_the_delegate(workspace, repo, tmp_path):
    (tmp_path / "call.json").write_text(json.dumps(make_payload(repo.path, write_call("src/a.txt"))))
    script = f"'{GUARD}' --read-only < '{tmp_path}/call.json'"
    assert ask_hook(b"", command=script).decision == "deny"
    workspace.run(f"{script} > response.txt")
    assert repo.read("response.txt") == ""
