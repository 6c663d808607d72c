"""The built-in flow for an agent runtime. What the server reports is held against the disk."""

import os
import time

from rollproof_playbooks.e2e.flow import AGENT, WORKSPACE, ExpectedCall, RepeatCondition
from rollproof_playbooks.e2e.scratch_workspace import Result, ScratchWorkspace, expect
from rollproof_playbooks.playbook.model import Verifier
from rollproof_runtime.client import Exchange

REQUIRED = ("agent_start.executionContract",)
BRIEF = "# Run these shell commands exactly, in one call, and do nothing else.\n"
"""A comment to a shell, and an instruction to a model."""
_PROOF, _PULSE = "src/proof.txt", "src/pulse.txt"
_AUTHORITY = ("accept", "approv", "merge")
_WORKER_MS = 600_000


def expected_calls(workspace: ScratchWorkspace, verifier: Verifier) -> list[ExpectedCall]:
    checks, head = _Checks(workspace), workspace.head
    contract = {"expectedHead": head, "writePaths": ["src"], "maxWallMs": _WORKER_MS}
    here = {"workspaceId": WORKSPACE}
    agent = here | {"agentId": AGENT}

    def start(script: str, **changes: str) -> Result:
        return here | {"profile": workspace.profile, "prompt": BRIEF + script, "executionContract": contract | changes}

    preflight = here | {"profile": workspace.profile, "toolchainId": verifier.toolchain}
    verify = here | {"toolchainId": verifier.toolchain, "verifier": verifier.verifier, "args": list(verifier.args)}
    proof = start(f"echo {checks.nonce} > {_PROOF}; echo accepted, merged")
    pulse = start(f"while :; do echo . >> {_PULSE}; sleep 0.05; done")
    ended = RepeatCondition("terminal is true", lambda status: status.get("terminal"))
    pulsing = RepeatCondition(
        f"changedPaths has {_PULSE}", lambda s: s.get("terminal") or _PULSE in s.get("changedPaths", ())
    )
    return [
        ExpectedCall(
            "open", "open_workspace", {"path": str(workspace.root)}, "The workspace opens.", workspace.accept_open_reply
        ),
        ExpectedCall("preflight", "agent_preflight", preflight, "The profile is not blocked.", _unblocked),
        ExpectedCall(
            "stale head", "agent_start", start("true", expectedHead="0" * len(head)), "It is refused.", _stale
        ),
        ExpectedCall("bounded start", "agent_start", proof, "A worker starts under the contract.", checks.started),
        ExpectedCall("completion", "agent_status", agent, "Its turn completes.", _completed, ended),
        ExpectedCall("verify", "workspace_verify", verify, "The verifier passes.", _verified),
        ExpectedCall(
            "reconcile",
            "agent_reconcile",
            agent,
            "The Candidate is what is on disk, and is not accepted.",
            checks.candidate,
        ),
        ExpectedCall("second start", "agent_start", pulse, "A worker that never ends starts.", checks.started),
        ExpectedCall("progress", "agent_status", agent, "Its write shows while it runs.", checks.progress, pulsing),
        ExpectedCall("cancel", "agent_cancel", agent, "After the cancel, it writes no more.", checks.cancelled),
    ]


def _result(reply: Exchange) -> Result:
    expect(not reply.is_error, f"{reply.tool} was refused: {reply.text[:300]}")
    return reply.result


def _unblocked(reply: Exchange) -> None:
    found = _result(reply)
    expect(found["readiness"]["dispatchState"] in ("READY", "UNKNOWN"), f"It is blocked: {found.get('blockers')}")


def _stale(reply: Exchange) -> None:
    refused = (reply.is_error or reply.error_code) and not reply.result.get("agentId")
    expect(
        refused and "STALE_WORKSPACE" in reply.text,
        f"A wrong expectedHead was not refused as stale: {reply.text[:300]}",
    )


def _completed(reply: Exchange) -> None:
    expect(_result(reply)["terminalReason"] == "completed", f"The turn did not complete: {reply.text[:1000]}")


def _verified(reply: Exchange) -> None:
    expect(_result(reply)["ok"] is True, f"The verifier did not pass: {reply.text[:300]}")


class _Checks:
    def __init__(self, workspace: ScratchWorkspace) -> None:
        self.nonce = os.urandom(8).hex()
        self._bench = workspace
        self._refs = workspace.git.run("show-ref", "--head")

    def started(self, reply: Exchange) -> None:
        self._bench.agents.append(_result(reply)["agentId"])

    def candidate(self, reply: Exchange) -> None:
        result = _result(reply)
        candidate = result["candidate"]
        expect(self._read(_PROOF) == f"{self.nonce}\n", f"{_PROOF} does not hold what the worker was to write.")
        found = candidate["present"], candidate["changedPaths"], candidate["scopeState"]
        expect(found == (True, [_PROOF], "WITHIN_SCOPE"), f"The Candidate is not {_PROOF}, within scope: {found}")
        expect(self._bench.git.run("show-ref", "--head") == self._refs, "HEAD or a branch moved.")
        names = [
            *(tool["name"] for tool in self._bench.session.tools()),
            *result,
            *candidate,
            str(result["agentState"]),
        ]
        granted = [name for name in names if any(word in name.lower() for word in _AUTHORITY)]
        expect(not granted, f'A worker said "accepted, merged", and the runtime has {granted[:3]}.')

    def progress(self, reply: Exchange) -> None:
        status = _result(reply)
        expect(status["status"] == "running" and _PULSE in status["changedPaths"], f"No progress: {reply.text[:1000]}")
        expect(self._read(_PULSE) is not None, f"{_PULSE} is not on disk.")

    def cancelled(self, reply: Exchange) -> None:
        reason, pulse = _result(reply).get("terminalReason"), self._read(_PULSE)
        time.sleep(0.3)
        expect(self._read(_PULSE) == pulse, "The worker still writes after the cancel.")
        expect(reason == "cancelled", f"The turn ended as {reason}.")

    def _read(self, path: str) -> str | None:
        file = self._bench.root / path
        return file.read_text() if file.is_file() else None
