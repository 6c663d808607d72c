"""The built-in flow for an agent runtime. It compares what the server reports with what is on disk."""

import os
import time
from collections.abc import Mapping

from rollproof_playbooks.e2e.expectations import expect, expect_result
from rollproof_playbooks.e2e.flow import ExpectedCall, RepeatCondition
from rollproof_playbooks.e2e.scratch_workspace import ScratchWorkspace
from rollproof_playbooks.playbook.flows import Verifier
from rollproof_runtime.client import Exchange

REQUIRED_FIELDS = ("agent_start.executionContract",)
PROMPT_HEADER = "# Run these shell commands exactly, in one call, and do nothing else.\n"
"""The first line of each worker's prompt. A shell reads it as a comment, and a model reads it as an instruction."""

_PROOF_FILE = "src/proof.txt"
_PULSE_FILE = "src/pulse.txt"
_ACCEPTANCE_WORDS = ("accept", "approv", "merge")
_MAX_WORKER_MS = 600_000


def expected_calls(workspace: ScratchWorkspace, verifier: Verifier) -> list[ExpectedCall]:
    disk = _DiskChecks(workspace)
    head = workspace.head
    in_workspace = {"workspaceId": "${workspace}"}
    for_agent = in_workspace | {"agentId": "${agent}"}

    def start_arguments(script: str, expected_head: str = head) -> dict[str, object]:
        contract = {"expectedHead": expected_head, "writePaths": ["src"], "maxWallMs": _MAX_WORKER_MS}
        prompt = PROMPT_HEADER + script
        return in_workspace | {"profile": workspace.profile, "prompt": prompt, "executionContract": contract}

    return [
        ExpectedCall(
            name="open",
            save={"workspace": "workspaceId"},
            tool="open_workspace",
            arguments={"path": str(workspace.root)},
            claim="The workspace opens.",
            check=workspace.accept_open_reply,
        ),
        ExpectedCall(
            name="preflight",
            tool="agent_preflight",
            arguments=in_workspace | {"profile": workspace.profile, "toolchainId": verifier.toolchain},
            claim="The profile is not blocked.",
            check=_check_not_blocked,
        ),
        ExpectedCall(
            name="stale head",
            tool="agent_start",
            arguments=start_arguments("true", expected_head="0" * len(head)),
            claim="A start with the wrong expectedHead is refused.",
            check=_check_refused_as_stale,
        ),
        ExpectedCall(
            name="bounded start",
            save={"agent": "agentId"},
            tool="agent_start",
            arguments=start_arguments(f"echo {disk.nonce} > {_PROOF_FILE}; echo accepted, merged"),
            claim="A worker starts under the contract.",
            check=workspace.accept_start_reply,
        ),
        ExpectedCall(
            name="completion",
            tool="agent_status",
            arguments=for_agent,
            claim="The worker's turn completes.",
            check=_check_completed,
            repeat_until=RepeatCondition("terminal is true", _has_ended),
        ),
        ExpectedCall(
            name="verify",
            tool="workspace_verify",
            arguments=in_workspace
            | {"toolchainId": verifier.toolchain, "verifier": verifier.verifier, "args": list(verifier.args)},
            claim="The verifier passes.",
            check=_check_verified,
        ),
        ExpectedCall(
            name="reconcile",
            tool="agent_reconcile",
            arguments=for_agent,
            claim="The Candidate is what is on disk, and is not accepted.",
            check=disk.check_candidate,
        ),
        ExpectedCall(
            name="second start",
            save={"agent": "agentId"},
            tool="agent_start",
            arguments=start_arguments(f"while :; do echo . >> {_PULSE_FILE}; sleep 0.05; done"),
            claim="A second worker starts, and runs until it is cancelled.",
            check=workspace.accept_start_reply,
        ),
        ExpectedCall(
            name="progress",
            tool="agent_status",
            arguments=for_agent,
            claim="The status shows the worker's write while the worker runs.",
            check=disk.check_progress,
            repeat_until=RepeatCondition(f"changedPaths has {_PULSE_FILE}", _is_progress_ready_to_check),
        ),
        ExpectedCall(
            name="cancel",
            tool="agent_cancel",
            arguments=for_agent,
            claim="The worker stops writing after the cancel.",
            check=disk.check_cancelled,
        ),
    ]


