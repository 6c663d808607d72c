import sys

import pytest

from tests.support.processes import ROLLPROOF
from tests.support.servers import SHELL_PROFILE

MISSING = "feature.txt: No such file"


def witnessed(project, witness, **keys):
    project.playbook(witnesses={"w": witness}, **keys)
    assert project("port").exit_code == 0
    return project("witness", LC_ALL="C")


@pytest.mark.parametrize(
    ("witness", "outcome"),
    [
        ({"run": "cat src/feature.txt"}, (0, "WITNESSED")),
        ({"run": "true"}, (1, "PASSES_ON_BASE")),
        ({"run": "test -e src/feature.txt"}, (1, "WRONG_FAILURE")),
        ({"run": "cat src/feature.txt; false"}, (1, "FAILS_ON_HEAD")),
        ({"run": "cat src/feature.txt || no-such-program"}, (3, "PROGRAM_NOT_FOUND")),
        ({"run": "cat src/feature.txt || sleep 60", "timeout": "300ms"}, (3, "TIMEOUT")),
        ({"run": "cat src/feature.txt || kill -9 $$"}, (3, "CHECK_FAILED")),
        ({"run": "cat src/feature.txt", "files": "absent"}, (2, "BAD_PLAYBOOK")),
    ],
    ids=str,
)
def test_it_must_fail_on_the_base_as_declared_and_pass_on_the_head(project, witness, outcome):
    assert witnessed(project, witness | {"failsWith": MISSING}).outcome == outcome


def test_the_base_gets_its_own_setup(project):
    witness = {"run": "cat build/feature.txt", "failsWith": MISSING}
    assert witnessed(project, witness, setup="cp -r src build").exit_code == 0
    assert witnessed(project, witness, setup="mkdir build; cp src/feature.txt build").outcome == (3, "SETUP_FAILED")


@pytest.mark.parametrize(
    ("test", "outcome"),
    [
        ("def test_it():\n    open('src/feature.txt').close()\n", (0, "WITNESSED")),
        ("open('src/feature.txt').close()\ndef test_it():\n    pass\n", (1, "WRONG_FAILURE")),
        (
            "import pytest\ndef test_it():\n    open('src/feature.txt').close()\n    pytest.skip()\n",
            (1, "FAILS_ON_HEAD"),
        ),
    ],
)
def test_a_named_test_from_the_head(project, test, outcome):
    project.checkout.commit("Test", {"tests/test_w.py": test + "def test_other():\n    pass\n"})
    run = [sys.executable, "-m", "pytest", "--junitxml=r.xml"]
    assert (
        witnessed(project, {"run": run, "files": "tests", "report": "r.xml", "failingTest": "test_it"}).outcome
        == outcome
    )


def test_the_contract_suite_as_a_witness(project):
    project.move_upstream({"p/shell.md": SHELL_PROFILE, "runtime.yaml": "profileDirs: p\nagents: {enabled: false}\n"})
    project.checkout.git("pull", "--rebase", "upstream", "main")
    project.checkout.commit("Turn agents on", {"runtime.yaml": "profileDirs: p\n"})
    run = [ROLLPROOF, "serve", "--config", "runtime.yaml"]
    answer = witnessed(project, {"suite": "contract", "run": run, "failingTest": "dirty-path"})
    assert answer.exit_code == 0
    assert [each["tests"] for each in answer["runs"]] == [{"failed": 12}, {"passed": 12}]
