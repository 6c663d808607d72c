import os
import subprocess

import psutil
import pytest

from tests.support.processes import Sleeper, escapes
from tests.support.servers import Workspace, serving

ESCAPES = list(escapes(""))


@pytest.mark.parametrize("escape", ESCAPES)
@pytest.mark.parametrize("ending", ["completed", "cancelled", "timeout", "scope_violation"])
def test_however_a_turn_ends_every_descendant_is_gone(workspace, repo, tmp_path, escape, ending):
    sleeper = Sleeper()
    script = f"{escapes(sleeper)[escape]}\nuntil [ -e {tmp_path}/go ]; do sleep 0.02; done"
    agent = workspace.start(script, writePaths=["src"], maxWallMs=1500 if ending == "timeout" else 60_000)
    sleeper.running()
    if ending == "completed":
        (tmp_path / "go").touch()
    elif ending == "cancelled":
        assert workspace.call("agent_cancel", agentId=agent)["terminal"]
    elif ending == "scope_violation":
        repo.write("README.md", "changed")
    assert workspace.finish(agent)["terminalReason"] == ending
    assert not sleeper.alive()


@pytest.mark.parametrize("escape", ESCAPES)
def test_a_verifier_leaves_nothing_behind(workspace, escape):
    sleeper = Sleeper()
    assert workspace.verify(f"{escapes(sleeper)[escape]}\nsleep 0.1")["ok"]
    hung = workspace.verify(f"{escapes(sleeper)[escape]}\n{sleeper}", timeoutMs=300)
    assert hung["ok"] is False
    assert hung["timedOut"] is True
    assert hung["exitCode"] is None
    assert not sleeper.alive()


def test_an_endless_line_is_not_kept_and_lifts_no_limit(workspace, repo):
    agent = workspace.start("echo $PPID > src/reaper; tr '\\0' x < /dev/zero", writePaths=["src"])
    workspace.status_when(agent, lambda status: status["responseBytes"] > 200_000_000)
    reaper = psutil.Process(int(repo.read("src/reaper")))
    assert reaper.parent().memory_info().rss < 100_000_000
    assert workspace.call("agent_cancel", agentId=agent)["terminalReason"] == "cancelled"
    flooded = workspace.verify("tr '\\0' x < /dev/zero", timeoutMs=300)
    assert flooded["timedOut"] is True
    assert flooded["truncated"] is True
    assert len(flooded["stdout"]) == 16_000


def test_a_worker_that_keeps_forking_is_ended(workspace):
    sleeper = Sleeper()
    agent = workspace.start(f"trap '' TERM; for n in $(seq 400); do (setsid {sleeper} &); done; {sleeper}")
    sleeper.running(20)
    workspace.call("agent_cancel", agentId=agent)
    assert not sleeper.alive()


def test_a_large_prompt_that_is_never_read_blocks_nothing(workspace):
    assert workspace.run("exit 0\n" + "#" * 900_000)[0]["terminalReason"] == "completed"


def test_a_cancel_gives_the_worker_a_grace_period(workspace, repo):
    sleeper = Sleeper()
    agent = workspace.start(f"trap 'echo tidy > src/t; exit' TERM; {sleeper} & wait")
    sleeper.running()
    assert workspace.call("agent_cancel", agentId=agent)["changedPaths"] == ["src/t"]


def test_a_process_that_is_not_ours_is_left_alone(workspace, repo):
    with subprocess.Popen(str(Sleeper()).split(), cwd=repo.path) as bystander:
        workspace.run("echo x >> README.md; sleep 60", writePaths=[])
        survived = bystander.poll() is None
        bystander.kill()
    assert survived


def test_a_program_that_cannot_be_executed_is_a_failed_launch(repo, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "no-such-program").write_text("#!/no/interpreter\n")
    (tmp_path / "bin" / "no-such-program").chmod(0o755)
    with serving(tmp_path / "server", tmp_path, variables={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}) as session:
        broken = Workspace(session, repo.path)
        status = broken.finish(broken.start("", "absent"))
        assert broken.call("agent_preflight", profile="absent")["readiness"]["dispatchState"] == "BLOCKED"
    assert status["terminalReason"] == "launch_failed"
    assert "no-such-program" in status["detail"]
