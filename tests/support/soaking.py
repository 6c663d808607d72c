"""Start, cancel and kill agents in worktrees at random, and check each verdict against the disk."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.processes import Sleeper, escapes
from tests.support.repositories import Repo
from tests.support.servers import Workspace, serving

# What is done to a turn, and the reason that it must end with.
REASON_BY_ACTION = {
    "complete": "completed",
    "fail": "provider_error",
    "violate": "scope_violation",
    "time out": "timeout",
    "cancel": "cancelled",
    "kill worker": "provider_error",
    "kill reaper": "supervisor_lost",
    "kill supervisor": "supervisor_lost",
}
_LAST_COMMAND = {"complete": "true", "fail": "exit 1", "violate": "echo x >> README.md; exec {}"}
_LEVELS_ABOVE_WORKER = {"kill worker": 0, "kill reaper": 1, "kill supervisor": 2}


def soak(folder, agents, turns):
    """Run the turns on two servers that share a store, and return how many turns got each action."""
    source = Repo.seeded(folder / "source")
    with (
        serving(folder / "s", folder) as one,
        serving(folder / "s", folder) as other,
        ThreadPoolExecutor(agents) as pool,
    ):

        def run_in_new_worktree(seed):
            workspace = Workspace(other if seed % 2 else one, source.path, mode="worktree")
            return _run_turns(random.Random(seed), workspace, len(range(seed, turns, agents)))

        action_counts = sum(pool.map(run_in_new_worktree, range(agents)), Counter())
    assert not [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(folder / "s"))]
    return action_counts


def _run_turns(rng, workspace, turns):
    repo = Repo(workspace.opened["root"])
    action_counts = Counter()
    agent = None
    written = set()
    for turn in range(turns):
        action = rng.choice(list(REASON_BY_ACTION))
        sleeper = Sleeper()
        worker = Sleeper()
        escape = rng.choice(list(escapes(sleeper).values()))
        script = f"{escape}\necho {turn} > src/{turn}; {_LAST_COMMAND.get(action, 'exec {}').format(worker)}"
        if agent is None or action == "time out" or rng.random() < 0.3:
            agent = workspace.start(script, writePaths=["src"], maxWallMs=500 if action == "time out" else 600_000)
            written = set()
        else:
            workspace.call("agent_continue", agentId=agent, prompt=script)

        if action == "cancel":
            time.sleep(rng.random() / 20)
            workspace.call("agent_cancel", agentId=agent)
        elif action in _LEVELS_ABOVE_WORKER:
            (victim,) = worker.running()
            for _ in range(_LEVELS_ABOVE_WORKER[action]):
                victim = victim.parent()
            victim.kill()

        status = workspace.finish(agent)
        candidate = workspace.candidate(agent)
        if (repo.path / f"src/{turn}").exists():
            written.add(f"src/{turn}")
        unexpected = ["README.md"] if action == "violate" else []
        assert status["terminalReason"] == REASON_BY_ACTION[action], (action, status)
        assert candidate["scopeState"] == ("SCOPE_VIOLATION" if unexpected else "WITHIN_SCOPE"), (action, candidate)
        assert set(candidate["changedPaths"]) == {*written, *unexpected}
        assert candidate["unexpectedPaths"] == unexpected
        assert not sleeper.alive() + worker.alive(), action
        if action in ("violate", "time out"):
            agent = None
        action_counts[action] += 1
    assert all(summary["terminal"] for summary in workspace.call("agent_list", limit=500)["agents"])
    return action_counts
