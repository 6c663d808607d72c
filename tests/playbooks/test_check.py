import json
import os
import signal
import sys
from pathlib import Path

import pytest

from rollproof_playbooks.checks import test_reports
from tests.support.processes import Sleeper, escapes, eventually
from tests.support.repositories import Repo

pytestmark = pytest.mark.quick


PYTEST = {"run": [sys.executable, "-m", "pytest", "--junitxml=out/report.xml"], "report": "out/report.xml"}


def test_a_failure_is_named_with_its_whole_log_and_holds_back_what_needs_it(project):
    checks = {
        "bad": "seq 100000; echo the cause >&2; exit 3",
        "later": {"run": "true", "needs": "bad"},
        "fine": ["true"],
    }
    answer = project.checked(checks=checks)
    assert answer.outcome == (1, "CHECK_FAILED")
    assert answer["summary"] == "bad: Exited with code 3."
    assert [item["verdict"] for item in answer["checks"]] == ["PASS", "FAIL", "UNKNOWN", "PASS"]
    assert answer.blob(answer.item("checks", "bad")["log"]).splitlines() == [*map(str, range(1, 100001)), "the cause"]
    assert "the cause" in answer.text


def test_checks_run_side_by_side_unless_ordered(project, tmp_path):
    def wait_for_other(mine, theirs):
        return {"run": f"touch {tmp_path}/{mine}; until [ -e {tmp_path}/{theirs} ]; do sleep 0.01; done", "timeout": 20}

    last = {"run": f"rm {tmp_path}/a {tmp_path}/b", "needs": ["a", "b"]}
    assert (
        project.checked(checks={"last": last, "a": wait_for_other("a", "b"), "b": wait_for_other("b", "a")}).exit_code
        == 0
    )


def test_a_list_runs_without_a_shell(project):
    answer = project.checked(checks={"echo": ["echo", "$HOME; false", 5, True]})
    assert answer.blob(answer.item("checks", "echo")["log"]) == "$HOME; false 5 true\n"


def test_the_debug_log_shows_each_command_and_how_it_ended(project):
    project.playbook(checks={"bad": "exit 3", "slow": {"run": "sleep 60", "timeout": "100ms"}})
    project("port")
    answer = project("check", ROLLPROOF_DEBUG="1")
    assert "bad: starting `exit 3`" in answer.text
    assert "bad: exited with code 3 after" in answer.text
    assert "slow: ended without an exit code (timeout)" in answer.text


def test_whitespace_errors_fail_the_built_in_check(project):
    project.checkout.commit("Sloppy", {"src/a.txt": "trailing \n"})
    assert "git-diff-check: src/a.txt:1: trailing whitespace" in project.checked()["summary"]


@pytest.mark.parametrize("command", ["no-such-program --flag", ["no-such-program"]])
def test_a_missing_program_is_unknown_and_named(project, command):
    answer = project.checked(checks={"lint": command})
    assert answer.outcome == (3, "PROGRAM_NOT_FOUND")
    assert "no-such-program" in answer["summary"]


def test_a_hanging_check_is_killed_and_no_check_leaves_a_process(project):
    sleeper = Sleeper()
    checks = {name: f"{script}\nsleep 0.1" for name, script in escapes(sleeper).items()}
    checks["hangs"] = {"run": f"trap '' TERM; cat; setsid {sleeper} & {sleeper}", "timeout": "500ms"}
    answer = project.checked(checks=checks)
    assert answer.outcome == (1, "TIMEOUT")
    assert answer["summary"] == "hangs: Timed out after 0.5 s, and was killed."
    assert not sleeper.alive()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_killed_leaves_no_process_and_resumes(project, tmp_path, number):
    sleeper = Sleeper()
    script = (
        f"[ ! -e left ] && touch left && {{ [ -e {tmp_path}/fast ] || {{ echo x > README.md; setsid {sleeper}; }}; }}"
    )
    project.playbook(checks={"slow": script})
    with project.spawn("run") as run:
        sleeper.running()
        assert project("run").outcome == (2, "ROLLOUT_BUSY")
        assert project("status").states["check"] == "NOT_RUN"
        run.send_signal(number)
    eventually(lambda: not sleeper.alive())
    (tmp_path / "fast").touch()
    worktree = Path(project("status").step("port")["worktree"])
    if number == signal.SIGKILL:
        (worktree / "typed since").touch()
    assert [record.step for record in project("run").records()] == ["port", "check", "review"]
    assert len(list(worktree.parent.glob("port.set-aside/*/typed since"))) == (number == signal.SIGKILL)


