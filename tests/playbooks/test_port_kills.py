"""A kill at any moment leaves no git process, and nothing that stops the next run."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.git import transfer
from rollproof_runtime.git import Git
from rollproof_runtime.polling import poll
from tests.support.processes import ROLLPROOF
from tests.support.projects import Project

# Commands that only read leave the same state behind as a kill after the command before them.
WRITING_COMMANDS = "clone|init|config|fetch|worktree|checkout|rebase|update-ref|push|merge-tree"
KILLING_GIT = """#!/bin/sh
if echo "$3" | grep -Eqx '{commands}' && [ "$4" != -z ] && [ "$4" != --list ]; then
    echo "$3" >> '{log}'
    if [ "$(wc -l < '{log}')" -eq {number} ]; then
        '{git}' "$@" <&0 &
        sleep {delay}
        kill -KILL 0
    fi
fi
exec '{git}' "$@"
"""


@pytest.fixture
def silent_remote():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener, f"http://127.0.0.1:{listener.getsockname()[1]}/silent.git"


def processes_with(text):
    return [process for process in psutil.process_iter(["cmdline"]) if text in " ".join(process.info["cmdline"] or ())]


def test_the_next_run_finishes_after_a_kill_at_each_git_command(tmp_path):
    delay = os.environ.get("KILL_AFTER_SECONDS", "0.004")  # With 0.1, each command has ended before the kill.
    commands = os.environ.get("KILL_AT_COMMANDS", WRITING_COMMANDS)
    for number in itertools.count(1):
        folder = tmp_path / str(number)
        project = Project.create(folder)
        project.move_upstream({"later.txt": "later\n"})
        project.playbook(forge={"kind": "local"})
        log = folder / "commands"
        script = KILLING_GIT.format(commands=commands, log=log, number=number, git=shutil.which("git"), delay=delay)
        (folder / "git").write_text(script)
        (folder / "git").chmod(0o755)

        killed = subprocess.run(
            [ROLLPROOF, "run", "--playbook", project.playbook_path],
            cwd=project.checkout.path,
            env=os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"},
            capture_output=True,
            start_new_session=True,
            check=False,
        )
        answer = project("run")

        assert answer.exit_code == 4, log.read_text()
        assert project.upstream.git("diff", "--name-only", "main", "rollproof/feature") == "src/feature.txt"
        if killed.returncode != -signal.SIGKILL:
            break
    assert {"clone", "fetch", "rebase", "push"} <= set(log.read_text().split())


def test_the_locks_of_a_killed_git_stop_nothing(project):
    project.playbook(forge={"kind": "local"})
    clone = Path(project("run").step("port")["worktree"]).with_name("clone.git")
    project.checkout.commit("More", {"src/more.txt": "more\n"})
    project.move_upstream({"later.txt": "later\n"})
    refs = [path for path in (clone / "refs/rollproof").rglob("*") if path.is_file()]
    own_files = [clone / "packed-refs", clone / "config", clone / "worktrees/port/HEAD", clone / "worktrees/port/index"]
    pushed_refs = [project.upstream.path / f"refs/heads/{name}" for name in ("main", "rollproof/feature")]
    for path in (*refs, *own_files, *pushed_refs):
        Path(f"{path}.lock").touch()
    half_added = clone / "worktrees/base2"
    half_added.mkdir()
    for name, text in {"locked": "initializing", "HEAD": "0" * 40, "commondir": "../..", "gitdir": "/gone"}.items():
        (half_added / name).write_text(f"{text}\n")

    assert project.roll_out().exit_code == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT], ids=lambda number: number.name)
def test_no_git_process_outlives_a_run_that_is_killed_during_a_fetch(project, silent_remote, number):
    listener, url = silent_remote
    project.checkout.git("remote", "set-url", "upstream", url)
    with project.spawn("run") as run:
        connection, _ = listener.accept()
        assert processes_with(url)
        run.send_signal(number)

    with connection:
        assert any(not processes_with(url) for _ in poll(10, 0.05))


def test_a_transfer_that_makes_no_progress_is_ended(repo, silent_remote):
    _, url = silent_remote

    with pytest.raises(UnobservableError, match="no progress"):
        transfer.run(Git(repo.path), "fetch", "--progress", url, max_silence=0.5)

    assert processes_with(url) == []


def test_a_slow_transfer_that_reports_progress_goes_on(repo):
    git = Git(repo.path, (("alias.slow", "!for n in 1 2 3 4 5 6 7 8; do echo . >&2; sleep 0.3; done; echo whole"),))

    assert transfer.run(git, "slow", max_silence=2).output == b"whole\n"
