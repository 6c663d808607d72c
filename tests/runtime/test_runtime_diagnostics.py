"""Crashes, a damaged store, an unreadable turn spec and the debug log, in real servers and supervisors."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from rollproof_runtime import client
from tests.support.injected_faults import Fault
from tests.support.processes import ROLLPROOF, Sleeper, eventually, free_port, is_listening
from tests.support.servers import Workspace, configure, serving

SUPERVISOR = "rollproof_runtime.agents.supervisor"

# Where the supervisor crashes: a function, and the calls of it that fail.
SUPERVISOR_FAULTS = {
    "scope monitor": ("rollproof_runtime.agents.scope_monitor.ScopeMonitor.check", "True"),
    "output thread": ("rollproof_runtime.process.boundary.OutputTail.write", "True"),
    "progress thread": (
        "rollproof_runtime.agents.attribution.display_paths",
        "threading.current_thread() is not threading.main_thread()",
    ),
}


def crash_log_named_in(message):
    return Path(re.search(r"The crash log is (\S+\.log)\.", message)[1])


def supervisor_log(tmp_path, agent):
    return (tmp_path / "s/home/data/runtime/agents" / agent / "supervisor.log").read_text()


def test_a_bug_in_a_tool_handler_is_an_internal_error_and_the_server_goes_on(tmp_path, repo):
    fault = Fault(tmp_path, "serve", "rollproof_runtime.agents.store.AgentStore.agents")
    with serving(tmp_path / "s", tmp_path, variables=fault.variables) as session:
        workspace = Workspace(session, repo.path)
        fault.switch_on()
        reply = workspace.attempt("agent_list")
        fault.switch_off()
        next_reply = workspace.attempt("agent_list")

    assert reply.is_error
    assert reply.error_code == "INTERNAL_ERROR"
    assert "KeyError: 'injected bug'" in reply.result["error"]["message"]
    assert "in agent_list" in crash_log_named_in(reply.result["error"]["message"]).read_text()
    assert next_reply.result["total"] == 0


@pytest.mark.parametrize("place", SUPERVISOR_FAULTS)
def test_a_supervisor_crash_ends_the_worker_and_leaves_the_scope_unknown(tmp_path, repo, place):
    fault = Fault(tmp_path, SUPERVISOR, *SUPERVISOR_FAULTS[place])
    sleeper = Sleeper()
    script = f"setsid {sleeper} & while :; do echo x >> src/a.txt; echo output; sleep 0.05; done"
    with (
        serving(tmp_path / "s", tmp_path, variables=fault.variables) as session,
        Workspace(session, repo.path) as workspace,
    ):
        agent = workspace.start(script, writePaths=["src"])
        sleeper.running()
        workspace.status_when(agent, lambda status: status["changedPaths"] and status["scopeState"] == "WITHIN_SCOPE")
        fault.switch_on()
        status = workspace.finish(agent)
        candidate = workspace.candidate(agent)

    crash_log = crash_log_named_in(status["detail"])
    assert status["status"] == "error"
    assert status["terminalReason"] == "supervisor_lost"
    assert status["scopeState"] == "UNKNOWN"
    assert candidate["scopeState"] == "UNKNOWN"
    assert candidate["changedPaths"] == ["src/a.txt"]
    assert not sleeper.alive()
    assert crash_log.parent == tmp_path / "s/home/data/crashes"
    assert "KeyError: 'injected bug'" in crash_log.read_text()
    assert str(crash_log) in supervisor_log(tmp_path, agent)


def test_a_supervisor_crash_before_the_launch_starts_no_worker(tmp_path, repo):
    fault = Fault(tmp_path, SUPERVISOR, "rollproof_runtime.workspace.baseline.take")
    fault.switch_on()
    with serving(tmp_path / "s", tmp_path, variables=fault.variables) as session:
        status, candidate = Workspace(session, repo.path).run("touch ran", writePaths=["src"])

    assert status["terminalReason"] == "supervisor_lost"
    assert status["scopeState"] == "UNKNOWN"
    assert crash_log_named_in(status["detail"]).exists()
    assert candidate["present"] is None
    assert not (repo.path / "ran").exists()


def test_a_crash_in_the_final_scan_is_not_a_completed_turn_and_frees_the_checkout(tmp_path, repo):
    fault = Fault(tmp_path, SUPERVISOR, "rollproof_runtime.agents.attribution.build_candidate")
    fault.switch_on()
    with serving(tmp_path / "s", tmp_path, variables=fault.variables) as session:
        workspace = Workspace(session, repo.path)
        status, candidate = workspace.run("echo x >> src/a.txt", writePaths=["src"])
        fault.switch_off()
        next_status, _ = workspace.run("true")

    assert status["terminalReason"] == "supervisor_lost"
    assert status["scopeState"] == "UNKNOWN"
    assert crash_log_named_in(status["detail"]).exists()
    assert candidate["present"] is None
    assert next_status["terminalReason"] == "completed"


def test_a_violation_is_still_reported_after_a_supervisor_crash(tmp_path, repo):
    fault = Fault(tmp_path, SUPERVISOR, *SUPERVISOR_FAULTS["output thread"])
    fault.switch_on()
    with (
        serving(tmp_path / "s", tmp_path, variables=fault.variables) as session,
        Workspace(session, repo.path) as workspace,
    ):
        status, candidate = workspace.run(f"echo x > stray; echo output; {Sleeper()}", writePaths=["src"])

    assert status["terminalReason"] == "supervisor_lost"
    assert status["scopeState"] == "SCOPE_VIOLATION"
    assert candidate["unexpectedPaths"] == ["stray"]


def test_a_supervisors_crash_log_holds_no_secret_of_the_worker(tmp_path, repo):
    secret = "the-model-secret"
    target = "rollproof_runtime.process.boundary.Boundary.launch"
    fault = Fault(tmp_path, SUPERVISOR, target, fault="raise KeyError(arguments[3]['MODEL_KEY'])")
    fault.switch_on()
    with serving(tmp_path / "s", tmp_path, variables=fault.variables | {"MODEL_KEY": secret}) as session:
        workspace = Workspace(session, repo.path)
        status = workspace.finish(workspace.start("true", "keyed"))

    assert "KeyError: '[redacted]'" in status["detail"]
    assert secret not in crash_log_named_in(status["detail"]).read_text()


def spec_of_another_version(tmp_path):
    """Make the server send a large pickle that names a class which the supervisor does not have."""
    send = r"return arguments[1].write(b'crollproof_runtime.agents.records\nNoSuchSpec\n' + b'.' * 200_000)"
    return Fault(tmp_path, "serve", "pickle.dump", fault=send)


def test_an_unreadable_turn_spec_is_a_failed_start_that_says_to_restart_the_server(tmp_path, repo):
    fault = spec_of_another_version(tmp_path)
    fault.switch_on()
    with serving(tmp_path / "s", tmp_path, variables=fault.variables) as session:
        workspace = Workspace(session, repo.path)
        started = workspace.call("agent_start", profile="shell", prompt="touch ran")
        status = workspace.status(started["agentId"])

    assert started["status"] == "error"
    assert started["terminalReason"] == "launch_failed"
    assert "Restart the server" in status["detail"]
    assert "NoSuchSpec" in status["detail"]
    assert not (repo.path / "ran").exists()


def test_an_agent_keeps_its_candidate_and_continues_after_an_unreadable_turn_spec(tmp_path, repo):
    fault = spec_of_another_version(tmp_path)
    with serving(tmp_path / "s", tmp_path, variables=fault.variables) as session:
        workspace = Workspace(session, repo.path)
        agent = workspace.start("echo x >> src/a.txt", writePaths=["src"])
        workspace.finish(agent)
        fault.switch_on()
        failed = workspace.resume(agent, "true")
        candidate = workspace.candidate(agent)
        fault.switch_off()
        continued = workspace.resume(agent, "true")

    assert failed["terminalReason"] == "launch_failed"
    assert candidate["changedPaths"] == ["src/a.txt"]
    assert continued["terminalReason"] == "completed"


def overwrite_pages(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096].ljust(len(content), b"\xff"))


def set_agent_rows(path, sql_value):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"UPDATE agents SET body = {sql_value}")


DAMAGES = {
    "not a database": lambda path: path.write_text("This is not a database.\n" * 100),
    "emptied": lambda path: path.write_text(""),
    "malformed pages": overwrite_pages,
    "a row is not JSON": lambda path: set_agent_rows(path, "'{'"),
    "a row is not UTF-8": lambda path: set_agent_rows(path, "CAST(x'ff' AS TEXT)"),
    "a row is not an object": lambda path: set_agent_rows(path, "'[]'"),
    "a row lacks fields": lambda path: set_agent_rows(path, "'{}'"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_store_is_named_and_moving_it_away_fixes_it(tmp_path, repo, damage):
    store = tmp_path / "s/home/data/runtime/state.db"
    environment = os.environ | {"ROLLPROOF_HOME": str(tmp_path / "s/home")}
    list_agents = [ROLLPROOF, "agents.list"]
    with serving(tmp_path / "s", tmp_path) as session:
        workspace = Workspace(session, repo.path)
        workspace.run("true")
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    DAMAGES[damage](store)

    damaged = subprocess.run(list_agents, env=environment, capture_output=True, text=True, check=False)
    with serving(tmp_path / "s", tmp_path) as workspace.session:
        reply = workspace.attempt("agent_list")
        tools = workspace.session.list_tools()
    for path in store.parent.glob("state.db*"):
        path.rename(tmp_path / path.name)
    fixed = subprocess.run(list_agents, env=environment, capture_output=True, text=True, check=False)

    assert damaged.returncode != 0
    assert f"{store} is damaged" in damaged.stderr
    assert "move it away" in damaged.stderr
    assert reply.error_code == "INTERNAL_ERROR"
    assert f"{store} is damaged" in reply.text
    assert len(tools) == 9
    assert fixed.returncode == 0


def test_the_debug_log_names_each_tool_call_and_each_launch(tmp_path, repo):
    stderr = tmp_path / "stderr"
    stdout = tmp_path / "stdout"
    capture = ("sh", "-c", f'"$@" 2> {stderr} | tee {stdout}', "-")
    with serving(tmp_path / "s", tmp_path, variables={"ROLLPROOF_DEBUG": "1"}, prefix=capture) as session:
        workspace = Workspace(session, repo.path)
        status, _ = workspace.run("echo hi")
        verified = workspace.verify("true")

    assert "Tool call: agent_start" in stderr.read_text()
    assert "Tool call: workspace_verify" in stderr.read_text()
    assert re.search(rf"Launching .* -m {SUPERVISOR}", stderr.read_text())
    assert re.search(r"Launching \S+/sh -c true", stderr.read_text())
    assert re.search(r"^debug .* Launching \S+/sh ", supervisor_log(tmp_path, status["agentId"]), re.MULTILINE)
    assert all(line.startswith("{") for line in stdout.read_text().splitlines())
    assert status["latestResponse"] == "hi\n"
    assert verified["stderr"] == ""


def test_a_supervisor_logs_nothing_by_default(tmp_path, repo):
    with serving(tmp_path / "s", tmp_path) as session:
        status, _ = Workspace(session, repo.path).run("true")

    assert supervisor_log(tmp_path, status["agentId"]) == ""


def test_the_bearer_token_stays_out_of_the_debug_log(tmp_path, home):
    port = free_port()
    argv = [ROLLPROOF, "serve", "--config", configure(tmp_path / "s", tmp_path), "--http", str(port)]
    environment = os.environ | {"ROLLPROOF_DEBUG": "1"}
    log = tmp_path / "stderr"
    with log.open("w") as stderr, subprocess.Popen(argv, env=environment, stderr=stderr) as server:
        try:
            eventually(lambda: is_listening(port))
            token = (home / "config" / "http-token").read_text()
            with client.connect(client.Endpoint(url=f"http://127.0.0.1:{port}/mcp", token=token)) as session:
                session.call(token, {})
        finally:
            server.terminate()

    assert "Tool call: [redacted]" in log.read_text()
    assert token not in log.read_text()
