"""Checking a server: `schema` beside the MCP Inspector, `compat` beside the same hosts in turn, and many tools."""

import os
import subprocess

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

    compat = (ROLLPROOF, "compat", "--command", _SERVER)
    ours, theirs = medians(_sampler(compat), _sampler(*((*compat, "--hosts", host) for host in HOSTS)), runs=5)
    yield _faster_row("`compat`; four hosts", ours, "one host at a time", theirs, 1.5)


BENCHMARKS = (checking_a_server,)
