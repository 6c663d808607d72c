import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rollproof_evidence.errors import UnobservableError
from rollproof_runtime.agents.store import AgentStore
from tests.support import soaking
from tests.support.processes import IN_A_NAMESPACE, Sleeper, eventually, need_namespaces
from tests.support.servers import Workspace, serving


def find_turn_processes(sleeper):
    """Return the worker, its reaper and its supervisor, for a worker whose script ends in `exec sleeper`."""
    worker = next(process for process in sleeper.running() if "reaper.py" in " ".join(process.parent().cmdline()))
    return {"worker": worker, "reaper": worker.parent(), "supervisor": worker.parent().parent()}


@pytest.mark.parametrize(
    ("victims", "reason"),
    [
        (["worker"], "provider_error"),
        (["reaper"], "supervisor_lost"),
        (["supervisor"], "supervisor_lost"),
        (["supervisor", "reaper"], "supervisor_lost"),
    ],
    ids=str,
)
def test_a_sigkill_leaves_no_process_and_keeps_the_candidate(workspace, victims, reason):
    sleeper = Sleeper()
    agent = workspace.start(f"echo x >> src/a.txt; setsid {sleeper} & exec {sleeper}", writePaths=["src"])
    sleeper.running(2)
    workspace.status_when(agent, lambda status: status["changedPaths"])
    processes = find_turn_processes(sleeper)
    for name in victims:
        processes[name].suspend()
    for name in victims:
        processes[name].kill()
    if len(victims) == 1:
        eventually(lambda: not sleeper.alive())  # The worker ends without any call to the server.
    assert workspace.finish(agent)["terminalReason"] == reason
    assert not sleeper.alive()
    assert workspace.candidate(agent)["changedPaths"] == ["src/a.txt"]
    assert workspace.resume(agent, "true")["terminalReason"] == "completed"


@pytest.mark.parametrize(
    ("contract", "reason"),
    [({"writePaths": ["src"]}, "scope_violation"), ({"maxWallMs": 2500}, "timeout")],
    ids=["writePaths", "maxWallMs"],
)
def test_limits_hold_with_no_server_and_old_ids_work_after_a_reload(tmp_path, repo, contract, reason):
    sleeper = Sleeper()
    pid_file = tmp_path / "server.pid"
    script = f"{sleeper} & until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo x >> README.md; wait"
    with serving(tmp_path / "s", tmp_path, prefix=("sh", "-c", f'echo $$ > {pid_file}; exec "$@"', "-")) as first:
        workspace = Workspace(first, repo.path)
        agent = workspace.start(script, **contract)
        sleeper.running()
        server = psutil.Process(int(pid_file.read_text()))
        for process in (server, *server.children(recursive=True)):
            process.kill()
        with pytest.raises(UnobservableError):
            workspace.status(agent)
    (tmp_path / "go").touch()
    eventually(lambda: not sleeper.alive())
    with serving(tmp_path / "s", tmp_path) as workspace.session:
        assert workspace.finish(agent)["terminalReason"] == reason


def test_two_servers_race_to_start_continue_and_cancel(tmp_path, repo):
    sleeper = Sleeper()
    with (
        serving(tmp_path / "s", tmp_path) as one,
        serving(tmp_path / "s", tmp_path) as other,
        ThreadPoolExecutor(6) as pool,
    ):
        racers = [Workspace(session, repo.path) for session in (one, other) * 3]

        def race(tool, **arguments):
            return list(pool.map(lambda workspace: workspace.attempt(tool, **arguments), racers))

        def cancel_the_only_worker(agent):
            assert len(sleeper.running()) == 1
            assert {reply.result["terminalReason"] for reply in race("agent_cancel", agentId=agent)} == {"cancelled"}
            assert not sleeper.alive()

        for attempt in range(3):
            started = race("agent_start", profile="shell", prompt=str(sleeper))
            assert sorted(str(reply.error_code) for reply in started) == ["None", *["WORKSPACE_BUSY"] * 5]
            agent = next(reply.result["agentId"] for reply in started if not reply.is_error)
            cancel_the_only_worker(agent)
            continued = race("agent_continue", agentId=agent, prompt=str(sleeper))
            assert sorted(str(reply.error_code) for reply in continued) == [*["AGENT_ALREADY_RUNNING"] * 5, "None"]
            cancel_the_only_worker(agent)
            retried = race("agent_start", profile="shell", prompt=str(sleeper), attemptKey=f"attempt {attempt}")
            (agent,) = {reply.result["agentId"] for reply in retried}
            cancel_the_only_worker(agent)


