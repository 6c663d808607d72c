import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from invoke import Context

from rollproof_playbooks import ns, run_step
from tests.support.processes import ROLLPROOF, eventually
from tests.support.programs import TOOLS
from tests.support.projects import rollproof
from tests.support.repositories import Repo

INVOKE = str(Path(sys.executable).with_name("invoke"))
TOP = Path(__file__).parents[2]
STEPS = [
    "port",
    "check",
    "witness",
    "preview",
    "pr",
    "ci",
    "review",
    "ready",
    "approve",
    "merge",
    "reload",
    "schema",
    "e2e",
]


def test_the_demo_rolls_out_two_changes_and_rolls_the_second_back(tmp_path):
    answer = rollproof("demo", cwd=tmp_path)

    second, stopped, rollback, verified, listed = answer["later"]
    assert answer.exit_code == 0
    assert answer.states == dict.fromkeys(STEPS, "PASS")
    assert answer.step("port")["excluded"] == ["scratch.txt"]
    assert answer.step("e2e")["realHost"] is False
    assert second["commit"] != answer["commit"]
    assert stopped["code"] == "STOPPED_AS_EXPECTED"
    assert rollback["commit"] == verified["commit"] == answer["commit"]
    assert listed["environments"][0]["held"] is True
    server_pid = next(step["pid"] for step in rollback["steps"] if step["step"] == "reload")
    eventually(lambda: not psutil.pid_exists(server_pid))  # It stays a zombie until init collects it.
    assert rollproof("evidence.verify", "--dir", answer["evidenceDir"])["records"] == len(answer.records())
    assert Repo(answer["project"]).git("status", "--short").split() == [
        "M",
        "profiles/shell.md",
        "??",
        "enable-agents.yaml",
    ]


@pytest.mark.parametrize("task", ns.task_names)
def test_neither_help_nor_dry_runs_a_task(task, home, tmp_path):
    helped = subprocess.run([ROLLPROOF, task, "--help"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "--json" in helped.stdout
    assert rollproof("--dry", task, cwd=tmp_path).outcome == (2, "DRY_REFUSED")
    assert list(tmp_path.iterdir()) == []


def test_a_bad_call_exits_2_and_names_the_nearest():
    for call, advice in ((["stauts"], "Did you mean status?"), (["run", "--playbok", "x"], "Did you mean --playbook?")):
        answer = rollproof(*call)
        assert answer.outcome == (2, "BAD_CALL")
        assert advice in answer.text


def test_invokes_own_settings_are_not_read(project, tmp_path):
    (tmp_path / ".invoke.py").write_text("raise SystemExit(9)")
    project.playbook(checks={"fails": "false"})
    assert project("run", HOME=str(tmp_path), INVOKE_RUN_WARN="1").exit_code == 1


def test_the_tasks_work_from_a_users_tasks_file_and_from_ours(project):
    project.checkout.write("tasks.py", "from rollproof_playbooks import ns\n")
    assert project("port", program=INVOKE)["head"] == project.checkout.head
    assert project("--search-root", TOP, "status", program=INVOKE).states["port"] == "PASS"


@pytest.mark.parametrize(
    ("step", "verdict", "code", "exit_code"),
    [
        ("port", "PASS", "PORTED", 0),
        ("check", "UNKNOWN", "STEP_NOT_PROVED", 3),
        ("attest", "UNKNOWN", "STEP_NOT_PROVED", 3),
        ("no-such-step", "FAIL", "BAD_CALL", 2),
    ],
)
def test_run_step_returns_the_result_and_is_true_only_for_a_pass(project, monkeypatch, step, verdict, code, exit_code):
    monkeypatch.chdir(project.checkout.path)

    result = run_step(Context(), step, playbook=str(project.playbook_path))

    assert result.verdict == verdict
    assert result.code == code
    assert result.exit_code == exit_code
    assert result.summary
    assert bool(result) == (verdict == "PASS")


def test_the_next_line_names_the_failed_check(project):
    project.playbook(checks={"unit": "true", "types": "false"})

    answer = project("run")

    assert "Next: fix the failed check `types`, commit, then run `rollproof run --playbook" in answer.text


@pytest.mark.parametrize("coloured", [True, False])
def test_a_terminal_shows_what_is_running(project, coloured):
    project.playbook(checks={"slow": "echo working on it; sleep 1"})
    screen, terminal = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "100", "NO_COLOR": "" if coloured else "1"}
    argv, shown = [ROLLPROOF, "run", "--playbook", project.playbook_path], b""
    with subprocess.Popen(argv, cwd=project.checkout.path, stdout=terminal, env=variables), suppress(OSError):
        os.close(terminal)
        while data := os.read(screen, 4096):
            shown += data
    os.close(screen)
    assert b"slow: working on it" in shown
    assert (b"\x1b[32mPASS" in shown) == coloured


def test_doctor_names_what_is_wrong(project, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{TOOLS / 'bubblewrap/bin'}")
    assert rollproof("doctor", cwd=tmp_path).exit_code == 0
    assert project("doctor").exit_code == 0
    project.playbook(change={"source": "gone"}, checks={"lint": "no-such-program --all"})
    failed = {each["name"]: each["code"] for each in project("doctor")["checks"] if each["verdict"] != "PASS"}
    assert failed == {"source": "UNKNOWN_REF", "programs": "PROGRAM_NOT_FOUND"}
    assert rollproof("doctor", cwd=tmp_path, PATH="/nowhere").item("checks", "git")["verdict"] == "FAIL"


def test_a_flag_before_its_task_is_not_swallowed(tmp_path):
    assert rollproof("--config", tmp_path / "runtime.yaml", "doctor", cwd=tmp_path).outcome == (2, "BAD_CALL")


def test_a_forge_that_cannot_work_is_named_before_any_check(project):
    project.playbook(schema={"require": "search"})
    assert project("doctor").item("checks", "forge")["code"] == "NO_FORGE"
    assert project("run").outcome == (2, "NO_FORGE")
    assert project("status").states["port"] == "NOT_RUN"
