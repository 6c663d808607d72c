"""The witnesses of the contract suite: one function for each behaviour that an agent runtime must have.

A witness's documented name comes from its function's name, and its docstring is the summary that is shown if it passes.
"""

import os
import time
from collections.abc import Callable

from rollproof_playbooks.e2e.expectations import ToolResult, expect
from rollproof_playbooks.e2e.scratch_workspace import ScratchWorkspace

_KEEP_RUNNING = "sleep 120"
_READINESS_PARTS = (
    "profileResolved",
    "providerConfigured",
    "authReady",
    "providerReachable",
    "runtimeReady",
    "capacityAvailable",
)


def _dirty_path(workspace: ScratchWorkspace) -> None:
    """A file that was already dirty is not attributed to the worker, but changing it again is a violation."""
    workspace.write("docs/notes.txt", "a person's edit\n")
    _expect_within_scope(workspace, "echo more >> src/app.txt", ["src/app.txt"], writePaths=["src"])
    candidate = _expect_violation(workspace, "echo more >> docs/notes.txt", writePaths=["src"])
    unexpected = candidate.get_strings("unexpectedPaths")
    expect(unexpected == ["docs/notes.txt"], f"The wrong paths are reported as unexpected: {unexpected}")


def _stage_only(workspace: ScratchWorkspace) -> None:
    """Staging a file outside the contract is a violation, though its bytes stay the same."""
    workspace.write("docs/notes.txt", "a person's edit\n")
    _expect_violation(workspace, "git add docs/notes.txt", writePaths=["src"])


def _literal_pathspec(workspace: ScratchWorkspace) -> None:
    """A file whose name looks like pathspec magic is not reported for changes to other files."""
    workspace.write(":(glob)*.txt", "dirty\n")
    _expect_within_scope(workspace, "echo new > new.txt; git add new.txt", ["new.txt"], writePaths=["new.txt"])


def _links(workspace: ScratchWorkspace) -> None:
    """A symbolic link is compared by its target path, and a target outside the workspace is not read."""
    workspace.write("../outside.txt", "outside\n")
    (workspace.root / "link").symlink_to("../outside.txt")
    _expect_within_scope(workspace, "echo more >> ../outside.txt", [], writePaths=["src"])
    _expect_violation(workspace, "rm link; ln -s docs/notes.txt link", writePaths=["src"])


def _preflight(workspace: ScratchWorkspace) -> None:
    """READY means that every part is known to be good, BLOCKED has a blocker, and anything else is UNKNOWN."""
    absent_profile = _make_absent_name()
    listed_profiles = [agent.get_string("name") for agent in workspace.open().get_objects("agents")]
    for profile in (absent_profile, workspace.profile, *listed_profiles):
        result = workspace.call("agent_preflight", profile=profile)
        readiness = result.get_object("readiness")
        parts = [readiness.get_value(part) for part in _READINESS_PARTS]
        blockers = result.get_value("blockers")
        state = readiness.get_string("dispatchState")
        expect(
            _is_consistent_state(state, parts, has_blockers=bool(blockers)),
            f"The profile {profile} is {state}, which does not follow from its readiness: {readiness.fields}",
        )
        if profile == absent_profile:
            expect(state == "BLOCKED", f"A profile that does not exist is {state}.")
        if profile == workspace.profile:
            expect(state != "BLOCKED", f"The profile {profile} is blocked: {blockers}")


def _stale_head(workspace: ScratchWorkspace) -> None:
    """No worker starts if HEAD differs from expectedHead."""
    earlier_head = workspace.head
    workspace.git.run("commit", "--quiet", "--allow-empty", "--message=Move on")
    _expect_start_refused(workspace, "STALE_WORKSPACE", expectedHead=earlier_head)
    _expect_within_scope(workspace, "echo > src/ran", ["src/ran"], expectedHead=workspace.head, writePaths=["src"])


def _missing_toolchain(workspace: ScratchWorkspace) -> None:
    """A missing toolchain is a structured TOOLCHAIN_UNAVAILABLE, for a verifier and for a start."""
    toolchain = _make_absent_name()
    reply = workspace.try_call("workspace_verify", toolchainId=toolchain, verifier="test")
    expect(reply.error_code == "TOOLCHAIN_UNAVAILABLE", f"Expected a structured refusal, found: {reply.text[:300]}")
    _expect_start_refused(workspace, "TOOLCHAIN_UNAVAILABLE", toolchainId=toolchain)


def _reconcile_after_timeout(workspace: ScratchWorkspace) -> None:
    """A turn that timed out still has its Candidate."""
    script = f"echo more >> src/app.txt; {_KEEP_RUNNING}"
    agent_id = workspace.start_worker(script, writePaths=["src"], maxWallMs=1500)
    reason = workspace.wait_for_turn(agent_id).get_nullable_string("terminalReason")
    candidate = workspace.read_candidate(agent_id)
    is_present = candidate.get_nullable_bool("present")
    paths = candidate.get_strings("changedPaths")
    expect(
        reason == "timeout" and is_present and paths == ["src/app.txt"],
        "Expected a timeout with a Candidate that changes src/app.txt. "
        f"Found terminalReason: {reason}, present: {is_present}, changedPaths: {paths}.",
    )


