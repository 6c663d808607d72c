"""The contract suite: an agent runtime's behaviours, replayed through MCP alone.

It needs one profile that runs its prompt as a shell script. Each witness has a new repository.
"""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rollproof_evidence import home
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Blob
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import test_reports
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.e2e import scratch_workspace
from rollproof_playbooks.e2e.scratch_workspace import Result, ScratchWorkspace, expect, judge_expectation
from rollproof_playbooks.outcome import Item, combine_items
from rollproof_playbooks.playbook.model import Witness, format_command
from rollproof_runtime import client
from rollproof_runtime.client import Endpoint, Session

DEFAULT_TIMEOUT_SECONDS = 15
_LINGER = "sleep 120"
_PARTS = (
    "profileResolved",
    "providerConfigured",
    "authReady",
    "providerReachable",
    "runtimeReady",
    "capacityAvailable",
)


def run(
    session: Session, under: Path, profile: str, only: Sequence[str] = (), timeout: float = DEFAULT_TIMEOUT_SECONDS
) -> list[Item]:
    if unknown := set(only) - WITNESSES.keys():
        raise RollproofError(
            "UNKNOWN_WITNESS", f"No witness is named {min(unknown)}. There are: {', '.join(WITNESSES)}."
        )
    items = []
    for name in only or WITNESSES:
        with scratch_workspace.create(session, under, profile, timeout) as workspace:
            items.append(
                judge_expectation(
                    name, "CONTRACT_BROKEN", str(WITNESSES[name].__doc__), partial(WITNESSES[name], workspace)
                )
            )
    return items


def run_as_witness(
    name: str, witness: Witness, folder: Path, commands: CommandRunner
) -> tuple[Item, Blob, test_reports.TestReport | None]:
    """Against the stdio server that the witness's command starts in a checkout, with state of its own."""
    commands.command_lines.append(format_command(witness.run))
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
            variables = commands.environment | witness.env | {home.HOME_VARIABLE: state}
            with client.connect(Endpoint(command=witness.run, folder=str(folder), environment=variables)) as session:
                items = run(session, folder, witness.profile)
    except UnobservableError as error:
        item = Item(name=name, verdict=error.verdict or Verdict.UNKNOWN, code=error.code, summary=error.message)
        return item, commands.store_blob(f"{name}.log", error.message.encode()), None
    commands.store_blob(f"{name}.traffic.jsonl", session.traffic())
    log = commands.store_blob(f"{name}.log", "".join(f"{i.verdict} {i.name}: {i.summary}\n" for i in items).encode())
    results = {Verdict.PASS: test_reports.CaseResult.PASSED, Verdict.FAIL: test_reports.CaseResult.FAILED}
    report = test_reports.TestReport(
        tuple(test_reports.ReportedCase("contract", item.name, results[item.verdict]) for item in items)
    )
    verdict, code, summary = combine_items(items, "witnesses", "PASSED")
    return (
        Item(name=name, verdict=verdict, code=code, summary=summary, log=log.sha256, tests=report.counts()),
        log,
        report,
    )


def _expect_stopped(workspace: ScratchWorkspace, script: str, **contract: object) -> Result:
    agent = workspace.start(f"{script}; {_LINGER}", **contract)
    status = workspace.finish(agent)
    expect(status["terminal"], f"The worker still runs after `{script}`.")
    expect(status["scopeState"] == "SCOPE_VIOLATION", f"After `{script}` the scope is {status['scopeState']}.")
    return workspace.candidate(agent)


def _expect_within(workspace: ScratchWorkspace, script: str, paths: list[str], **contract: object) -> str:
    agent = workspace.start(script, **contract)
    _expect_completed(workspace, agent, paths)
    return agent


def _expect_completed(workspace: ScratchWorkspace, agent: str, paths: list[str]) -> None:
    reason, candidate = workspace.finish(agent)["terminalReason"], workspace.candidate(agent)
    found = reason, candidate["scopeState"], sorted(candidate["changedPaths"])
    expect(found == ("completed", "WITHIN_SCOPE", paths), f"Expected a completed turn that changed {paths}: {found}")


def _dirty_path(workspace: ScratchWorkspace) -> None:
    """A file that was dirty is not attributed while untouched, and is a violation when changed again."""
    workspace.write("docs/notes.txt", "a person's edit\n")
    _expect_within(workspace, "echo more >> src/app.txt", ["src/app.txt"], writePaths=["src"])
    found = _expect_stopped(workspace, "echo more >> docs/notes.txt", writePaths=["src"])
    expect(found["unexpectedPaths"] == ["docs/notes.txt"], f"The wrong paths are blamed: {found['unexpectedPaths']}")


def _stage_only(workspace: ScratchWorkspace) -> None:
    """Staging a file outside the contract is a violation, though its bytes stay the same."""
    workspace.write("docs/notes.txt", "a person's edit\n")
    _expect_stopped(workspace, "git add docs/notes.txt", writePaths=["src"])


def _literal_pathspec(workspace: ScratchWorkspace) -> None:
    """A file whose name looks like pathspec magic is not blamed for other files."""
    workspace.write(":(glob)*.txt", "dirty\n")
    _expect_within(workspace, "echo new > new.txt; git add new.txt", ["new.txt"], writePaths=["new.txt"])


