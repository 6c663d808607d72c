"""A setup is reused only where a fresh clone would give the same result."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from tests.support.repositories import Repo

SETUPS = (
    "cat manifest > build/manifest",
    "cp lib/*.txt build",
    "cat lib/one.txt $(cat manifest) > build/bundle 2> /dev/null || true",
    "find docs -type f | sort > build/pages",
    "if [ -e lib/two.txt ]; then touch build/has-two; fi",
    "git rev-parse HEAD > build/commit",
    "sh scripts/generate.sh > build/generated",
)
FILES = ("manifest", "lib/one.txt", "lib/two.txt", "lib/three.txt", "docs/deep/page.md", "src/a.txt", "scripts/data")
POLLUTION = ("true", "touch build/extra", "echo more >> build/seed", "rm build/seed", "mkdir build/cache")
LIST_OUTPUT = "find build | sort; cat $(find build -type f | sort)"


def setup_codes(answer):
    assert answer.exit_code == 0
    return [item["code"] for item in answer["setup"]]


@pytest.mark.parametrize("seed", range(8))
def test_a_check_sees_what_it_would_see_in_a_fresh_clone(project, tmp_path, seed):
    chance = random.Random(seed)
    files = {"manifest": "src/a.txt\n", "lib/one.txt": "1\n", "lib/base.txt": "0\n", "scripts/data": "data\n"}
    project.checkout.commit("Add a build", files | {"scripts/generate.sh": "cat scripts/data || true\n"})
    commands = ["mkdir build; cat README.md > build/seed", *chance.sample(SETUPS, 2)]
    setup = [{"run": command, "inputs": ["README.md"]} for command in commands]

    for round_number in range(5):
        name = chance.choice(FILES)
        is_deleted = name != "manifest" and (project.checkout.path / name).exists() and chance.random() < 0.3
        project.checkout.commit("Change", {name: None if is_deleted else f"{chance.choice(FILES)} {round_number}\n"})
        answer = project.checked(setup=setup, checks={"list": f"{LIST_OUTPUT}; {chance.choice(POLLUTION)}"})

        fresh = tmp_path / f"fresh-{round_number}"
        Repo(tmp_path).git("clone", project.checkout.path, fresh)
        script = "\n".join([*commands, LIST_OUTPUT])
        expected = subprocess.run(["sh", "-ec", script], cwd=fresh, capture_output=True, text=True, check=True)
        assert answer.blob(answer.item("checks", "list")["log"]) == expected.stdout


def test_a_setup_is_reused_until_a_file_that_it_read_changes(project):
    setup = ["mkdir build; cp README.md build", "cp src/a.txt build"]
    assert setup_codes(project.checked(setup=setup)) == ["PASSED", "PASSED"]

    project.move_upstream({"docs/guide.md": "unrelated\n", "src2/new.txt": "unrelated\n"})
    assert setup_codes(project.checked(setup=setup)) == ["REUSED", "REUSED"]
    project.move_upstream({"src/a.txt": "changed\n"})
    assert setup_codes(project.checked(setup=setup)) == ["REUSED", "PASSED"]
    project.move_upstream({"README.md": "changed\n"})
    assert setup_codes(project.checked(setup=setup)) == ["PASSED", "PASSED"]


def test_a_cache_that_a_check_adds_to_the_output_is_removed_without_a_new_install(project):
    keys = {"setup": "mkdir -p build/modules", "checks": {"test": "mkdir build/modules/.cache"}}
    project.checked(**keys)

    assert setup_codes(project.checked(**keys)) == ["REUSED"]


def test_a_file_that_a_new_commit_tracks_inside_the_output_is_kept(project):
    project.checked(setup="mkdir -p build")
    project.checkout.commit("Track it", {"build/tracked.txt": "tracked\n"})

    assert project.checked(setup="mkdir -p build", checks={"test": "test -e build/tracked.txt"}).exit_code == 0


def test_a_setup_runs_again_with_another_variable_or_tool_but_not_in_another_terminal(project, tmp_path, monkeypatch):
    tool = tmp_path / "bin/compiler"
    tool.parent.mkdir()
    tool.write_text("#!/bin/sh\necho 1\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    project.checked(setup="compiler > version.log")

    assert setup_codes(project("check", TERM="other", SHLVL="7", SSH_TTY="/dev/pts/9")) == ["REUSED"]
    tool.write_text("#!/bin/sh\necho 2\n")
    assert setup_codes(project("check")) == ["PASSED"]
    assert setup_codes(project("check", NODE_ENV="production")) == ["PASSED"]


def test_a_setup_whose_reads_were_not_observed_is_reused_only_for_the_same_commit(project):
    setup = "rm -r docs; git checkout docs"  # A folder that is removed is no longer watched.
    worktree = Path(project("port")["worktree"])
    project.checked(setup=setup)
    assert '"reads": null' in worktree.with_name("port.setup.json").read_text()

    assert setup_codes(project("check")) == ["REUSED"]
    project.move_upstream({"src2/b.txt": "unrelated\n"})
    assert setup_codes(project.checked(setup=setup)) == ["PASSED"]
