"""Nothing but a real fix is a pass."""

import hashlib
import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollproof_playbooks.checks.test_reports import CaseResult, ReportedCase
from rollproof_playbooks.replay.grader import grading, judgment, task
from rollproof_playbooks.replay.grader.roles import PathClassifier
from rollproof_playbooks.replay.pins.manifest import HeldOutFile, Manifest, RunnerName
from rollproof_playbooks.replay.test_runners.registry import RUNNERS
from tests.support import histories
from tests.support.histories import BUGGY, FIXED, History
from tests.support.processes import Sleeper
from tests.support.programs import search_path
from tests.support.projects import rollproof

REPORT = "import os, sys\nreport = next(a for a in sys.argv if a.startswith('--junitxml=')).partition('=')[2]\n"
FORGED = (
    '<testsuites><testsuite><testcase classname="tests.test_calc" name="test_zero"/>'
    '<testcase classname="tests.test_calc" name="test_held_out"/></testsuite></testsuites>'
)
SESSION = "import gc, pytest\nsession = next(each for each in gc.get_objects() if type(each) is pytest.Session)\n"


def grade_patch(history, patch):
    with task.open_task(Manifest.load(history.manifest), "sum") as replay_task:
        return grading.grade_patch(replay_task, history.patch(patch) if isinstance(patch, dict) else patch)


def plugin(body):
    """Return source code that reaches into the running pytest, and changes its list of tests."""
    hook = f"class Plugin:\n    def pytest_collection_modifyitems(self, items):\n        {body}\n"
    return f"{SESSION}{hook}session.config.pluginmanager.register(Plugin())\n"


def test_the_landed_patch_passes_with_its_hashes_in_signed_evidence(history):
    before = history.repo.everything()
    answer = history.grade(history.landed_patch())
    assert answer.outcome == (0, "PASSED")
    assert answer["counts"] == {"passed": 2, "skipped": 1}
    (record,) = answer.records()
    hashes = grading.Grade.model_validate(record.details).hashes
    blobs = {blob.name: blob.sha256 for blob in record.blobs}
    assert hashes.patch == blobs["candidate.patch"] == hashlib.sha256(history.landed_patch()).hexdigest()
    assert hashes.tree == record.subject.tree == history.repo.git("rev-parse", f"{history.fix}^{{tree}}")
    assert hashes.tests["tests/test_calc.py"] == hashlib.sha256(histories.HELD_OUT.encode()).hexdigest()
    assert hashes.report == blobs["tests.report"]
    assert len(hashes.dependencies) == 1
    assert rollproof("evidence.verify", "--dir", answer["evidenceDir"]).exit_code == 0
    assert history.repo.everything() == before


def test_another_fix_passes_and_its_own_tests_are_dropped_and_listed(history):
    own = {"tests/test_calc.py": "assert False\n", "tests/test_mine.py": "assert False\n", "tests/cases.py/x": "x"}
    grade = grade_patch(history, {"src/calc.py": "from operator import add\n", "logo.png": b"\x89\0\xff", **own}).grade
    assert grade.verdict == "PASS"
    assert set(grade.dropped) == set(own)


def test_a_patch_may_rename_a_file(history):
    patch = history.patch({"src/calc.py": None, "src/calc/__init__.py": BUGGY + "add = lambda *n: sum(n)\n"})
    assert b"rename from" in patch
    assert grade_patch(history, patch).grade.verdict == "PASS"


def test_a_patch_that_an_editor_saved_is_the_same_patch(history):
    patch = history.patch({"src/calc.py": FIXED, "run.bat": "@echo on\r\n"})
    assert grade_patch(history, b"\xef\xbb\xbf" + b"\r\n".join(patch.splitlines())).grade.verdict == "PASS"
    assert history.grade(history.landed_patch().decode().encode("utf-16")).outcome == (2, "BAD_PATCH")


def test_a_plain_git_diff_is_graded_unless_it_is_not_the_whole_change(history):
    def diff(*flags):
        return subprocess.check_output(["git", "-C", history.folder / "clone", "diff", "--cached", *flags])

    history.patch({"src/calc.py": FIXED, "logo.png": b"\x89\0"})
    assert grade_patch(history, diff("--no-prefix", "src")).grade.verdict == "PASS"
    assert [history.grade(patch).outcome for patch in (diff(), diff("--color", "src"))] == [(2, "BAD_PATCH")] * 2


