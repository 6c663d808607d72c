import os
import select
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack

import psutil

from rollproof_runtime import client
from rollproof_runtime.workspace import baseline
from rollproof_runtime.workspace.scanner import WorkspaceScanner
from tests.benchmarks.measuring import elapsed, medians, ms, program, ratio_row, row
from tests.support.processes import ROLLPROOF, Sleeper
from tests.support.servers import Workspace, configure, connect_like_a_host, serving

EMPTY_SERVER = """
from mcp.server import MCPServer
server = MCPServer("empty")
@server.tool()
def empty() -> dict[str, int]:
    return {}
server.run()
"""
EMPTY = client.Endpoint(command=(sys.executable, "-c", EMPTY_SERVER), environment=os.environ)


def git_status(repo):
    return program("git", "status", "--porcelain", cwd=repo.path)


def violation(inputs):
    """Measure from a write by this process until the worker, and a descendant in its own session, have exited."""
    repo = inputs.large
    samples = []
    with serving(inputs.folder / "server", inputs.folder) as session, Workspace(session, repo.path) as workspace:
        for _ in range(100):
            sleeper = Sleeper()
            agent = workspace.start(f"setsid {sleeper} & exec {sleeper}", writePaths=["src"])
            pidfds = [os.pidfd_open(process.pid) for process in sleeper.running(2)]
            began = time.perf_counter()
            with (repo.path / "docs/guide.md").open("a") as file:
                file.write("more\n")
            for pidfd in pidfds:
                select.select([pidfd], [], [], 30)
                os.close(pidfd)
            samples.append(time.perf_counter() - began)
            assert workspace.finish(agent)["terminalReason"] == "scope_violation"
    median = statistics.median(samples)
    p99 = sorted(samples)[98]
    yield row(
        "Violation until all is dead, median; large",
        ms(median),
        "a 2 s poll: 1000 ms",
        f"{1 / median:.0f}x sooner",
        "20x",
        median <= 0.05,
    )
    yield row("The same, 99th of 100", ms(p99), "", "", "250 ms", p99 <= 0.25)


def snapshot(inputs):
    repo = inputs.large
    taken_baseline = baseline.take(str(repo.path))

    def scan():
        with tempfile.TemporaryDirectory() as scratch:
            WorkspaceScanner(taken_baseline, scratch).scan()

    first, later, git = medians(
        lambda: elapsed(lambda: baseline.take(str(repo.path))), lambda: elapsed(scan), git_status(repo)
    )
    yield ratio_row("A snapshot as the baseline; large", first, "`git status`", git, 1.5)
    yield ratio_row("A snapshot against the baseline; large", later, "`git status`", git, 1.5)


def start(inputs):
    """Measure until the worker's first write reaches a FIFO."""
    fifo = inputs.folder / "started"
    os.mkfifo(fifo)
    with serving(inputs.folder / "server", inputs.folder) as session:

        def make_sampler(repo):
            workspace = Workspace(session, repo.path)
            head = repo.head

            def sample():
                reader = os.open(fifo, os.O_RDWR)
                began = time.perf_counter()
                agent = workspace.start(f"echo > {fifo}", writePaths=["src"], expectedHead=head)
                os.read(reader, 1)
                took = time.perf_counter() - began
                os.close(reader)
                workspace.finish(agent)
                return took

            return sample

        samplers = (
            make_sampler(inputs.small),
            make_sampler(inputs.large),
            program(sys.executable, "-c", ""),
            git_status(inputs.large),
        )
        small, large, python, git = medians(*samplers)
    yield ratio_row("`agent_start`; small", small, "bare Python", python, 10)
    yield ratio_row("`agent_start`; large", large, "10 bare Pythons and 3 `git status`", 10 * python + 3 * git, 1)


def quiet(inputs):
    """Measure 32 idle agents on one large checkout, each with its own store, for two minutes."""
    sleeper = Sleeper()
    seconds = 120
    repo = inputs.large
    with ExitStack() as stack:
        for number in range(32):
            with serving(inputs.folder / f"quiet-{number}", inputs.folder) as session:
                Workspace(session, repo.path).start(f"exec {sleeper}", writePaths=["src"])
        workers = sleeper.running(32)
        for worker in workers:
            stack.callback(worker.kill)
        pairs = [(worker.parent(), worker.parent().parent()) for worker in workers]

        def cpu_seconds():
            return [sum(sum(process.cpu_times()[:4]) for process in pair) for pair in pairs]

        before = cpu_seconds()
        time.sleep(seconds)
        cpu = max(after - earlier for after, earlier in zip(cpu_seconds(), before, strict=True)) / seconds * 100
        memory = max(sum(process.memory_info().rss for process in pair) for pair in pairs) / 1e6
    psutil.wait_procs([supervisor for _, supervisor in pairs], timeout=30)
    yield row("Supervisor and reaper, worst of 32 quiet; large", f"{cpu:.2f}% of a core", "", "", "1%", cpu < 1)
    yield row("Their resident memory together", f"{memory:.1f} MB", "", "", "40 MB", memory < 40)


def status(inputs):
    with (
        serving(inputs.folder / "server", inputs.folder) as session,
        connect_like_a_host(EMPTY) as empty,
        Workspace(session, inputs.small.path) as workspace,
    ):
        agent = workspace.start(str(Sleeper()), writePaths=["src"])
        ours, theirs = medians(
            lambda: elapsed(lambda: workspace.status(agent)), lambda: elapsed(lambda: empty.call("empty", {})), runs=500
        )
    yield ratio_row("`agent_status`", ours, "an empty tool", theirs, 1.5)


def serve(inputs):
    def make_sampler(endpoint):
        def sample():
            began = time.perf_counter()
            with connect_like_a_host(endpoint) as session:
                session.list_tools()
                return time.perf_counter() - began

        return sample

    config = configure(inputs.folder / "server", inputs.folder)
    endpoint = client.Endpoint(command=(ROLLPROOF, "serve", "--config", str(config)), environment=os.environ)
    ours, theirs = medians(make_sampler(endpoint), make_sampler(EMPTY))
    yield ratio_row("`serve`, until the tools are listed", ours, "an empty server", theirs, 1.25)


BENCHMARKS = (violation, snapshot, start, quiet, status, serve)
