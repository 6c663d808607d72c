"""A check gives the verdict that a fresh clone would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.repositories import Repo

PYTHON = os.path.realpath(sys.executable)
FINDER = """
import sys
from importlib.machinery import PathFinder

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{folder!r}]) if name == "widget" else None

sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("script", ["false\ntrue\n", "false; true", "false | tail"])
def test_a_script_fails_if_any_line_or_stage_fails(project, script):
    assert project.checked(checks={"test": script}).outcome == (1, "CHECK_FAILED")
    assert project.checked(setup=[script]).outcome == (1, "SETUP_FAILED")
    assert project.checked(checks={"test": ["sh", "-c", script]}).exit_code == 0


def test_without_bash_a_failing_line_still_fails_and_a_pipe_is_refused(project, tmp_path):
    (tmp_path / "bin").mkdir()
    os.symlink(shutil.which("sh"), tmp_path / "bin/sh")
    variables = {"PATH": str(tmp_path / "bin")}

    assert project.checked(checks={"test": {"run": "false\ntrue", "env": variables}}).outcome == (1, "CHECK_FAILED")
    assert project.checked(checks={"test": {"run": "false || echo '|'", "env": variables}}).exit_code == 0
    assert project.checked(checks={"test": {"run": "false | true", "env": variables}}).outcome == (3, "BASH_REQUIRED")


@pytest.mark.parametrize("kind", ["path", "finder"])
def test_a_global_editable_install_does_not_lead_to_the_users_checkout(project, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("HOME", str(shutil.copytree(Path.home(), tmp_path / "home")))
    monkeypatch.setenv("PATH", f"{os.path.dirname(PYTHON)}:{os.environ['PATH']}")
    site = Repo(subprocess.check_output([PYTHON, "-m", "site", "--user-site"], text=True).strip())
    site.write("other_package.py", "")
    source = str(project.checkout.path / "src")
    if kind == "path":
        site.write("__editable__.widget.pth", f"{source}\n")
    else:
        site.write("__editable___widget_finder.py", FINDER.format(folder=source))
        site.write("__editable__.widget.pth", "import __editable___widget_finder\n")
    project.checkout.commit("Add the widget", {"src/widget.py": "VALUE = 1\n", ".gitignore": "__pycache__\n"})
    project.checkout.write("src/widget.py", "VALUE = 2\n")
    checks = {
        "uncommitted": f"PYTHONPATH=docs {PYTHON} -c 'import widget; assert widget.VALUE == 2'",
        "ported": f"PYTHONPATH=src {PYTHON} -c 'import other_package, widget; assert widget.VALUE == 1'",
    }

    answer = project.checked(checks=checks)

    assert answer.item("checks", "uncommitted")["verdict"] == "FAIL"
    assert answer.item("checks", "ported")["verdict"] == "PASS"


def test_a_program_that_links_into_the_users_checkout_does_not_run(project, tmp_path, monkeypatch):
    project.checkout.sh("echo '#!/bin/sh' > widget; chmod +x widget")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/widget").symlink_to(project.checkout.path / "widget")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    answer = project.checked(checks={"test": "widget"})

    assert answer.outcome == (3, "PROGRAM_NOT_FOUND")
    assert "your own checkout" in answer["summary"]


@pytest.fixture
def submodule_setup(project, tmp_path):
    library = Repo.seeded(tmp_path / "library")
    project.checkout.git("-c", "protocol.file.allow=always", "submodule", "add", library.path, "library")
    project.checkout.git("commit", "--message", "Add the library")
    return "git -c protocol.file.allow=always submodule update --init"


def test_what_a_check_does_inside_a_submodule_does_not_last(project, submodule_setup):
    def check(script):
        return project.checked(setup=submodule_setup, checks={"test": script})

    assert check("echo edited > library/README.md").outcome == (1, "TREE_CHANGED")
    assert check("grep -x readme library/README.md; touch library/new").exit_code == 0
    assert check("test ! -e library/new").exit_code == 0


def test_a_persons_edit_inside_a_submodule_is_not_overwritten(project, submodule_setup):
    project.checked(setup=submodule_setup)
    worktree = Repo(project("port")["worktree"])
    worktree.write("library/README.md", "mine\n")
    project.move_upstream({"later.txt": "later\n"})

    assert project("port").outcome == (1, "WORKTREE_DIRTY")
    assert worktree.read("library/README.md") == "mine\n"


@pytest.mark.parametrize(
    ("content", "exit_code"),
    [("a\r\n\r\nb\r\n", 0), ("a\r\nb \r\n", 1), ("a\nb\nc\r\n", 1), ("a\r\n<<<<<<< ours\r\n", 1)],
)
def test_the_diff_check_accepts_crlf_only_in_a_file_with_crlf_endings(project, content, exit_code):
    project.checkout.commit("Add a file", {"süd: 1.cs": content})

    assert project.checked().exit_code == exit_code


@pytest.mark.parametrize("place", ["config", ".gitattributes", ".git/info/attributes"])
def test_the_diff_check_follows_the_repositorys_whitespace_rules(project, place):
    project.checkout.commit("Break a line", {"docs/guide.md": "two spaces  \n"})
    if place == "config":
        project.checkout.git("config", "core.whitespace", "-trailing-space")
    elif place == ".gitattributes":
        project.checkout.commit("Allow it", {place: "*.md whitespace=-trailing-space\n"})
    else:
        project.checkout.write(place, "*.md -whitespace\n")

    assert project.checked().exit_code == 0


@pytest.mark.parametrize(
    "witness",
    [
        {"run": "sh limit.sh", "failsWith": "limit"},
        {"run": f"{sys.executable} -m pytest test_limit.py", "failsWith": "test_limit"},
        {"run": f"{sys.executable} -m pytest test_limit.py", "failsWith": "limit", "files": ["test_limit.py"]},
        {"run": f"{sys.executable} -m unittest test_limit", "failsWith": "limit", "files": ["test_limit.py"]},
    ],
    ids=["missing script", "missing test", "pytest cannot load it", "unittest cannot load it"],
)
def test_a_witness_whose_test_did_not_run_on_the_base_has_not_failed(project, witness):
    test = "import unittest, limit\n\nclass TestLimit(unittest.TestCase):\n    def test_it(self):\n        pass\n"
    project.checkout.commit("Add a limit", {"limit.sh": "true\n", "limit.py": "", "test_limit.py": test})
    project.playbook(witnesses={"limit": witness})

    answer = project("run").step("witness")

    assert answer["code"] == "WRONG_FAILURE"
    assert "its test did not run" in answer["summary"]


def test_what_a_check_writes_to_gits_config_and_refs_does_not_last(project):
    script = "git config app.ready && exit 1; git config app.ready yes; git tag v9; git checkout -b mine"
    keys = {"setup": "git config app.installed yes", "checks": {"test": f"git config app.installed; {script}"}}

    assert project.checked(**keys).exit_code == 0
    assert project.checked(**keys).exit_code == 0