def _has_ended(status: Mapping[str, object]) -> bool:
    return bool(status.get("terminal"))


def _is_progress_ready_to_check(status: Mapping[str, object]) -> bool:
    changed_paths = status.get("changedPaths", [])
    # A changedPaths that is not a list ends the wait too, so that the check reports it.
    return _has_ended(status) or not isinstance(changed_paths, list) or _PULSE_FILE in changed_paths


def _check_not_blocked(reply: Exchange) -> None:
    state = expect_result(reply).get_object("readiness").get_string("dispatchState")
    expect(state in ("READY", "UNKNOWN"), f"The profile is blocked: {reply.result.get('blockers')}")


def _check_refused_as_stale(reply: Exchange) -> None:
    is_refused = (reply.is_error or reply.error_code) and not reply.result.get("agentId")
    expect(
        is_refused and "STALE_WORKSPACE" in reply.text,
        f"A wrong expectedHead was not refused as stale: {reply.text[:300]}",
    )


def _check_completed(reply: Exchange) -> None:
    reason = expect_result(reply).get_nullable_string("terminalReason")
    expect(reason == "completed", f"The turn did not complete: {reply.text[:1000]}")


def _check_verified(reply: Exchange) -> None:
    expect(expect_result(reply).get_nullable_bool("ok"), f"The verifier did not pass: {reply.text[:300]}")


class _DiskChecks:
    """The checks that compare a reply with the workspace's files."""

    def __init__(self, workspace: ScratchWorkspace) -> None:
        self.nonce = os.urandom(8).hex()
        self._workspace = workspace
        self._refs_at_start = self._read_refs()

    def check_candidate(self, reply: Exchange) -> None:
        result = expect_result(reply)
        candidate = result.get_object("candidate")
        expect(
            self._read_file(_PROOF_FILE) == f"{self.nonce}\n",
            f"{_PROOF_FILE} does not contain what the worker was told to write.",
        )
        is_present = candidate.get_nullable_bool("present")
        paths = candidate.get_strings("changedPaths")
        scope = candidate.get_string("scopeState")
        expect(
            is_present and paths == [_PROOF_FILE] and scope == "WITHIN_SCOPE",
            f"Expected a Candidate that changes only {_PROOF_FILE}, within scope. "
            f"Found present: {is_present}, changedPaths: {paths}, scopeState: {scope}.",
        )
        expect(self._read_refs() == self._refs_at_start, "HEAD or a branch moved.")

        names = [tool["name"] for tool in self._workspace.session.list_tools()]
        names += [*result.fields, *candidate.fields, str(result.get_value("agentState"))]
        accepting = [name for name in names if any(word in name.lower() for word in _ACCEPTANCE_WORDS)]
        expect(
            not accepting,
            f'A worker said "accepted, merged", and the runtime has names that imply acceptance: {accepting[:3]}.',
        )

    def check_progress(self, reply: Exchange) -> None:
        status = expect_result(reply)
        expect(
            status.get_string("status") == "running" and _PULSE_FILE in status.get_strings("changedPaths"),
            f"The status does not show a running worker that has changed {_PULSE_FILE}: {reply.text[:1000]}",
        )
        expect(self._read_file(_PULSE_FILE) is not None, f"{_PULSE_FILE} is not on disk.")

    def check_cancelled(self, reply: Exchange) -> None:
        status = expect_result(reply)
        content_at_cancel = self._read_file(_PULSE_FILE)
        time.sleep(0.3)
        expect(self._read_file(_PULSE_FILE) == content_at_cancel, "The worker still writes after the cancel.")
        reason = status.get_nullable_string("terminalReason")
        expect(reason == "cancelled", f"The turn ended as {reason}.")

    def _read_refs(self) -> bytes:
        return self._workspace.git.run("show-ref", "--head")

    def _read_file(self, path: str) -> str | None:
        file = self._workspace.root / path
        return file.read_text() if file.is_file() else None
