"""The tasks guard.install, guard.uninstall and guard.explain."""

import json
import re

import pytest

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.guard import install as installer
from rollproof_runtime.guard.settings import GuardSettings
from tests.support.guard import GUARD, ask_hook, make_payload, run_hook, write_call
from tests.support.projects import rollproof

pytestmark = pytest.mark.quick


USER_HOOKS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./their-hook 'unclosed"}]}
SETTINGS = {"model": "x", "hooks": {"PreToolUse": [USER_HOOKS], "Stop": [USER_HOOKS]}, "env": {"NAME": "Zoë"}}


def install(repo, program=GUARD, **options):
    settings = GuardSettings(**options)
    return installer.write_files(repo.path, installer.plan_install(repo.path, settings, program, subagent=False))


def read_guard_group(repo, name=".claude/settings.json"):
    (group,) = [group for group in json.loads(repo.read(name))["hooks"]["PreToolUse"] if "rollproof" in str(group)]
    return group


def test_installing_twice_changes_nothing_and_uninstalling_leaves_no_trace(repo):
    repo.commit("Settings", {".claude/settings.json": json.dumps(SETTINGS, indent=2, ensure_ascii=False) + "\n"})
    flags = ("guard.install", "--host", "all", "--read-only", "--subagent")
    assert len(rollproof(*flags, cwd=repo.path / "src")["changed"]) == 7
    before = repo.everything()
    assert rollproof(*flags, cwd=repo.path)["changed"] == []
    assert repo.everything() == before
    merged = json.loads(repo.read(".claude/settings.json"))
    assert merged == SETTINGS | {"hooks": {"PreToolUse": [USER_HOOKS, read_guard_group(repo)], "Stop": [USER_HOOKS]}}
    assert (
        ask_hook(
            make_payload(repo.path, write_call("a")), command=read_guard_group(repo)["hooks"][0]["command"]
        ).decision
        == "deny"
    )
    tools = ("Bash", "Monitor", "NotebookEdit", "Agent", "mcp__any__agent_start", "Read", "BashOutput")
    assert [bool(re.search(read_guard_group(repo)["matcher"], tool)) for tool in tools] == [True] * 5 + [False] * 2

    assert len(rollproof("guard.uninstall", cwd=repo.path)["changed"]) == 7
    assert repo.git("status", "--porcelain") == ""
    assert repo.git("clean", "-nd") == ""
    assert rollproof("guard.uninstall", cwd=repo.path)["changed"] == []


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(SETTINGS, indent=4, ensure_ascii=False),
        json.dumps(SETTINGS, indent="\t", ensure_ascii=False) + "\n",
        "\ufeff" + json.dumps(SETTINGS, indent=2, ensure_ascii=False).replace("\n", "\r\n") + "\r\n",
    ],
)
def test_a_file_keeps_its_formatting_its_mode_and_its_link(repo, tmp_path, text):
    target = tmp_path / "dotfiles.json"
    target.write_bytes(text.encode())
    target.chmod(0o640)
    (repo.path / ".claude").mkdir()
    (repo.path / ".claude/settings.json").symlink_to(target)
    install(repo)
    assert b"rollproof-guard" in target.read_bytes()
    installer.write_files(repo.path, installer.plan_uninstall(repo.path, "claude"))
    assert target.read_bytes() == text.encode()
    assert target.stat().st_mode & 0o777 == 0o640


def test_another_mode_replaces_the_guards_entry_and_keeps_a_hook_that_was_put_beside_it(repo):
    install(repo, read_only=True, delegates=("maker",))
    assert installer.read_installed_settings(repo.path, "claude").delegates == ("maker",)
    shared = read_guard_group(repo) | {"hooks": read_guard_group(repo)["hooks"] + USER_HOOKS["hooks"]}
    repo.write(".claude/settings.json", json.dumps({"hooks": {"PreToolUse": [shared]}}))
    install(repo)
    assert [handler["command"] for handler in read_guard_group(repo)["hooks"]] == [f"{GUARD} --host claude"]
    assert "their-hook" in repo.read(".claude/settings.json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n// mine\n"a": 1}', "line 2"),
        ('{"a": 1, "a": 2}', "twice"),
        ("[]", "an object"),
        ('{"hooks": {"PreToolUse": {}}}', "list of objects"),
        ("{}".encode("utf-16"), "UTF-8"),
    ],
)
def test_settings_that_could_not_be_kept_are_refused(repo, content, cause):
    repo.write(".claude/settings.json", content)
    with pytest.raises(RollproofError, match=cause):
        install(repo)


def test_one_bad_file_or_flag_changes_nothing(repo):
    repo.commit("Settings", {".gemini/settings.json": "{,}"})
    calls = [("--host", "all"), ("--host", "cursor"), ("--delegates", "../x")]
    outcomes = [rollproof("guard.install", *flags, cwd=repo.path).outcome for flags in calls]
    assert outcomes == [(2, "BAD_HOST_SETTINGS"), (2, "BAD_CALL"), (2, "BAD_CALL")]
    assert repo.git("status", "--porcelain") == ""


def test_the_users_own_subagent_is_neither_replaced_nor_removed(repo):
    repo.write(".claude/agents/dev-loop.md", "mine")
    installer.write_files(repo.path, installer.plan_install(repo.path, GuardSettings(), GUARD, subagent=True))
    installer.write_files(repo.path, installer.plan_uninstall(repo.path, "claude"))
    assert repo.read(".claude/agents/dev-loop.md") == "mine"


def test_a_program_that_is_gone_blocks_in_the_read_only_mode(repo):
    install(repo, "/no where/it's/rollproof-guard", host="codex", read_only=True)
    process = run_hook(b"{}", command=read_guard_group(repo, ".codex/hooks.json")["hooks"][0]["command"])
    assert process.returncode == 2
    assert b"/no where/it's/rollproof-guard" in process.stderr


def test_explain_shows_the_decision_under_the_installed_settings(repo):
    def explain(*flags):
        answer = rollproof("guard.explain", *flags, cwd=repo.path)
        return answer.exit_code, answer["decision"], answer["code"]

    assert explain("--command", "rm README.md") == (0, "allow", None)
    assert explain("--command", "rm $UNSET", "--read-only") == (4, "ask", "UNDECIDED")
    install(repo, host="opencode", read_only=True, delegates=("maker",))
    assert explain("--command", "rm $UNSET") == (1, "deny", "UNDECIDED")
    assert explain("--path", "README.md") == (1, "deny", "READ_ONLY_FILE")
    assert explain("--command", "rm README.md", "--agent", "maker") == (0, "allow", None)
    assert repo.read("README.md") == "readme\n"


def test_explain_reports_a_command_that_the_guard_cannot_judge(repo):
    repo.git("config", "alias.broken", "log 'unclosed")

    answer = rollproof("guard.explain", "--command", "git broken", cwd=repo.path)

    assert answer.exit_code == 3
    assert answer["code"] == "GUARD_ERROR"
    assert "the alias `broken` does not parse" in answer.text


@pytest.mark.parametrize(
    "command", ["echo rollproof-guard >> log", "./audit /bin/rollproof-guard", "rollproof-guard | tee log", ""]
)
def test_the_users_own_hook_stays_though_it_names_the_guard(repo, command):
    text = json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}}, indent=2)
    repo.write(".claude/settings.json", text)
    assert installer.read_installed_settings(repo.path, "claude") is None
    install(repo)
    installer.write_files(repo.path, installer.plan_uninstall(repo.path, "claude"))
    assert repo.read(".claude/settings.json") == text
