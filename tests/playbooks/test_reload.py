import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest

from rollproof_runtime import client
from tests.support.processes import eventually, free_port

SERVER = Path(__file__).parents[1] / "support" / "small_server.py"
CALLS = [{"tool": "new", "arguments": {"a": 1, "b": 2}, "expect": {"sum": 3}}]


class Served:
    def __init__(self, project):
        self.project, self.port = project, free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def change(self, name, files, runtime=(), **keys):
        self.project.checkout.sh(f"git fetch -q upstream; git checkout -qB {name} upstream/main")
        self.project.checkout.commit(name, files)
        self.use(name, runtime, **keys)

    def use(self, name, runtime=(), **keys):
        started = {"start": [sys.executable, "server.py", "{port}"], "url": self.url, **dict(runtime)}
        self.project.playbook(name=name, change={"source": name}, forge={"kind": "local"}, runtime=started, **keys)

    def now(self):
        with client.connect(client.Endpoint(url=self.url)) as session:
            return session.version, [tool["name"] for tool in session.list_tools()]


@pytest.fixture
def served(project):
    project.move_upstream({"server.py": SERVER.read_text(), "tools.txt": "old\n"})
    served = Served(project)
    yield served
    served.use("any")
    project("runtime.stop")


def test_a_reload_replaces_the_process_and_is_not_repeated(served, project):
    served.change("first", {"note": "x"})
    first = project.roll_out()
    served.change("second", {"tools.txt": "old new\n"}, schema={"require": "new.a"}, e2e={"calls": CALLS})
    assert project("rehearse").exit_code == 0
    assert served.now() == (first["head"], ["old"])

    second = project.roll_out()
    reload, schema = second.step("reload"), second.step("schema")
    assert second.exit_code == 0
    assert reload["replaced"] == first["head"]
    assert served.now() == (second["head"], ["old", "new"])
    assert schema["before"]["missing"] == ["new.a"]
    assert [change["kind"] for change in schema["changes"]] == ["additive"]
    assert project("clean").exit_code == 0
    assert project("reload")["pid"] == reload["pid"]
    assert project("status").states["e2e"] == "STALE"

    served.use("first")
    assert project("reload").outcome == (1, "OLDER_REVISION")
    assert served.now()[0] == second["head"]


def test_a_later_failure_brings_the_previous_process_back(served, project):
    served.change("first", {"note": "x"})
    head = project.roll_out()["head"]
    served.change("second", {"note": "y"}, {"rollback": "previous"}, e2e={"calls": CALLS})
    answer = project.roll_out()
    assert answer.outcome == (1, "ROLLED_BACK")
    assert served.now()[0] == head
    assert [answer.states[step] for step in ("reload", "schema", "e2e")] == ["FAIL", "STALE", "STALE"]


def test_an_undeclared_break_fails(served, project):
    served.change("rename", {"tools.txt": "new\n"})
    assert project("rehearse").outcome == (1, "SCHEMA_BREAKING")
    served.use("rename", schema={"allowBreaking": "old"}, e2e={"calls": [CALLS[0] | {"expect": {"sum": 4}}]})
    answer = project("rehearse")
    assert answer.states["schema"] == "PASS"
    assert answer.outcome == (1, "E2E_FAILED")
    assert not [
        p for p in psutil.process_iter(["cwd"]) if str(Path(answer["evidenceDir"]).parents[2]) in (p.info["cwd"] or "")
    ]


@pytest.mark.parametrize(
    ("runtime", "outcome"),
    [
        ({}, (0, "DONE")),
        ({"probe": "echo 0123456789abcdef"}, (1, "WRONG_REVISION")),
        ({"probe": "false"}, (3, "COMMAND_FAILED")),
        ({"probe": "git rev-parse --short HEAD"}, (0, "DONE")),
    ],
)
def test_a_server_with_a_constant_version_is_proved_by_its_entry_point_or_its_probe(served, project, runtime, outcome):
    served.change("constant", {"constant": "x"}, runtime)
    assert project("rehearse").outcome == outcome


def test_a_runtime_that_does_not_come_up_is_put_back(served, project):
    served.change("first", {"note": "x"})
    head = project.roll_out()["head"]
    served.change("second", {"crash": "x"})
    answer = project.roll_out()
    assert answer.outcome == (1, "START_FAILED")
    assert "it crashed" in answer.step("reload")["summary"]
    assert served.now()[0] == head
    served.change(
        "third", {"crash": None}, {"env": {"CRASH": "1", "API_TOKEN": "declared-secret"}, "token": {"env": "AUTH"}}
    )
    assert project.roll_out().outcome == (3, "NO_TOKEN")
    answer = project("run", AUTH="runtime-secret")
    assert answer.outcome == (1, "START_FAILED")
    assert served.now()[0] == head
    assert "[redacted] [redacted]" in answer.step("reload")["summary"]


def test_a_runtime_that_would_run_from_the_users_checkout_is_refused(served, project):
    served.change(
        "first", {"note": "x"}, {"start": [sys.executable, str(project.checkout.path / "server.py"), "{port}"]}
    )
    assert project("rehearse").outcome == (2, "BAD_PLAYBOOK")


def test_an_old_process_on_the_port_fails_and_is_left_alone(served, project):
    served.change("first", {"note": "x"})
    with HTTPServer(("127.0.0.1", served.port), BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        assert project.roll_out().outcome == (1, "OLD_PROCESS_HOLDS_PORT")
        other.shutdown()
    answer = project("run")
    process = psutil.Process(answer.step("reload")["pid"])
    process.kill()
    eventually(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
    assert answer.exit_code == 0
    assert project("schema").outcome == (3, "INSTANCE_CHANGED")


def test_a_process_that_takes_the_port_first_is_not_taken_for_ours(served, project, tmp_path):
    runtime = {"start": f"touch {tmp_path}/starting; exec sleep 60", "probe": "git rev-parse HEAD"}
    served.change("first", {"constant": "x"}, runtime)
    theirs = f"until [ -e {tmp_path}/starting ]; do sleep 0.05; done; exec {sys.executable} server.py {served.port}"
    with subprocess.Popen(theirs, shell=True, cwd=project.checkout.path, stderr=subprocess.DEVNULL) as other:
        try:
            assert project.roll_out().outcome == (1, "OLD_PROCESS_HOLDS_PORT")
        finally:
            other.kill()


def test_a_rehearsal_starts_no_copy_on_the_real_port(served, project):
    served.change("fixed", {"note": "x"}, {"start": [sys.executable, "server.py", served.port]})
    answer = project("rehearse")
    assert answer.exit_code == 0
    assert answer.step("reload")["verdict"] == "NOT_RUN"
