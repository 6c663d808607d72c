"""Reloading a server that Rollproof does not manage, over HTTP or stdio."""

import os
import shlex
import socket
import subprocess
import sys

import pytest

from rollproof_playbooks.deploy import processes, proof
from rollproof_playbooks.deploy.proof import ServerObservation
from tests.support.processes import eventually, is_listening
from tests.support.programs import search_path
from tests.support.projects import rollproof

LOCAL = {"kind": "local"}
NEW, OLD = "abc1234" + "0" * 33, "def5678"
ADD = {"tool": "old", "arguments": {"a": 1, "b": 2}, "expect": {"sum": 3}}


@pytest.mark.parametrize(
    ("before", "now", "code"),
    [
        ({"instances": ["1"]}, {"instances": ["2"], "version": "1.0+gABC1234"}, None),
        ({"instances": []}, {"instances": None, "version": "1", "probed": NEW}, None),
        ({"instances": None, "version": OLD}, {"instances": None, "version": NEW}, None),
        ({"instances": ["1"]}, {"instances": ["1", "2"], "version": NEW}, "OLD_PROCESS_HOLDS_PORT"),
        ({"instances": ["1"]}, {"instances": ["2"], "version": "1.0.7"}, "REVISION_UNPROVED"),
        ({"instances": ["1"]}, {"instances": ["2"], "version": NEW[:6]}, "REVISION_UNPROVED"),
        ({"instances": ["1"]}, {"instances": ["2"], "version": NEW, "probed": OLD}, "WRONG_REVISION"),
        ({"instances": None, "version": "1"}, {"instances": None, "version": "1", "probed": NEW}, "INSTANCE_UNPROVED"),
        ({"instances": None, "version": NEW}, {"instances": None, "version": NEW}, "INSTANCE_UNPROVED"),
        (
            {"instances": None, "silence": "502"},
            {"instances": None, "version": "1", "probed": NEW},
            "INSTANCE_UNPROVED",
        ),
    ],
)
def test_what_proves_a_reload(before, now, code):
    found = proof.find_problem(NEW, ServerObservation(**before), ServerObservation(**now), None)
    assert (found and found.code) == code


def test_naming_another_commit_as_well_proves_nothing():
    assert (
        proof.find_problem(NEW, ServerObservation(), ServerObservation(probed=f"{OLD}, next {NEW}"), OLD).code
        == "REVISION_UNPROVED"
    )


def test_a_forking_servers_master_is_part_of_its_instance():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[listener.fileno()]) as worker,
    ):
        assert set(processes.find_listeners(listener.getsockname()[1])) == {os.getpid(), worker.pid}


def test_a_reload_that_cannot_work_is_refused_before_the_merge(deployment, project):
    project.playbook(forge=LOCAL, runtime=deployment.runtime(), schema={"against": "no-such.json"})
    assert project.roll_out().outcome == (2, "BAD_SURFACE")
    assert project.upstream.head == deployment.first


def test_a_command_that_outlives_a_killed_run_is_waited_for(deployment, project, tmp_path):
    slow = f"echo begin >> {tmp_path}/log; sleep 2; echo end >> {tmp_path}/log"
    project.playbook(forge=LOCAL, runtime=deployment.runtime(reload=slow, startTimeout="50ms"))
    project("run")
    project.approve()
    with project.spawn("run") as run:
        eventually((tmp_path / "log").exists)
        run.kill()
    assert project("run").outcome == (3, "RELOAD_INTERRUPTED")
    assert (tmp_path / "log").read_text() == "begin\nend\n"


def test_an_old_process_that_keeps_the_port_fails_whatever_the_disk_says(deployment, project):
    deployment.start()
    probe = f"cat {deployment.folder}/revision"
    lazy = deployment.script('install "$ROLLPROOF_COMMIT"')
    project.playbook(forge=LOCAL, runtime=deployment.runtime(reload=lazy, probe=probe, startTimeout="1s"))
    assert project.roll_out().outcome == (1, "OLD_PROCESS_HOLDS_PORT")
    project.playbook(forge=LOCAL, runtime=deployment.runtime(reload="echo it broke; exit 3"))
    answer = project("run")
    assert answer.outcome == (1, "RELOAD_FAILED")
    assert "it broke" in answer.text
    assert deployment.version() == deployment.first

    project.playbook(forge=LOCAL, runtime=deployment.runtime(), e2e={"calls": [ADD]})
    assert project("run").step("reload")["replaced"] == deployment.first
    assert deployment.version() == project.upstream.head
    installs = deployment.installs
    assert project("reload").exit_code == 0
    assert deployment.installs == installs

    newer = project.move_upstream({"newer": "x"})
    deployment.do(f"install {newer}; stop; start")
    eventually(lambda: is_listening(deployment.port))
    assert project("schema").outcome == (3, "INSTANCE_CHANGED")
    assert project("reload").outcome == (1, "OLDER_REVISION")


def test_a_later_failure_is_rolled_back_and_that_is_proved_too(deployment, project):
    deployment.start()
    project.checkout.commit("Rename the tool", {"tools.txt": "new\n"})
    back = deployment.script('install "$ROLLPROOF_PREVIOUS_COMMIT"; stop; start')
    project.playbook(forge=LOCAL, runtime=deployment.runtime(rollback=back))
    answer = project.roll_out()
    assert answer.outcome == (1, "ROLLED_BACK")
    assert answer.states["schema"] == "STALE"
    assert deployment.version() == deployment.first
    project.playbook(forge=LOCAL, runtime=deployment.runtime(rollback="true", startTimeout="5s"))
    assert project("run").outcome == (1, "ROLLBACK_FAILED")


def test_over_stdio_the_hosts_own_command_is_proved_and_old_instances_are_reported(deployment, project, tmp_path):
    deployment.do(f"install {deployment.first}")
    launcher = tmp_path / "launch"
    launcher.write_text(f"#!/bin/sh\ncd {deployment.folder}\n{sys.executable} server.py stdio\n")
    launcher.chmod(0o755)
    assert rollproof("schema", "--command", shlex.quote(str(launcher)), "--save", tmp_path / "saved").exit_code == 0
    project.move_upstream({"surface.json": (tmp_path / "saved").read_text()})
    keys = {"forge": LOCAL, "schema": {"against": "surface.json"}, "e2e": {"calls": [ADD]}}
    project.playbook(runtime={"command": [str(launcher)], "startTimeout": "6s"}, **keys)
    assert project.roll_out().outcome == (1, "WRONG_REVISION")

    runtime = {"command": [str(launcher)], "reload": deployment.script('install "$ROLLPROOF_COMMIT"')}
    project.playbook(runtime=runtime, **keys)
    with subprocess.Popen(launcher, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as old:
        answer = project("run")
    assert answer.exit_code == 0
    assert answer.step("reload")["oldInstances"] == [old.pid]
    project.playbook(runtime=runtime, **keys | {"e2e": {"calls": [ADD], "host": "claude"}})
    assert project("e2e", PATH=search_path())["shownToModel"] == ["old"]


@pytest.mark.parametrize(
    "runtime",
    [
        {"url": "http://127.0.0.1:1/mcp"},
        {"url": "http://127.0.0.1:1/mcp", "start": "a", "reload": "b"},
        {"url": "http://127.0.0.1/mcp", "start": "a"},
        {"url": "http://127.0.0.1:1/mcp", "reload": "a", "rollback": "previous"},
        {"command": "a", "start": "b"},
    ],
)
def test_a_runtime_is_of_one_kind(project, runtime):
    project.playbook(runtime=runtime)
    assert project("status").outcome == (2, "BAD_PLAYBOOK")
