"""The registry of test runners, and the rules that hold across runners."""

import subprocess
from pathlib import Path

import pytest

from rollproof_playbooks.checks.test_reports import CaseResult, ReportedCase
from rollproof_playbooks.replay.grader.roles import PathClassifier
from rollproof_playbooks.replay.grader.startup_files import find_startup_files
from rollproof_playbooks.replay.pins.manifest import RunnerName
from rollproof_playbooks.replay.pins.source import open_source
from rollproof_playbooks.replay.test_runners.interface import RunnerJob
from rollproof_playbooks.replay.test_runners.registry import RUNNERS
from tests.support.processes import ROLLPROOF
from tests.support.repositories import Repo

pytestmark = pytest.mark.quick


def make_job(*test_paths):
    return RunnerJob(Path("/tree"), test_paths, Path("/reports/report"), "run1", fix_paths=())


def test_every_runner_name_is_registered():
    assert set(RUNNERS) == set(RunnerName)


def test_the_help_of_pin_names_every_runner():
    help_text = subprocess.check_output([ROLLPROOF, "replay.pin", "--help"], text=True)

    assert [name for name in RunnerName if name not in help_text] == []


@pytest.mark.parametrize("name", RunnerName)
@pytest.mark.parametrize("path", ["package.json", "pyproject.toml", "fixtures/conftest.py", "node_modules/a.js"])
def test_the_tooling_of_any_runner_is_tooling_in_every_task(name, path):
    classifier = PathClassifier(RUNNERS[name], known_paths=[])

    assert classifier.classify(path) == "tooling"


def test_pytest_cases_get_the_names_that_pins_store():
    reported = ReportedCase("run1.tests.test_calc.TestAdd", "test_zero", CaseResult.PASSED)

    (case,) = RUNNERS[RunnerName.PYTEST].name_cases([reported], make_job("tests/test_calc.py"))

    assert case.name == "tests.test_calc.TestAdd::test_zero"
    assert case.file == "tests/test_calc.py"


def test_vitest_cases_get_the_names_that_pins_store():
    reported = ReportedCase("", "adds", CaseResult.PASSED, "/tree/calc.test.ts")

    (case,) = RUNNERS[RunnerName.VITEST].name_cases([reported], make_job("calc.test.ts"))

    assert case.name == "calc.test.ts::adds"
    assert case.file == "calc.test.ts"


@pytest.mark.parametrize(
    ("package_json", "expected"),
    [
        ('{"scripts": {"pretest": "node before.js", "test": "node run.js"}}', {"before.js", "run.js"}),
        ('{"scripts": {"test": 1}}', set()),
        ('{"scripts": []}', set()),
        ("[]", set()),
        ("not JSON", set()),
    ],
)
def test_files_that_a_package_script_names_are_startup_files(tmp_path, package_json, expected):
    repo = Repo.empty(tmp_path / "repo")
    commit = repo.commit("Start", {"package.json": package_json, "before.js": "", "run.js": "", "other.js": ""})

    with open_source(repo.path) as source:
        startup_files = find_startup_files(["npm", "test"], source, source.resolve_tree(commit))

    assert startup_files == expected
