"""Proving a server from `start` with no probe, and recognising its process."""

import os
import shutil
import socket
import subprocess
import sys
import time

import psutil
import pytest

from rollproof_playbooks.deploy import entry_point, processes
from rollproof_playbooks.deploy.processes import StartedProcess
from tests.support.processes import eventually
from tests.support.programs import search_path
from tests.support.releases import SERVER

WAIT = "open('started', 'w').close(); import time; time.sleep(60)"
WAIT_IN_NODE = "require('fs').writeFileSync('started', ''); setTimeout(() => {}, 60000)"


@pytest.mark.parametrize(
    "start", ["{python} {outside}/server.py {{port}} settings.json", "cd {outside}; {python} server.py {{port}}"]
)
def test_a_global_install_that_repeats_the_revision_is_not_proved(releases, tmp_path, start):
    outside = tmp_path / "installed"
    (outside / "tools").mkdir(parents=True)
    (outside / "server.py").write_text(SERVER)
    command = "export VERSION=$ROLLPROOF_REVISION; " + start.format(python=sys.executable, outside=outside)
    releases.begin({"settings.json": "{}"}, environments={"staging": releases.environment("staging", start=command)})

    answer = releases("deploy")

    assert answer.outcome == (3, "REVISION_UNPROVED")
    assert "outside the checkout" in answer["summary"]
    assert releases("verify").exit_code == 3


def test_a_server_that_a_wrapper_starts_is_proved(releases):
    releases.begin(
        environments={"staging": releases.environment("staging", start=f"{sys.executable} -u -m server {{port}}; true")}
    )

    assert releases("deploy").step("reload")["provedBy"] == "entry point"


@pytest.mark.parametrize(
    ("arguments", "entry"),
    [
        (["python", "-X", "dev", "server.py", "other.py"], "server.py"),
        (["python", "link.py"], "server.py"),
        (["python", "moves.py"], "moves.py"),
        (["python", "-um", "package.inner"], "package/inner.py"),
        (
            ["python", "bin/uvicorn", "--host", "localhost", "-b", "localhost:80", "package.inner:app"],
            "package/inner.py",
        ),
        (["python", "bin/fastmcp", "run", "server.py:mcp"], "server.py"),
        (["python", "-c", WAIT, "server.py"], None),
        (["node", "--require", "./first.js", "--no-warnings", "server", "other.js"], "server.js"),
        (["node", "-e", WAIT_IN_NODE, "server.js"], None),
    ],
)
def test_the_entry_point_of_a_process(tmp_path, arguments, entry):
    program = sys.executable if arguments[0] == "python" else shutil.which("node", path=search_path())
    if program is None:
        pytest.skip("Node is not installed")
    files = dict.fromkeys(("server.py", "package/inner.py", "bin/uvicorn", "bin/fastmcp"), WAIT)
    files |= {"server.js": WAIT_IN_NODE, "first.js": "", "moves.py": "import os; os.chdir('bin');" + WAIT}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "link.py").symlink_to("server.py")

    with subprocess.Popen([program, *arguments[1:]], cwd=tmp_path, env=os.environ | {"PWD": str(tmp_path)}) as process:
        eventually(lambda: any(tmp_path.rglob("started")))
        found = entry_point.find_entry(process.pid)
        process.kill()

    assert found == (entry and tmp_path / entry)


@pytest.mark.quick
def test_a_process_is_recognised_after_the_clock_was_set_and_a_reused_id_is_not():
    ours = StartedProcess().with_pid(os.getpid())
    parent = StartedProcess().with_pid(os.getppid())

    assert ours.model_copy(update={"started": time.time() - 3600}).is_alive()
    assert not parent.model_copy(update={"pid": os.getpid()}).is_alive()


@pytest.mark.quick
def test_a_listener_is_found_where_only_root_may_list_all_sockets(monkeypatch):
    def refuse(kind):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil, "net_connections", refuse)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert processes.find_listeners(listener.getsockname()[1]) == [os.getpid()]


def test_a_rollback_works_where_a_group_of_zombies_cannot_be_signalled(releases, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal\nreal = os.killpg\n"
        "def killpg(group, number):\n"
        "    if number == signal.SIGKILL:\n        raise PermissionError\n"
        "    real(group, number)\n"
        "os.killpg = killpg\n"
    )
    releases.begin(environments={"staging": releases.environment("staging", rollback="previous")})
    releases("deploy")
    releases.merge_by_hand("bad", {"tools/hello": None, "tools/other": "x"})

    assert releases("deploy", PYTHONPATH=str(tmp_path)).outcome == (1, "ROLLED_BACK")
    assert releases.tools() == ["hello"]
