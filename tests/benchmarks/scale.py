"""Each input at full size and at a tenth of it. Time and memory must grow no faster than that."""

import os
import shutil
import sys
from dataclasses import replace

from rollproof_runtime.agents.store import AgentStore
from tests.benchmarks.measuring import commit_quickly, cost, elapsed
from tests.benchmarks.rollout import with_pull_request
from tests.support.github import server as stand_in
from tests.support.processes import ROLLPROOF
from tests.support.projects import Project
from tests.support.repositories import Repo
from tests.support.servers import Workspace, serving

HEADING = "| What | At a tenth | At full size | Time grew | Memory grew |"
_SNAPSHOTS = """
import sys, tempfile
from rollproof_runtime.workspace import baseline, scanner
taken = baseline.take(sys.argv[1])
with tempfile.TemporaryDirectory() as scratch:
    seen = scanner.WorkspaceScanner(taken, scratch).scan()
assert not (seen.changed or seen.unknown)
"""


def growth(what, measure, size):
    (code, time, memory), (full_code, full_time, full_memory) = measure(size // 10), measure(size)
    assert code == full_code == 0, what
    cells = (f"{time:.2f} s, {memory:.0f} MB", f"{full_time:.2f} s, {full_memory:.0f} MB")
    return f"| {what} | {' | '.join(cells)} | {full_time / time:.1f}x | {full_memory / memory:.1f}x |"


def snapshots_of(repo):
    try:
        return min(cost(sys.executable, "-c", _SNAPSHOTS, repo.path) for _ in range(2))
    finally:
        shutil.rmtree(repo.path)


def scale_files(inputs):
    yield growth(
        "Both snapshots; 500,000 files, 5,000 dirty", lambda count: snapshots_of(inputs.of_size(count)), 500_000
    )


def scale_ignored(inputs):
    def measure(count):
        repo = Repo.seeded(inputs.folder / "ignored")
        for number in range(count):
            repo.write(f"build/{number}", "")
        return snapshots_of(repo)

    yield growth("Both snapshots; an ignored folder of 200,000 files", measure, 200_000)


def scale_dirty_file(inputs):
    def measure(size):
        repo = Repo.seeded(inputs.folder / "heavy")
        os.truncate(repo.path / "src/a.txt", size)
        return snapshots_of(repo)

    yield growth("Both snapshots; a dirty file of 5 GB", measure, 5 * 10**9)


def scale_port(inputs):
    def measure(count):
        project = Project.create(inputs.folder / f"commits-{count}")
        commit_quickly(project.checkout, [{f"file{n}": "x\n", "scratch.txt": f"{n}\n"} for n in range(count)])
        project.move_upstream({"moved": "x\n"})
        project.playbook(change={"source": "change", "exclude": "scratch.txt"})
        return cost(ROLLPROOF, "port", "--playbook", project.playbook_path, cwd=project.checkout.path)

    yield growth("`port`; 500 commits, each with an excluded path", measure, 500)


def scale_ci(inputs):
    def measure(count):
        project = Project.create(inputs.folder / f"checks-{count}")
        with stand_in.hosting(project) as github:
            jobs = {f"test {number}": "success" for number in range(count)}
            github.hub.on_head = lambda head: github.hub.workflow(head, "CI", jobs)
            return cost(*with_pull_request(project, github))

    yield growth("`ci` on the stand-in; 1,000 check runs", measure, 1000)


def scale_agents(inputs):
    turns = {}

    def measure(count):
        folder = inputs.folder / f"agents-{count}"
        with serving(folder, inputs.folder) as session, Workspace(session, inputs.small.path) as workspace:
            state = AgentStore(str(folder / "home/data/runtime"))
            past = state.agent(workspace.run("true")[0]["agentId"])
            with state.transaction():
                for number in range(count):
                    state.add_agent(replace(past, id=f"past{number}"), None, "")
            took = min(elapsed(lambda: (workspace.run("true"), workspace.call("agent_list"))) for _ in range(5))
            turns[count] = took
        return cost("env", f"ROLLPROOF_HOME={folder}/home", ROLLPROOF, "agents.list")

    yield growth("`agents.list`; 10,000 past agents", measure, 10_000)
    tenth, full = (turns[count] for count in sorted(turns))
    yield f"| A turn and `agent_list`, beside those | {tenth:.2f} s | {full:.2f} s | {full / tenth:.1f}x | |"


BENCHMARKS = (scale_files, scale_ignored, scale_dirty_file, scale_port, scale_ci, scale_agents)