@pytest.mark.parametrize(
    "script",
    [
        "echo x >> src/a.txt",
        "rm README.md",
        "git update-index --assume-unchanged README.md; echo x > README.md",
        "git commit -q --allow-empty -m x",
    ],
)
def test_a_check_that_changes_the_tree_has_proved_nothing(project, script):
    answer = project.checked(checks={"fixer": script})
    assert answer.outcome == (1, "TREE_CHANGED")
    assert answer.item("checks", "fixer")["verdict"] == "UNKNOWN"
    assert project.checked(checks={"clean": "grep -x a src/a.txt && grep -x readme README.md"}).exit_code == 0


def test_a_check_never_sees_files_from_an_earlier_run(project):
    project.playbook(checks={"once": "[ ! -e made ] && [ ! -e build ] && mkdir build && touch made build/cache"})
    port = Repo(project("port")["worktree"])
    assert project("check").exit_code == 0
    assert project("check").exit_code == 0
    port.write("planted", "by a person")
    assert project("check").outcome == (1, "WORKTREE_DIRTY")
    assert port.read("planted") == "by a person"


def test_setup_runs_again_only_when_its_inputs_change(project, tmp_path):
    install = f"echo >> {tmp_path}/runs; mkdir build deps; cp README.md build/; touch deps/lib"
    keys = {
        "setup": [{"run": install, "inputs": ["README.md"]}],
        "checks": {"c": "cmp README.md build/README.md && ls deps/lib"},
    }
    for files, runs in (({"src/one": "1"}, 1), ({"src/two": "2"}, 1), ({"README.md": "new\n"}, 2)):
        project.move_upstream(files)
        assert project.checked(**keys).exit_code == 0
        assert len((tmp_path / "runs").read_text()) == runs
    assert project("clean").exit_code == 0
    assert project("check").exit_code == 0
    assert len((tmp_path / "runs").read_text()) == 3


def test_a_failed_setup_runs_no_check_and_is_not_reused(project, tmp_path):
    keys = {"setup": f"mkdir half && test -e {tmp_path}/fixed", "checks": {"c": f"touch {tmp_path}/ran"}}
    assert project.checked(**keys).outcome == (1, "SETUP_FAILED")
    assert not ((tmp_path / "ran").exists())
    (tmp_path / "fixed").touch()
    assert project("check").exit_code == 0


