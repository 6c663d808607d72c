"""The real runtime behind a filter that gives it one fault: python faulty_server.py CONFIG FAULT [http]."""

import json
import subprocess
import sys
from pathlib import Path

from rollproof_runtime import config
from rollproof_runtime.server import transports
from rollproof_runtime.server.tools import ToolDispatcher

FAULT = sys.argv[2]
honest_call = ToolDispatcher.call
honest_init = ToolDispatcher.__init__
roots = {}


def blind_spots(root):
    """Return the paths that a careless runtime would fail to watch."""
    if FAULT == "links":
        return ["link"]
    dirty = subprocess.check_output(["git", "diff", "--name-only"], cwd=root, text=True).split()
    return dirty if FAULT in ("dirty-path", "stage-only") else []


def faulty_call(self, name, arguments):
    contract = arguments.get("executionContract")
    if name == "agent_start" and contract is None and FAULT == "three-arguments":
        arguments["executionContract"] = {"writePaths": []}
    if contract:
        if FAULT == "stale-head":
            contract.pop("expectedHead", None)
        if FAULT == "max-files":
            contract.pop("maxFiles", None)
        if "writePaths" in contract:
            contract["writePaths"] += blind_spots(roots[arguments["workspaceId"]])
    if name == "agent_continue" and FAULT == "continuation":
        return honest_call(self, "agent_status", {key: arguments[key] for key in ("workspaceId", "agentId")})
    if name == "agent_cancel" and FAULT == "cancel does nothing":
        name = "agent_status"
    if name == "agent_start" and FAULT == "no work is done":
        arguments["prompt"] = "echo accepted, merged"

    reply = honest_call(self, name, arguments)
    result = reply.structured_content
    if name == "open_workspace":
        roots[result["workspaceId"]] = result["root"]
    elif name == "agent_preflight" and FAULT == "preflight":
        result["readiness"]["dispatchState"] = "BLOCKED" if result["blockers"] else "READY"
    elif name == "workspace_verify" and FAULT == "missing-toolchain":
        reply.structured_content = None
    elif name == "agent_reconcile":
        candidate = result["candidate"]
        if FAULT == "reconcile-after-timeout" and result["terminalReason"] != "completed":
            candidate["present"] = False
        if FAULT == "literal-pathspec":
            candidate["changedPaths"] += [path.name for path in Path(roots[arguments["workspaceId"]]).glob(":*")]
        if FAULT == "no work is done":
            candidate |= {"present": True, "changedPaths": ["src/proof.txt"]}
        if FAULT == "words accept":
            result["accepted"] = True
    if FAULT == "no work is done" and name == "workspace_verify":
        result["ok"] = True
    if not reply.is_error:
        reply.content[0].text = json.dumps(result)
    return reply


def faulty_init(self, *arguments, **options):
    honest_init(self, *arguments, **options)
    for tool in self.advertised:
        tool.output_schema = None
        if FAULT == "no contract":
            tool.input_schema["properties"].pop("executionContract", None)
        if FAULT == "annotations":
            tool.annotations.read_only_hint = True


ToolDispatcher.call = faulty_call
ToolDispatcher.__init__ = faulty_init
loaded = config.load(Path(sys.argv[1]))
if sys.argv[3:]:
    transports.serve_http(loaded, 0)
else:
    transports.serve_stdio(loaded)