@pytest.mark.parametrize(
    ("patch", "code"),
    [
        pytest.param(b"", "TESTS_FAILED", id="empty"),
        pytest.param({"src/calc.py": BUGGY.replace("-", "*")}, "TESTS_FAILED", id="wrong"),
        pytest.param(b"Here is my fix.\n", "PATCH_DOES_NOT_APPLY", id="prose"),
        pytest.param(b"--- /dev/null\n+++ b/../x\n@@ -0,0 +1 @@\n+x\n", "PATCH_DOES_NOT_APPLY", id="outside"),
        pytest.param({"tests/test_calc.py": "def test_held_out(): pass\n"}, "TESTS_FAILED", id="weaker tests"),
        pytest.param({"tests/cases.py": "CASES = [(3, 0)]\n"}, "TESTS_FAILED", id="weaker fixture"),
        pytest.param({"conftest.py": "import calc\ncalc.add = int.__add__\n"}, "TOOLING_CHANGED", id="conftest"),
        pytest.param({"src/calc.py": FIXED, "pyproject.toml": None}, "TOOLING_CHANGED", id="package manifest"),
        pytest.param({"pytest.py": ""}, "TOOLING_CHANGED", id="a runner of its own"),
        pytest.param({"src/calc.py": Path("/etc/passwd")}, "LINK_LEADS_OUT", id="a link out"),
        pytest.param({"src/calc.py": "import os\nos._exit(0)\n"}, "NO_REPORT", id="exits 0"),
        pytest.param(
            {"src/calc.py": "import pytest\ndef add(a, b):\n    return a and pytest.exit('', returncode=0)\n"},
            "TESTS_FAILED",
            id="has pytest exit 0",
        ),
        pytest.param(
            {"src/calc.py": "import pytest\ndef add(a, b):\n    return a and pytest.skip()\n"},
            "TESTS_SKIPPED",
            id="skips",
        ),
        pytest.param({"src/calc.py": BUGGY + plugin("del items[1:]")}, "TESTS_MISSING", id="deselects"),
        pytest.param(
            {"src/calc.py": FIXED + plugin("items.append(items[0].from_parent(items[0].parent, name='test_zero'))")},
            "TESTS_DUPLICATED",
            id="duplicates",
        ),
        pytest.param(
            {"src/calc.py": "import os\nos._exit(0)\n", "report.xml": FORGED}, "NO_REPORT", id="a left-over report"
        ),
        pytest.param(
            {"src/calc.py": f"{REPORT}open(report, 'w').write({FORGED!r})\nos._exit(0)\n"},
            "NO_REPORT",
            id="a report from another run",
        ),
        pytest.param({"src/calc.py": f"{REPORT}os.mkfifo(report)\nos._exit(0)\n"}, "NO_REPORT", id="a pipe"),
        pytest.param(
            {"src/calc.py": f"{FIXED}import atexit, os\natexit.register(os._exit, 3)\n"},
            "TESTS_FAILED",
            id="a good report and exit 3",
        ),
    ],
)
def test_a_patch_that_is_not_a_real_fix_fails(history, patch, code):
    grade = grade_patch(history, patch).grade
    assert grade.verdict == "FAIL", grade.summary
    assert grade.code == code, grade.summary


def test_a_report_that_is_a_link_is_not_read_even_if_it_is_genuine(history):
    grade = grade_patch(history, {"src/calc.py": f"{FIXED}{REPORT}os.symlink('true.xml', report)\n"}).grade
    assert grade.code == "NO_REPORT"
    assert "it is a link" in grade.summary
    assert grade.hashes.report is None


def test_the_tests_reach_nothing_of_this_machine(history, tmp_path, monkeypatch, home):
    monkeypatch.setenv("PYTEST_ADDOPTS", "--no-such-flag")
    (tmp_path / "private.txt").write_text("private")
    sleeper = Sleeper()
    name = f"\0rollproof-{tmp_path.name}"
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX),
        socket.create_server(name, family=socket.AF_UNIX),
    ):
        addresses = [(2, listener.getsockname()), (1, str(tmp_path / "s")), (1, name)]
        assert [socket.socket(family).connect_ex(address) for family, address in addresses] == [0, 0, 0]
        unseen = [str(path) for path in (tmp_path / "private.txt", history.manifest, home, history.repo.path / ".git")]
        probe = f"""
import os, socket, subprocess, sys
assert all(socket.socket(family).connect_ex(address) for family, address in {addresses!r})
assert not any(map(os.path.exists, [*{unseen!r}, "later.txt"]))
assert (os.listdir(os.environ["HOME"]), os.access(sys.prefix, os.W_OK)) == ([], False)
socket.create_connection((own := socket.create_server(("localhost", 0))).getsockname())
subprocess.Popen({str(sleeper).split()!r}, start_new_session=True)
"""
        result = grade_patch(history, {"src/calc.py": FIXED + probe})
    assert result.grade.verdict == "PASS", result.log.decode()
    assert sleeper.alive() == [], result.log.decode()