def test_a_reused_process_id_is_not_taken_for_the_turn(tmp_path, repo):
    flags = ("--pid", "--fork", "--mount-proc", "--kill-child")
    need_namespaces(*flags)
    sleeper = Sleeper()
    bystander = Sleeper()
    # Inside a PID namespace the next id can be chosen. This shell is its init, and reaps the orphans.
    reuse = (
        f"(until [ -s {tmp_path}/ids ]; do sleep 0.02; done; ids=$(cat {tmp_path}/ids); "
        "kill -9 $ids; for id in $ids; do "
        "while [ -e /proc/$id ]; do sleep 0.02; done; echo $((id - 1)) > /proc/sys/kernel/ns_last_pid; "
        f'{bystander} & echo $! >> {tmp_path}/reused; done; wait) >&2 & "$@"'
    )
    with serving(tmp_path / "s", tmp_path, prefix=(*IN_A_NAMESPACE, *flags, "sh", "-c", reuse, "-")) as session:
        workspace = Workspace(session, repo.path)
        ids = "$(cut -d' ' -f4 /proc/$PPID/stat) $PPID $$"
        agent = workspace.start(f"sleep 0.5; echo {ids} > {tmp_path}/ids; exec {sleeper}")
        bystander.running(3)
        assert (tmp_path / "reused").read_text().split() == (tmp_path / "ids").read_text().split()
        assert workspace.call("agent_cancel", agentId=agent)["terminalReason"] == "supervisor_lost"
        assert len(bystander.alive()) == 3
        assert sleeper.alive() == []


def test_on_a_full_disk_limits_hold_and_no_turn_reads_as_running(tmp_path, repo):
    need_namespaces("--mount")
    disk = tmp_path / "s" / "home"
    sleeper = Sleeper()
    disk.mkdir(parents=True)
    mounted = (*IN_A_NAMESPACE, "--mount", "sh", "-c", f'mount -t tmpfs -o size=1m none {disk} && exec "$@"', "-")
    with serving(tmp_path / "s", tmp_path, prefix=mounted) as session:
        workspace = Workspace(session, repo.path)
        script = f"sleep 0.3; cat /dev/zero > {disk}/fill; echo x > stray; {sleeper}"
        agent = workspace.start(script, writePaths=["src"])
        status = workspace.finish(agent)
        assert status["terminalReason"] in ("scope_violation", "supervisor_lost")
        assert workspace.candidate(agent)["scopeState"] != "WITHIN_SCOPE"
        assert not sleeper.alive()
        assert workspace.refusal("agent_start", profile="shell", prompt="touch ran") == "RUNTIME_UNAVAILABLE"
        (server,) = {p for p in psutil.Process().children() if str(tmp_path / "s") in " ".join(p.cmdline())}
        subprocess.run(["rm", f"/proc/{server.pid}/root{disk}/fill"], check=True)
        assert workspace.candidate(agent)["unexpectedPaths"] == ["stray"]
        assert workspace.run("true")[0]["terminalReason"] == "completed"
    assert not (repo.path / "ran").exists()


def test_a_locked_database_delays_no_limit(tmp_path, repo):
    sleeper = Sleeper()
    with serving(tmp_path / "s", tmp_path) as session, Workspace(session, repo.path) as workspace:
        workspace.start(f"{sleeper} & while :; do echo chatter; sleep 0.02; done", writePaths=["src"])
        sleeper.running()
        with AgentStore(str(tmp_path / "s/home/data/runtime")).transaction():
            time.sleep(0.3)
            repo.write("README.md", "changed")
            eventually(lambda: not sleeper.alive())


def test_a_deleted_workspace_is_unknown(workspace, repo):
    sleeper = Sleeper()
    agent = workspace.start(str(sleeper))
    sleeper.running()
    shutil.rmtree(repo.path)
    assert workspace.call("agent_cancel", agentId=agent)["scopeState"] == "UNKNOWN"
    reconciled = workspace.call("agent_reconcile", agentId=agent)
    assert reconciled["workspace"] == {"head": None, "dirty": None}
    assert reconciled["candidate"]["present"] is None
    assert workspace.refusal("agent_start", profile="shell", prompt="") == "STALE_WORKSPACE"


def test_a_violation_among_lost_events_is_found(workspace, repo):
    sleeper = Sleeper()
    agent = workspace.start(f"exec {sleeper}", writePaths=["src"], maxWallMs=4500)
    supervisor = find_turn_processes(sleeper)["supervisor"]
    supervisor.suspend()
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        for _ in range(int(limit.read())):
            (repo.path / "src/a.txt").touch()
            (repo.path / "README.md").touch()
    repo.write("docs/guide.md", "its event is dropped")
    supervisor.resume()
    # The time limit is shorter than the wait for a routine scan.
    assert workspace.finish(agent)["terminalReason"] == "scope_violation"


@pytest.mark.parametrize("cause", ["configured", "no watches left"])
def test_with_no_events_scanning_stops_a_violation(tmp_path, repo, cause):
    options = {"agents": {"watch": "scan"}}
    if cause != "configured":
        need_namespaces()
        options = {
            "prefix": (*IN_A_NAMESPACE, "sh", "-c", 'echo 2 > /proc/sys/user/max_inotify_watches && exec "$@"', "-")
        }
    with serving(tmp_path / "s", tmp_path, **options) as session, Workspace(session, repo.path) as workspace:
        status, candidate = workspace.run(
            f"sed -i s/a/b/ src/a.txt; echo x > docs/new; {Sleeper()}", writePaths=["src"]
        )
    assert status["terminalReason"] == "scope_violation"
    assert status["supervision"] == "subreaper, scan"
    assert candidate["unexpectedPaths"] == ["docs/new"]


def test_agents_that_are_ended_at_random_leave_no_process_and_no_wrong_verdict(tmp_path):
    assert soaking.soak(tmp_path, agents=8, turns=64).keys() == soaking.REASON_BY_ACTION.keys()
