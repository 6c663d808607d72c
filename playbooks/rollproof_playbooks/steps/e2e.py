"""e2e: a host uses the reloaded runtime. The verdict comes from the traffic and the disk."""

from importlib.metadata import version
from pathlib import Path

from rollproof_evidence.model import Model
from rollproof_playbooks.hosts import bounded_worker, calls
from rollproof_playbooks.proving.shell import Shell
from rollproof_playbooks.rollout import serving
from rollproof_playbooks.rollout.outcome import Item, Outcome, conclude
from rollproof_playbooks.rollout.plan import Plan
from rollproof_playbooks.rollout.rollout import Rollout


class Driven(Model):
    host: str
    host_version: str
    real_host: bool
    protocol: str
    server_version: str | None
    expectations: tuple[Item, ...]


def observe(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    flow = rollout.playbook.e2e
    assert flow
    with serving.connect_to_reloaded(rollout, plan, flow.timeout) as (session, reloaded):
        try:
            if flow.profile and flow.verify:
                root = Path(reloaded.folder) / Path(flow.root or ".").expanduser()
                items = bounded_worker.run(session, root, flow.profile, flow.verify, flow.timeout)
            else:
                items = calls.run(session, flow.calls)
        finally:
            shell.keep("traffic.jsonl", session.traffic())
    details = Driven(
        host="MCP Python SDK client",
        host_version=version("mcp"),
        real_host=False,
        protocol=session.protocol,
        server_version=session.version,
        expectations=tuple(items),
    )
    return Outcome(*conclude(items, "expectations", "E2E_PASSED"), details)