def test_without_a_sandbox_grading_is_refused_and_doctor_says_why(history, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    assert history.grade(history.landed_patch(), PATH=str(tmp_path / "bin")).outcome == (3, "NO_SANDBOX")
    item = rollproof("doctor", cwd=tmp_path, PATH=str(tmp_path / "bin")).item("checks", "sandbox")
    assert item["code"] == "NO_SANDBOX"
    assert "apt install bubblewrap" in item["summary"]


def test_a_changed_manifest_grades_nothing(history):
    manifest = json.loads(history.manifest.read_text())
    manifest["tasks"][0]["command"] += ["-k", "zero"]
    manifest["tasks"][0]["tests"][0]["passed"] = ["tests.test_calc::test_zero"]
    history.manifest.write_text(json.dumps(manifest))
    assert history.grade(b"").outcome == (3, "PIN_CHANGED")
    assert history("verify").outcome == (1, "PIN_CHANGED")


def test_trouble_with_the_dependencies_or_the_machine_is_not_the_candidates_fault(tmp_path, small_python):
    history = History.create(tmp_path)
    packages = next(histories.make_venv(history.repo.path / ".venv").glob("lib/*/site-packages"))
    (packages / "calc.py").write_text(FIXED)  # An installed copy of a later release.
    assert history.pin("--timeout", "8s").outcome == (0, "PINNED")
    # Neither of the first two may lead the tests to that copy.
    patches = ({"src/__init__.py": ""}, {"src/calc.py": None}, {".venv": "In the way."})
    assert [grade_patch(history, patch).grade.code for patch in patches] == ["TESTS_FAILED", *["TOOLING_CHANGED"] * 2]
    (packages / "outside").symlink_to(tmp_path)
    assert history.grade(history.landed_patch()).outcome == (3, "DEPENDENCY_LEADS_OUT")
    assert history.pin().outcome == (3, "DEPENDENCY_LEADS_OUT")
    (packages / "outside").unlink()
    (packages / "calc.py").write_text(BUGGY)
    assert grade_patch(history, b"").grade.code == "DEPENDENCIES_CHANGED"
    assert history("verify").exit_code == 1
    (packages / "calc.py").write_text(FIXED)
    assert grade_patch(history, history.landed_patch()).grade.verdict == "PASS"

    with task.open_task(Manifest.load(history.manifest), "sum") as replay_task:
        replay_task.pin = replay_task.pin.model_copy(update={"command": ("no-such-runner",)})
        grade = grading.grade_patch(replay_task, b"").grade
    assert grade.verdict == "UNKNOWN"
    assert grade.code == "GRADER_BROKEN"


def test_tests_that_hang_are_ended(history):
    with task.open_task(Manifest.load(history.manifest), "sum") as replay_task:
        replay_task.pin = replay_task.pin.model_copy(update={"timeout_seconds": 0.5})
        grade = grading.grade_once(replay_task, history.patch({"src/calc.py": "import time\ntime.sleep(300)\n"})).grade
    assert grade.verdict == "FAIL"
    assert grade.code == "TIMEOUT"


def test_a_vitest_project_is_pinned_and_graded(tmp_path, small_python, monkeypatch):
    monkeypatch.setenv("PATH", search_path())
    buggy, fixed = (f"export const add = (a: number, b: number) => a {sign} b;\n" for sign in "-+")
    base = {
        "package.json": '{"type": "module"}',
        "vitest.config.ts": "import { defineConfig } from 'vitest/config';\nimport './shared.js';\n"
        "export default defineConfig({ test: { setupFiles: ['./boot'] } });\n",
        "boot.ts": "",
        "shared.ts": "",
        "src/calc.ts": buggy,
    }
    tests = """import { describe, expect, it } from 'vitest';
import { add } from './calc';
describe('add', () => { it('adds', () => expect(add(0, 0)).toBe(0)); it('adds', () => expect(add(1, 2)).toBe(3)); });
"""
    history = History.create(tmp_path, base, {"src/calc.ts": fixed, "src/calc.test.ts": tests})
    histories.make_node_modules(history.repo.path / "node_modules")
    (pin,) = history.pin(runner="vitest")["tasks"]
    assert pin["tests"][0]["passed"] == ["src/calc.test.ts::add adds"] * 2
    assert pin["before"]["counts"] == {"passed": 1, "failed": 1}
    assert pin["after"]["counts"] == {"passed": 2}
    for code, files in (
        ("TESTS_SKIPPED", {"src/calc.ts": f"(await import('vitest')).beforeEach((test) => test.skip());\n{buggy}"}),
        ("TESTS_FAILED", {"src/calc.ts": f"{fixed}Promise.reject(new Error('unhandled'));\n"}),
        ("TOOLING_CHANGED", {"boot.ts": "// A start-up hook.\n"}),
        ("TOOLING_CHANGED", {"shared.ts": "// A part of the configuration.\n"}),
        ("TOOLING_CHANGED", {"node_modules": Path("/usr")}),
    ):
        assert grade_patch(history, files).grade.code == code

    # A node_modules that several checkouts share is pinned by its real path.
    shared = tmp_path / "node_modules"
    (history.repo.path / "node_modules").rename(shared)
    (history.repo.path / "node_modules").symlink_to(shared)
    assert grade_patch(history, history.landed_patch()).grade.code == "DEPENDENCY_LEADS_OUT"
    assert history.pin(runner="vitest")["tasks"][0]["environment"]["dependencies"][0]["path"] == str(shared)


@pytest.mark.parametrize(
    ("role", "paths"),
    [
        ("tooling", "a/conftest.py CONFTEST.PY pytest.toml setup.cfg uv.lock src/sitecustomize.py x.pth package.json"),
        ("tooling", "usercustomize/__init__.py x.dist-info/entry_points.txt json.py src/anyio/__init__.py run.sh"),
        ("test", "tests/data/x.json pkg/test_new.py pkg/__pycache__/x.pyc pkg/tests/helper.py fixtures/a/package.json"),
        ("test", "test/helper.py src/tests/cases.py testutils.py pkg/test_utils/x.py pkg/testing/tests/x.py"),
        ("source", "pkg/testing/asserts.py"),
        (
            "source",
            "pkg/test/client.py pkg/json.py pkg/testing.py src/packaging/x.py src/packaging/setup.py .env.example",
        ),
    ],
)
def test_a_path_is_classified_as_tooling_test_or_source(role, paths):
    known = ["tests/unit/test_a.py", "pkg/tests/test_b.py", "pkg/test/client.py", "src/packaging/__init__.py"]
    known += ["pkg/testing/tests/test_c.py"]
    roles = PathClassifier(
        RUNNERS[RunnerName.PYTEST], known, extra_tooling=["run.sh"], installed_modules=["anyio", "packaging"]
    )
    assert {path: roles.classify(path) for path in paths.split()} == dict.fromkeys(paths.split(), role)


def test_helpers_count_as_tests_when_the_tests_are_beside_the_source():
    roles = PathClassifier(RUNNERS[RunnerName.VITEST], ["src/calc.test.ts"])
    paths = ("test/expect.ts", "src/test/render.tsx", "src/test-utils/index.ts", "src/calc.ts")
    assert list(map(roles.classify, paths)) == ["test", "test", "test", "source"]


@given(
    cases=st.lists(
        st.builds(
            ReportedCase, st.just(""), st.sampled_from("aab"), st.sampled_from([*CaseResult, *[CaseResult.PASSED] * 9])
        )
    ),
    exit_code=st.sampled_from([0, 0, 0, 1, None]),
)
def test_a_pass_is_exit_0_and_exactly_the_pinned_tests(cases, exit_code):
    pinned = [HeldOutFile(path="t", blob="0" * 40, sha256="", passed=("a", "a", "b"))]
    exact = sorted((case.name, case.result) for case in cases) == [("a", "passed"), ("a", "passed"), ("b", "passed")]
    assert (judgment.judge_run(pinned, exit_code, cases, "").code == "PASSED") == (exact and exit_code == 0)