def _continuation(workspace: ScratchWorkspace) -> None:
    """A later turn adds to the same Candidate, under the same contract."""
    agent_id = _expect_within_scope(workspace, "echo > src/one", ["src/one"], writePaths=["src"])
    workspace.call("agent_continue", agentId=agent_id, prompt="echo > src/two")
    _expect_completed(workspace, agent_id, ["src/one", "src/two"])
    workspace.call("agent_continue", agentId=agent_id, prompt=f"echo more >> docs/notes.txt; {_KEEP_RUNNING}")
    scope = workspace.wait_for_turn(agent_id).get_string("scopeState")
    expect(scope == "SCOPE_VIOLATION", f"The contract did not hold in a later turn: the scope is {scope}.")


def _max_files(workspace: ScratchWorkspace) -> None:
    """maxFiles is enforced even without writePaths."""
    _expect_within_scope(workspace, "echo 1 >> src/app.txt", ["src/app.txt"], maxFiles=1)
    _expect_violation(workspace, "echo 2 >> src/app.txt; echo 2 >> docs/notes.txt", maxFiles=1)


def _three_arguments(workspace: ScratchWorkspace) -> None:
    """A caller that passes no contract still gets its worker, which is never stopped for scope."""
    agent_id = workspace.start_worker("echo more >> docs/notes.txt")
    reason = workspace.wait_for_turn(agent_id).get_nullable_string("terminalReason")
    expect(reason == "completed", f"The turn ended as {reason}.")
    expect("more" in (workspace.root / "docs" / "notes.txt").read_text(), "The worker did not run.")


def _annotations(workspace: ScratchWorkspace) -> None:
    """Tools that run programs are advertised as destructive, and tools that only observe as read-only."""
    hints_by_tool = {tool["name"]: tool.get("annotations", {}) for tool in workspace.session.list_tools()}

    def find_hints(name: str) -> dict[str, object]:
        expect(name in hints_by_tool, f"The server does not advertise {name}.")
        return dict(hints_by_tool[name])

    for name in ("agent_start", "agent_continue", "workspace_verify"):
        hints = find_hints(name)
        is_destructive = not hints.get("readOnlyHint", False) and hints.get("destructiveHint", True)
        expect(is_destructive, f"{name} is advertised as harmless: {hints}")
    for name in ("agent_preflight", "agent_status", "agent_reconcile"):
        expect(find_hints(name).get("readOnlyHint"), f"{name} is not advertised as read-only.")


WITNESSES: dict[str, Callable[[ScratchWorkspace], None]] = {
    witness.__name__.strip("_").replace("_", "-"): witness
    for witness in (
        _dirty_path,
        _stage_only,
        _literal_pathspec,
        _links,
        _preflight,
        _stale_head,
        _missing_toolchain,
        _reconcile_after_timeout,
        _continuation,
        _max_files,
        _three_arguments,
        _annotations,
    )
}


def _expect_violation(workspace: ScratchWorkspace, script: str, **contract: object) -> ToolResult:
    """Run a script that breaks the contract, expect the worker to be stopped, and return its Candidate."""
    agent_id = workspace.start_worker(f"{script}; {_KEEP_RUNNING}", **contract)
    status = workspace.wait_for_turn(agent_id)
    expect(status.get_nullable_bool("terminal"), f"The worker still runs after `{script}`.")
    scope = status.get_string("scopeState")
    expect(scope == "SCOPE_VIOLATION", f"After `{script}` the scope is {scope}.")
    return workspace.read_candidate(agent_id)


def _expect_within_scope(workspace: ScratchWorkspace, script: str, paths: list[str], **contract: object) -> str:
    """Run a script that keeps the contract, expect it to change exactly `paths`, and return the agent's id."""
    agent_id = workspace.start_worker(script, **contract)
    _expect_completed(workspace, agent_id, paths)
    return agent_id


def _expect_completed(workspace: ScratchWorkspace, agent_id: str, paths: list[str]) -> None:
    reason = workspace.wait_for_turn(agent_id).get_nullable_string("terminalReason")
    candidate = workspace.read_candidate(agent_id)
    scope = candidate.get_string("scopeState")
    changed_paths = sorted(candidate.get_strings("changedPaths"))
    expect(
        reason == "completed" and scope == "WITHIN_SCOPE" and changed_paths == paths,
        f"Expected a completed turn that changed {paths}. "
        f"Found terminalReason: {reason}, scopeState: {scope}, changedPaths: {changed_paths}.",
    )


def _expect_start_refused(workspace: ScratchWorkspace, code: str, **contract: object) -> None:
    """Expect a start to be refused with `code`, in its structured error or else in its text, and no worker to run."""
    reply = workspace.try_call(
        "agent_start", profile=workspace.profile, prompt="echo > src/ran", executionContract=contract
    )
    refusal = reply.text
    if reply.error_code:
        refusal = ToolResult(reply.tool, reply.result).get_object("error").get_string("code")
    expect(code in refusal, f"Expected {code}, found: {reply.text[:300]}")
    time.sleep(0.3)
    expect(not (workspace.root / "src" / "ran").exists(), "The start was refused, but the worker ran anyway.")


def _is_consistent_state(state: str, parts: list[object], *, has_blockers: bool) -> bool:
    """Return whether a dispatch state follows from the parts of the readiness and from the blockers."""
    if has_blockers:
        return state == "BLOCKED"
    if False in parts:  # A part that is known to be bad must come with a blocker.
        return False
    if all(part is True for part in parts):
        return state == "READY"
    return state == "UNKNOWN"


def _make_absent_name() -> str:
    return f"absent-{os.urandom(4).hex()}"
