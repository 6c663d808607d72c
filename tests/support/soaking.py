"""Agents in worktrees, started, cancelled and killed at random, each verdict held against the disk."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.processes import Sleeper, escapes
from tests.support.repositories import Repo
from tests.support.servers import Workspace, serving

# What is done to a turn, and the reason that it must end with.
FATES = {
    "complete": "completed",
    "fail": "provider_error",
    "violate": "scope_violation",
    "time out": "timeout",
    "cancel": "cancelled",
    "kill worker": "provider_error",
    "kill keeper": "supervisor_lost",
    "kill supervisor": "supervisor_lost",
}
_LAST_WORDS = {"complete": "true", "fail": "exit 1", "violate": "echo x >> README.md; exec {}"}


def soak(folder, agents, turns):
    """Returns how many turns met each fate. Two servers share the state."""
    source = Repo.seeded(folder / "source")
    with (
        serving(folder / "s", folder) as one,
        serving(folder / "s", folder) as other,
        ThreadPoolExecutor(agents) as pool,
    ):

        def lane(seed):
            workspace = Workspace((one, other)[seed % 2], source.path, mode="worktree")
            return _lane(random.Random(seed), workspace, len(range(seed, turns, agents)))

        fates = sum(pool.map(lane, range(agents)), Counter())
    assert not [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(folder / "s"))]
    return fates


def _lane(rng, workspace, turns):
    repo, fates, agent, written = Repo(workspace.opened["root"]), Counter(), None, set()
    for turn in range(turns):
        fate, sleeper, worker = rng.choice(list(FATES)), Sleeper(), Sleeper()
        escape = rng.choice(list(escapes(sleeper).values()))
        script = f"{escape}\necho {turn} > src/{turn}; {_LAST_WORDS.get(fate, 'exec {}').format(worker)}"
        if agent is None or fate == "time out" or rng.random() < 0.3:
            agent = workspace.start(script, writePaths=["src"], maxWallMs=500 if fate == "time out" else 600_000)
            written = set()
        else:
            workspace.call("agent_continue", agentId=agent, prompt=script)

        if fate == "cancel":
            time.sleep(rng.random() / 20)
            workspace.call("agent_cancel", agentId=agent)
        elif fate.startswith("kill"):
            (victim,) = worker.running()
            for _ in range(["kill worker", "kill keeper", "kill supervisor"].index(fate)):
                victim = victim.parent()
            victim.kill()

        status, candidate = workspace.finish(agent), workspace.candidate(agent)
        written |= {f"src/{turn}"} if (repo.path / f"src/{turn}").exists() else set()
        blamed = ["README.md"] if fate == "violate" else []
        assert status["terminalReason"] == FATES[fate], (fate, status)
        assert candidate["scopeState"] == ("SCOPE_VIOLATION" if blamed else "WITHIN_SCOPE"), (fate, candidate)
        assert set(candidate["changedPaths"]) == {*written, *blamed}
        assert candidate["unexpectedPaths"] == blamed
        assert not sleeper.alive() + worker.alive(), fate
        agent = None if fate in ("violate", "time out") else agent
        fates[fate] += 1
    assert all(each["terminal"] for each in workspace.call("agent_list", limit=500)["agents"])
    return fates
