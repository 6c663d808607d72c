"""Checking a server: `schema` beside the MCP Inspector, `compat` beside the same hosts in turn, and many tools."""

import os
import subprocess
from functools import partial

from rollproof_playbooks.e2e.compat import CompatRun
from rollproof_playbooks.mcp_schema import reading
from rollproof_runtime import client
from tests.benchmarks.measuring import elapsed, medians, ms, row
from tests.support.processes import ROLLPROOF
from tests.support.programs import HOSTS, search_path
from tests.support.surfaces import TEXT, ConfiguredServer, tool

_SERVER = "mcp-server-everything"


def _sampler(*commands):
    """Time commands one after another, in a clean environment. Each must succeed."""
    variables = {"PATH": search_path(), "HOME": os.environ["HOME"]}

    def run_all():
        for argv in commands:
            subprocess.run(argv, env=variables, capture_output=True, check=True)

    return lambda: elapsed(run_all)


def _faster_row(what, ours, name, theirs, target):
    ratio = theirs / ours
    return row(what, ms(ours), f"{name}: {ms(theirs)}", f"{ratio:.1f}x faster", f"{target:g}x faster", ratio >= target)


def checking_a_server(inputs):
    inspector = ("mcp-inspector", "--cli", "--method", "tools/list", "--strict")
    ours, theirs = medians(
        _sampler((ROLLPROOF, "schema", "--command", _SERVER)), _sampler((*inspector[:2], _SERVER, *inspector[2:]))
    )
    yield _faster_row("`schema`; server-everything", ours, "MCP Inspector", theirs, 2)

    large = ConfiguredServer(inputs.folder)
    fields = {f"field{number}": TEXT | {"description": "A field."} for number in range(10)}
    large.configure(tools=[tool(f"tool{number}", fields) for number in range(2000)])
    ours, theirs = medians(
        _sampler((ROLLPROOF, "schema", "--command", large.command)),
        _sampler((*inspector[:2], *large.command.split(), *inspector[2:])),
        runs=5,
    )
    yield _faster_row("`schema`; 2,000 tools", ours, "MCP Inspector", theirs, 2)

    variables = {"PATH": search_path(), "HOME": os.environ["HOME"]}
    endpoint = client.Endpoint(command=(_SERVER,), environment=variables)
    run = CompatRun(endpoint, reading.take_snapshot(partial(client.connect, endpoint, 60)), variables, 60)

    def check(*groups):
        assert all(report.verdict == "PASS" for group in groups for report in run.check_hosts(group).values())

    in_turn = [[host] for host in HOSTS]
    ours, theirs = medians(lambda: elapsed(lambda: check(HOSTS)), lambda: elapsed(lambda: check(*in_turn)), runs=7)
    yield _faster_row("`compat`'s four hosts", ours, "one after another", theirs, 1.5)


BENCHMARKS = (checking_a_server,)
