"""Servers and surfaces for the tests of `schema`, `compat`, `e2e` and `preview`."""

import json
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path

from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from tests.support.projects import rollproof
from tests.support.servers import over_http

PROGRAM = Path(__file__).with_name("configured_server.py")
TEXT = {"type": "string"}
FOLLOWING_BROWSER = shlex.join(
    [
        sys.executable,
        "-c",
        "import os, urllib.request as u; u.build_opener(u.ProxyHandler({})).open(os.environ['ROLLPROOF_AUTH_URL'])",
    ]
)


def tool(name, properties=None, *, description="Does something.", output=None, **keywords):
    schema = {"type": "object", "properties": {"a": TEXT} if properties is None else properties, **keywords}
    return {
        "name": name,
        "description": description,
        "inputSchema": schema,
        **({"outputSchema": output} if output else {}),
    }


def snapshot(*tools, **fields):
    return Snapshot(server_name=None, server_version=None, protocol="2025-06-18", tools=tools, **fields)


class ConfiguredServer:
    def __init__(self, folder):
        self.path = folder / "server.json"
        self.command = shlex.join([sys.executable, str(PROGRAM), str(self.path)])
        self.configure()

    def configure(self, **config):
        self.path.write_text(json.dumps(config))

    def run(self, task, *flags, **variables):
        return rollproof(task, "--command", self.command, *flags, LOG="1", **variables)

    @contextmanager
    def over_http(self):
        """Yield the server's origin."""
        with over_http(sys.executable, PROGRAM, self.path, "0", LOG="1") as origin:
            yield origin

    def log(self):
        path = self.path.with_name(f"{self.path.name}.log")
        return path.read_text().splitlines() if path.exists() else []

    def flow(self, *calls, **keys):
        path = self.path.with_name("flow.yaml")
        path.write_text(json.dumps({"calls": calls, **keys}))
        return path
