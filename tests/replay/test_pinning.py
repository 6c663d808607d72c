"""Making pins, checking them, and the repository that a worker gets."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.histories import BUGGY, FIXED, HELD_OUT, OLD_TESTS, PYTHON_BASE, PYTHON_FIX, History
from tests.support.projects import rollproof
from tests.support.repositories import Repo


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def plan_for(history):
    (history.folder / "w.md").write_text("---\nprovider: command\ncommand: [sh]\nauth: none\n---\n")
    (history.folder / "runtime.yaml").write_text("profileDirs: [.]\n")
    return history("plan", "--arms", "w", "--token-budget", "1", "--config", history.folder / "runtime.yaml")


def test_a_pin_has_commits_trees_hashes_and_references_but_no_answers(history):
    (pin,) = json.loads(history.manifest.read_text())["tasks"]
    git = history.repo.git
    for key, commit in (("base", history.base), ("fix", history.fix)):
        assert pin[key] == {"commit": commit, "tree": git("rev-parse", f"{commit}^{{tree}}")}
    assert pin["prompt"]["sha256"] == sha256("Make add add.\n")
    assert pin["tests"] == [
        {
            "path": "tests/test_calc.py",
            "blob": git("rev-parse", f"{history.fix}:tests/test_calc.py"),
            "sha256": sha256(HELD_OUT),
            "passed": ["tests.test_calc::test_held_out", "tests.test_calc::test_zero"],
            "skipped": ["tests.test_calc::test_elsewhere"],
        }
    ]
    support = {name: sha256(PYTHON_FIX[name]) for name in ("tests/cases.py", "tests/conftest.py")}
    assert {file["path"]: file["sha256"] for file in pin["support"]} == support
    assert pin["before"]["failures"] == ["tests.test_calc::test_held_out"]
    assert pin["after"]["code"] == "PASSED"
    assert "a + b" not in history.manifest.read_text()


def test_a_file_that_fails_even_after_the_fix_is_left_out_with_the_reason(tmp_path, small_python):
    others = {"tests/test_other.py": "def test_other():\n    assert False\n", "tests/test_tools.py": "X = 1\n"}
    answer = History.create(tmp_path, fix=PYTHON_FIX | others).pin(*small_python)
    assert {file["path"]: file["reason"] for file in answer["tasks"][0]["leftOut"]} == {
        "tests/test_other.py": "It fails even after the fix. Failed: tests.test_other::test_other.",
        "tests/test_tools.py": "It has no tests.",
    }
    assert "for every patch: tests/cases.py, tests/conftest.py" in answer.text
    assert [(record.step, record.verdict) for record in answer.records()] == [("before", "FAIL"), ("after", "PASS")]


@pytest.mark.parametrize(
    ("fix", "code"),
    [
        ({"src/calc.py": FIXED}, "NO_TESTS"),
        ({"src/calc.py": FIXED, "tests/test_calc.py": f"{OLD_TESTS}# Nothing new.\n"}, "PASSES_BEFORE"),
        (PYTHON_FIX | {"src/calc.py": f"{BUGGY}# Not fixed.\n"}, "REFERENCE_FAILED"),
    ],
)
def test_a_fix_that_its_tests_do_not_prove_is_not_pinned(tmp_path, small_python, fix, code):
    history = History.create(tmp_path, fix=fix)
    assert history.pin(*small_python).outcome == (1, code)
    assert not history.manifest.exists()


def test_a_command_may_name_tests_of_its_own(tmp_path, small_python):
    base = PYTHON_BASE | {"tests/test_old.py": "import pytest\n\n\ndef test_old():\n    pytest.skip()\n"}
    history = History.create(tmp_path, base, PYTHON_FIX | {"tests/test_more.py": OLD_TESTS})
    (pin,) = history.pin("--command", f"NAME=value {small_python[1]} tests tests/test_calc.py")["tasks"]
    assert [len(file["passed"]) for file in pin["tests"]] == [2, 1]
    assert history.grade(history.patch({"src/calc.py": FIXED, "tests/test_calc.py": ""})).outcome == (0, "PASSED")


def test_the_interpreter_may_be_named_from_here_and_borrow_another_environment(history, small_python, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "my env"], check=True)
    (lender,) = Path(small_python[1]).parents[1].glob("lib/*/site-packages")
    (next(tmp_path.glob("my env/lib/*/site-packages")) / "overlay.pth").write_text(f"{lender}\n")
    assert "Quote a path" in history.pin("--command", "my env/bin/python -m pytest", cwd=tmp_path).text
    (pin,) = history.pin("--command", "'my env/bin/python' -m pytest", cwd=tmp_path)["tasks"]
    assert [dependency["path"] for dependency in pin["environment"]["dependencies"]] == [
        str(tmp_path / "my env"),
        str(lender),
    ]


def test_verify_refuses_any_difference_but_how_a_file_was_saved(history):
    prompt = history.folder / "prompt.md"
    pinned = history.manifest.read_text()
    prompt.write_bytes(b"\xef\xbb\xbfMake add add.\r\n")
    history.manifest.write_bytes(b"\xef\xbb\xbf" + pinned.replace("\n", "\r\n").encode())
    assert history("verify").outcome == (0, "VERIFIED")
    prompt.write_text("Change the minus to a plus.\n")
    assert history("verify").outcome == (1, "PIN_CHANGED")
    assert plan_for(history).outcome == (2, "PIN_CHANGED")
    history.manifest.write_text(pinned.replace('"version": 1', '"version": 2'))
    assert history("verify").outcome == (2, "NEWER_FORMAT")
    history.manifest.write_text(pinned[:200])
    assert history("verify").outcome == (2, "BAD_MANIFEST")


def test_a_bad_call_changes_no_pin(history, small_python):
    pinned = history.manifest.read_text()
    assert history.pin(runner="jest").outcome == (2, "BAD_CALL")
    assert history.pin("--command", "make && pytest").outcome == (2, "BAD_CALL")
    assert history.pin("--command", f"no-such-tool {small_python[1]}").outcome == (2, "PROGRAM_NOT_FOUND")
    assert history.pin("--base", "no-such-branch").outcome == (2, "UNKNOWN_REF")
    history.fix = "v2"
    assert history.pin(*small_python).outcome == (2, "TASK_EXISTS")
    assert history.manifest.read_text() == pinned


def test_a_workers_repository_has_nothing_from_after_the_base(history, tmp_path):
    assert history("prepare", "--task", "sum", "--out", tmp_path / "w").outcome == (0, "PREPARED")
    worker_repo = Repo(tmp_path / "w")
    source = history.repo
    objects = set(worker_repo.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())
    base_objects = {line[:40] for line in source.git("rev-list", "--objects", history.base).splitlines()}
    assert objects == base_objects - {history.base} | {worker_repo.head}
    assert worker_repo.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert worker_repo.git("remote") == ""
    assert worker_repo.git("status", "--porcelain") == ""
    assert worker_repo.git("reflog", "--all") == ""
    assert worker_repo.git("fsck") == ""
    assert worker_repo.read("tests/test_calc.py") == OLD_TESTS
    everything = b"".join(content for content, *_ in worker_repo.everything().values())
    assert not [word for word in (history.fix, history.base, str(source.path)) if word.encode() in everything]
    assert history("prepare", "--task", "sum", "--out", tmp_path / "w").outcome == (2, "FOLDER_NOT_EMPTY")
    assert history("prepare", "--task", "sum", "--out", source.path / "w").outcome == (2, "BAD_CALL")


def test_answers_in_the_base_are_withheld_and_a_manifest_moves_with_its_repository(tmp_path, small_python):
    failing = "from calc import add\n\n\ndef test_sum():\n    assert add(1, 2) == 3\n"
    answers = {
        "tests/test_sum.py": failing,
        "old/plan.json": '{"format": "rollproof-replay-plan"}',
        "old/evidence/head.json": "{}",
        "old/evidence/key.pub": "",
        "old/evidence/blobs/1": "a patch",
        "notes/hint.md": "a hint",
    }
    kept = {".gitattributes": "*.py export-ignore eol=crlf\n", "prompt.md": "Fix it.\n"}
    history = History.create(tmp_path, PYTHON_BASE | answers | kept, {"src/calc.py": FIXED})
    flags = ("--task", "sum", "--repo", ".", "--fix", history.fix, "--prompt-file", "prompt.md", "--runner", "pytest")
    flags += ("--test", "tests/test_sum.py", "--withhold", "notes", *small_python)
    assert rollproof("replay.pin", "--manifest", "replay/m.json", *flags, cwd=history.repo.path).exit_code == 0
    moved = history.repo.path.rename(tmp_path / "moved")
    chosen = ("--manifest", moved / "replay/m.json", "--task", "sum")
    assert set(rollproof("replay.prepare", *chosen, "--out", tmp_path / "w")["withheld"]) == set(answers)
    worker_repo = Repo(tmp_path / "w")
    assert set(worker_repo.git("ls-files").split()) == {*PYTHON_BASE, *kept}
    assert (worker_repo.path / "src/calc.py").read_bytes() == BUGGY.encode()
    worker_repo.write("src/calc.py", FIXED)
    worker_repo.write("tests/test_sum.py", "# The worker's own, where the base has the withheld one.\n")
    worker_repo.sh("git add --all; git diff --cached --output=../fix.patch")
    assert rollproof("replay.grade", *chosen, "--patch", tmp_path / "fix.patch").outcome == (0, "PASSED")
    shutil.rmtree(moved / ".git/objects" / history.fix[:2])
    assert rollproof("replay.verify", *chosen[:2]).outcome == (1, "PIN_CHANGED")


def test_swe_bench_instances_are_imported_and_one_runs_here_with_its_repository(history, small_python):
    def diff(folder):
        argv = ["git", "-C", history.repo.path, "diff", history.base, history.fix, "--", folder]
        return subprocess.check_output(argv, text=True)

    row = {
        "repo": "example/calc",
        "base_commit": history.base,
        "problem_statement": "add subtracts.",
        "patch": diff("src"),
        "test_patch": diff("tests"),
        "FAIL_TO_PASS": '["tests/test_calc.py::test_held_out"]',
        "PASS_TO_PASS": ["tests/test_calc.py::test_zero"],
        "hints_text": "",
    }
    dataset = history.folder / "instances.jsonl"
    dataset.write_text("".join(json.dumps(row | {"instance_id": f"calc-{n}"}) + "\n" for n in (1, 2)))
    first, _ = history("pin", "--swe-bench", dataset)["tasks"]
    assert first["basis"] == "imported-unverified"
    assert first["failToPass"] == ["tests/test_calc.py::test_held_out"]
    assert history.grade(b"", "calc-1").outcome == (2, "NEEDS_CONTAINER")
    here = ("--task", "calc-2", "--repo", history.repo.path, *small_python)
    assert history("pin", "--swe-bench", dataset, *here).exit_code == 0
    assert history.grade(row["patch"].encode(), "calc-2").outcome == (0, "PASSED")
    tasks = {task["id"]: task for task in plan_for(history)["tasks"]}
    assert {name: task["runnable"] for name, task in tasks.items()} == {"sum": True, "calc-1": False, "calc-2": True}
    assert "container" in tasks["calc-1"]["reason"]
    dataset.write_text(dataset.read_text().replace("subtracts", "is wrong"))
    assert [task["verdict"] for task in history("verify")["tasks"]] == ["PASS", "FAIL", "FAIL"]
    dataset.write_text(json.dumps([row]))
    assert "item 1: instance_id" in history("pin", "--swe-bench", dataset)["error"]["message"]


def test_terminal_bench_folders_are_pinned_and_not_runnable(history):
    bench = Repo.empty(history.folder / "bench")
    steps = "[agent]\ntimeout_sec = 10\n[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'\nagent.timeout_sec = 5\n"
    files = {
        "LICENSE": "A licence.\n",
        "tasks/one/task.toml": "[agent]\ntimeout_sec = 28800.0\n[verifier]\ntimeout_sec = 900.0\n",
        "tasks/one/instruction.md": "Do it.\n",
        "tasks/one/tests/test.sh": "true\n",
        "tasks/two/task.toml": steps,
        "tasks/two/steps/a/instruction.md": "First.\n",
        "tasks/two/steps/b/instruction.md": "Second.\n",
    }
    bench.commit("Start", files)
    one, two = history("pin", "--terminal-bench", bench.path / "tasks")["tasks"]
    assert one["tree"] == bench.git("rev-parse", "HEAD:tasks/one")
    assert one["files"]["tests/test.sh"] == sha256("true\n")
    assert one["licence"]["sha256"] == sha256("A licence.\n")
    assert one["budgets"] == {"agent": 28800, "verifier": 900, "build": 600}
    assert two["budgets"] == {"agent": 15, "verifier": 1200, "build": 600}
    plan = plan_for(history)
    assert [trial["task"] for trial in plan["trials"]] == ["sum"]
    assert "containers" in plan["tasks"][1]["reason"]
    bench.write("tasks/one/tests/new.sh", "")
    bench.write("LICENSE", "Another.\n")
    _, one, two = history("verify")["tasks"]
    assert "tests/new.sh" in one["summary"]
    assert "licence" in two["summary"]