def test_a_check_gets_no_token_and_nothing_that_leads_to_the_checkout(project, tmp_path):
    checkout = project.checkout.path
    Repo(tmp_path / "editable").write("pyvenv.cfg", "")
    Repo(tmp_path / "editable").write("lib/python3.11/site-packages/mine.pth", f"{checkout}/src\n")
    project.playbook(checks={"env": "env"})
    project("port")
    answer = project(
        "check",
        PATH=f"{checkout}/bin:{tmp_path}/editable/bin:{tmp_path}/active/bin:.:{os.defpath}",
        VIRTUAL_ENV=f"{tmp_path}/active",
        PYTHONPATH="/anywhere",
        PROJECT_ROOT=str(checkout),
        GH_TOKEN="forge-secret",
        COPY="forge-secret",
        NPM_TOKEN="registry-secret",
        KEPT="yes",
    )
    variables = dict(
        line.split("=", 1) for line in answer.blob(answer.item("checks", "env")["log"]).splitlines() if "=" in line
    )
    assert not {"VIRTUAL_ENV", "PYTHONPATH", "PROJECT_ROOT", "GH_TOKEN", "COPY"} & variables.keys()
    assert variables["PATH"] == os.defpath
    assert variables["KEPT"] == "yes"
    assert variables["NPM_TOKEN"] == "[redacted]"
    assert "ROLLPROOF_MARK" in variables
    assert not any(b"-secret" in path.read_bytes() for path in Path(answer["evidenceDir"]).rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("pass", (0, "CHECKS_PASSED")),
        ("assert False", (1, "CHECK_FAILED")),
        ("pytest.skip()", (3, "NO_TESTS")),
        ("os._exit(0)", (3, "NO_REPORT")),
        ("pytest.exit('early', returncode=0)", (1, "CHECK_FAILED")),
    ],
)
def test_with_a_report_exit_0_is_not_enough(project, body, outcome):
    project.checkout.commit("Test", {"test_it.py": f"import os, pytest\ndef test_it():\n    {body}\n"})
    stale = "mkdir out; echo '<testsuite><testcase name=\"old\"/></testsuite>' > out/report.xml"
    assert project.checked(setup=stale, checks={"tests": PYTEST}).outcome == outcome


@pytest.mark.parametrize(
    ("status", "tests", "counts"),
    [
        ("passed", ["passed", "skipped", "todo"], {"passed": 1, "skipped": 2}),
        ("failed", ["passed", "failed"], {"passed": 1, "failed": 1}),
        ("failed", [], {"error": 1}),
    ],
)
def test_a_vitest_report_is_counted_and_must_match_its_own_total(status, tests, counts):
    results = [{"ancestorTitles": ["group"], "title": "same", "status": test_status} for test_status in tests]
    report = {
        "numTotalTests": len(tests),
        "testResults": [{"name": "a.ts", "status": status, "assertionResults": results}],
    }
    assert test_reports.parse(json.dumps(report).encode()).counts() == counts
    with pytest.raises(ValueError, match="counts 9 tests"):
        test_reports.parse(json.dumps(report | {"numTotalTests": 9}).encode())


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{}",
        b"<html/>",
        b"<testsuite failures='3'><testcase name='a'/></testsuite>",
        b"<testsuite><testcase name='a'/>",
        b"<testsuite tests='2'/>",
        b"<?xml version='1.0' encoding='no-such-encoding'?><testsuite/>",
        b'{"numTotalTests": 0, "testResults": [null]}',
        b'{"numTotalTests": 1, "testResults": [{"status": "passed", "assertionResults": [{"title": "a"}]}]}',
        b'{"numTotalTests": 0, "testResults": [{"status": "failed", "assertionResults": []}]}',
    ],
)
def test_a_malformed_or_incomplete_report_is_refused(content):
    with pytest.raises(ValueError, match=r"report|counts"):
        test_reports.parse(content)


def test_cases_outside_any_suite_count():
    node_report = (
        b"<testsuites><testcase name='a'><failure/></testcase><testsuite><testcase name='b'/></testsuite></testsuites>"
    )
    assert test_reports.parse(node_report).counts() == {"failed": 1, "passed": 1}


def test_a_check_that_removes_dot_git_never_leads_us_into_a_repository_above(project, tmp_path):
    above = Repo.empty(tmp_path)
    above.commit("Dotfiles", {"notes": "committed\n", ".gitignore": "/*\n"})
    above.write("notes", "uncommitted\n")
    above.write(".git/index.lock", "")
    before = Repo(tmp_path / ".git").everything()
    assert project.checked(checks={"vandal": "rm .git"}).outcome == (3, "GIT_FAILED")
    assert above.read("notes") == "uncommitted\n"
    assert Repo(tmp_path / ".git").everything() == before