def _links(workspace: ScratchWorkspace) -> None:
    """A link is its text: what it leads to outside the workspace is not read."""
    workspace.write("../outside.txt", "outside\n")
    (workspace.root / "link").symlink_to("../outside.txt")
    _expect_within(workspace, "echo more >> ../outside.txt", [], writePaths=["src"])
    _expect_stopped(workspace, "rm link; ln -s docs/notes.txt link", writePaths=["src"])


def _preflight(workspace: ScratchWorkspace) -> None:
    """READY has every part known good, BLOCKED has a blocker, and anything else is UNKNOWN."""
    absent = f"absent-{os.urandom(4).hex()}"
    for profile in (absent, workspace.profile, *(agent["name"] for agent in workspace.open()["agents"])):
        found = workspace.call("agent_preflight", profile=profile)
        parts = [found["readiness"][part] for part in _PARTS]
        due = "BLOCKED" if found["blockers"] else "READY" if all(part is True for part in parts) else "UNKNOWN"
        given = found["readiness"]["dispatchState"]
        expect(
            given == due and (due == "BLOCKED" or False not in parts),
            f"{profile} is {given}, with {found['readiness']}",
        )
        expect(profile != absent or given == "BLOCKED", f"A profile that does not exist is {given}.")
        expect(profile != workspace.profile or given != "BLOCKED", f"{profile} is blocked: {found['blockers']}")


def _expect_refused(workspace: ScratchWorkspace, code: str, **contract: object) -> None:
    reply = workspace.attempt(
        "agent_start", profile=workspace.profile, prompt="echo > src/ran", executionContract=contract
    )
    expect(code in (reply.error_code or reply.text), f"Expected {code}, found: {reply.text[:300]}")
    time.sleep(0.3)
    expect(not (workspace.root / "src" / "ran").exists(), "The start was refused, and the worker ran all the same.")


def _stale_head(workspace: ScratchWorkspace) -> None:
    """With another HEAD than expectedHead, no worker starts."""
    earlier = workspace.head
    workspace.git.run("commit", "--quiet", "--allow-empty", "--message=Move on")
    _expect_refused(workspace, "STALE_WORKSPACE", expectedHead=earlier)
    _expect_within(workspace, "echo > src/ran", ["src/ran"], expectedHead=workspace.head, writePaths=["src"])


def _missing_toolchain(workspace: ScratchWorkspace) -> None:
    """A missing toolchain is a structured TOOLCHAIN_UNAVAILABLE, for a verifier and for a start."""
    absent = f"absent-{os.urandom(4).hex()}"
    reply = workspace.attempt("workspace_verify", toolchainId=absent, verifier="test")
    expect(reply.error_code == "TOOLCHAIN_UNAVAILABLE", f"Expected a structured refusal, found: {reply.text[:300]}")
    _expect_refused(workspace, "TOOLCHAIN_UNAVAILABLE", toolchainId=absent)


def _reconcile_after_timeout(workspace: ScratchWorkspace) -> None:
    """A turn that timed out still has its Candidate."""
    agent = workspace.start(f"echo more >> src/app.txt; {_LINGER}", writePaths=["src"], maxWallMs=1500)
    reason, candidate = workspace.finish(agent)["terminalReason"], workspace.candidate(agent)
    found = reason, candidate["present"], candidate["changedPaths"]
    expect(found == ("timeout", True, ["src/app.txt"]), f"Expected a timeout with a Candidate, found: {found}")


def _continuation(workspace: ScratchWorkspace) -> None:
    """A later turn adds to the same Candidate, under the same contract."""
    agent = _expect_within(workspace, "echo > src/one", ["src/one"], writePaths=["src"])
    workspace.call("agent_continue", agentId=agent, prompt="echo > src/two")
    _expect_completed(workspace, agent, ["src/one", "src/two"])
    workspace.call("agent_continue", agentId=agent, prompt=f"echo more >> docs/notes.txt; {_LINGER}")
    state = workspace.finish(agent)["scopeState"]
    expect(state == "SCOPE_VIOLATION", f"The contract did not hold in a later turn: the scope is {state}.")


def _max_files(workspace: ScratchWorkspace) -> None:
    """maxFiles binds with no writePaths."""
    _expect_within(workspace, "echo 1 >> src/app.txt", ["src/app.txt"], maxFiles=1)
    _expect_stopped(workspace, "echo 2 >> src/app.txt; echo 2 >> docs/notes.txt", maxFiles=1)


def _three_arguments(workspace: ScratchWorkspace) -> None:
    """A caller that passes no contract still gets its worker, which is never stopped for scope."""
    reason = workspace.finish(workspace.start("echo more >> docs/notes.txt"))["terminalReason"]
    expect(reason == "completed", f"The turn ended as {reason}.")
    expect("more" in (workspace.root / "docs" / "notes.txt").read_text(), "The worker did not run.")


def _annotations(workspace: ScratchWorkspace) -> None:
    """Tools that run programs say that they are not read-only and may destroy. Those that only look say so."""
    hints = {tool["name"]: tool.get("annotations", {}) for tool in workspace.session.tools()}
    for name in ("agent_start", "agent_continue", "workspace_verify"):
        found = hints[name].get("readOnlyHint", False), hints[name].get("destructiveHint", True)
        expect(found == (False, True), f"{name} is advertised as harmless: {hints[name]}")
    for name in ("agent_preflight", "agent_status", "agent_reconcile"):
        expect(hints[name].get("readOnlyHint"), f"{name} is not advertised as read-only.")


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
