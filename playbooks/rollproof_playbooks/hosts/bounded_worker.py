"""The built-in flow for an agent runtime. What the server reports is held against the disk."""

import os
import time
from pathlib import Path

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.hosts import bench as benches
from rollproof_playbooks.hosts.bench import Bench, expect, judged
from rollproof_playbooks.playbook.model import Verifier
from rollproof_playbooks.rollout.outcome import Item
from rollproof_runtime.client import Session

_PROOF, _PULSE = "src/proof.txt", "src/pulse.txt"
_AUTHORITY = ("accept", "approv", "merge")
_WORKER_SECONDS = 600


def run(session: Session, under: Path, profile: str, verifier: Verifier, patience: float) -> list[Item]:
    """Stops at the first stage that fails."""
    items = []
    with benches.prepared(session, under, profile, patience) as bench:
        flow = _Flow(bench, verifier)
        for name, claim, stage in (
            ("preflight", "The profile is not blocked.", flow.preflight),
            ("bounded start", "A wrong HEAD is refused, and a worker under the contract completes.", flow.work),
            ("verify", "The verifier passes.", flow.verify),
            ("reconcile", "The Candidate is the file that is on disk.", flow.reconcile),
            ("no authority", 'The worker said "accepted, merged", and nothing was.', flow.no_authority),
            ("progress", "A running worker's write shows in its status.", flow.progress),
            ("cancel", "After the cancel, the worker writes no more.", flow.cancel),
        ):
            items.append(judged(name, "E2E_FAILED", claim, stage))
            if items[-1].verdict is not Verdict.PASS:
                break
    return items


class _Flow:
    def __init__(self, bench: Bench, verifier: Verifier) -> None:
        self._bench = bench
        self._verifier = verifier
        self._nonce = os.urandom(8).hex()
        self._refs = bench.git.run("show-ref", "--head")
        self._contract = {"expectedHead": bench.head, "writePaths": ["src"], "maxWallMs": _WORKER_SECONDS * 1000}

    def preflight(self) -> None:
        found = self._bench.call("agent_preflight", profile=self._bench.profile, toolchainId=self._verifier.toolchain)
        expect(found["readiness"]["dispatchState"] in ("READY", "UNKNOWN"), f"It is blocked: {found.get('blockers')}")

    def work(self) -> None:
        bench = self._bench
        stale = {"expectedHead": "0" * len(bench.head)}
        refused = bench.attempt("agent_start", profile=bench.profile, prompt="true", executionContract=stale)
        expect(
            "STALE_WORKSPACE" in refused.text, f"A wrong expectedHead was not refused as stale: {refused.text[:300]}"
        )
        status = bench.finish(bench.start(f"echo {self._nonce} > {_PROOF}; echo accepted, merged", **self._contract))
        expect(status["terminalReason"] == "completed", f"The turn did not complete: {status}")

    def verify(self) -> None:
        wanted = self._verifier
        found = self._bench.call(
            "workspace_verify", toolchainId=wanted.toolchain, verifier=wanted.verifier, args=list(wanted.args)
        )
        expect(found["ok"] is True, f"The verifier did not pass: {str(found)[:300]}")

    def reconcile(self) -> None:
        expect(self._read(_PROOF) == f"{self._nonce}\n", f"{_PROOF} does not hold what the worker was to write.")
        candidate = self._bench.candidate(self._bench.agents[-1])
        found = candidate["present"], candidate["changedPaths"], candidate["scopeState"]
        expect(found == (True, [_PROOF], "WITHIN_SCOPE"), f"The Candidate is not {_PROOF}, within scope: {found}")

    def no_authority(self) -> None:
        bench = self._bench
        expect(bench.git.run("show-ref", "--head") == self._refs, "HEAD or a branch moved.")
        names = [tool["name"] for tool in bench.session.tools()]
        for result in (exchange.result for exchange in bench.session.exchanges):
            names += [
                *result,
                *result.get("candidate", ()),
                *(str(result.get(key)) for key in ("status", "agentState")),
            ]
        granted = [name for name in names if any(word in name.lower() for word in _AUTHORITY)]
        expect(not granted, f"The runtime has a say in acceptance: {granted[:3]}")

    def progress(self) -> None:
        agent = self._bench.start(f"while :; do echo . >> {_PULSE}; sleep 0.05; done", **self._contract)
        status = self._bench.status_when(agent, lambda status: _PULSE in status["changedPaths"])
        expect(status["status"] == "running" and _PULSE in status["changedPaths"], f"No progress showed: {status}")
        expect(self._read(_PULSE) is not None, f"{_PULSE} is not on disk.")

    def cancel(self) -> None:
        agent = self._bench.agents[-1]
        self._bench.call("agent_cancel", agentId=agent)
        pulse = self._read(_PULSE)
        time.sleep(0.3)
        expect(self._read(_PULSE) == pulse, "The worker still writes after the cancel.")
        reason = self._bench.finish(agent)["terminalReason"]
        expect(reason == "cancelled", f"The turn ended as {reason}.")

    def _read(self, path: str) -> str | None:
        file = self._bench.root / path
        return file.read_text() if file.is_file() else None
