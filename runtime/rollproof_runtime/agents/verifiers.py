"""Find a toolchain's verifiers, and run one in a workspace."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents import occupancy
from rollproof_runtime.agents.records import Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.git import GitError
from rollproof_runtime.process import environment
from rollproof_runtime.process.boundary import Boundary, CommandExit, Ending, OutputTail
from rollproof_runtime.workspace import baseline
from rollproof_runtime.workspace.baseline import Baseline
from rollproof_runtime.workspace.scanner import WorkspaceScanner

_MAX_OUTPUT_BYTES = 16_000
_TOOLCHAIN_UNAVAILABLE = "TOOLCHAIN_UNAVAILABLE"


@dataclass(frozen=True)
class VerifierRun:
    exit: CommandExit
    stdout: OutputTail
    stderr: OutputTail
    head: str | None = None
    workspace_digest: str | None = None
    workspace: str = ""
    changed: tuple[str, ...] | None = None
    """The paths that the verifier changed, or None if that could not be observed."""


def resolve_commands(
    config: Config, toolchain_id: str, root: str, only_verifier: str | None = None
) -> dict[str, tuple[str, ...]]:
    """Return the command line of each verifier in a toolchain, or of `only_verifier`.

    Raises TOOLCHAIN_UNAVAILABLE unless each of those verifiers is installed.
    """
    toolchain = config.find_toolchain(toolchain_id)
    if toolchain is None:
        available = ", ".join(configured.id for configured in config.file.toolchains) or "none"
        message = f"No toolchain {toolchain_id!r} is configured. Available toolchains: {available}."
        raise RollproofError(_TOOLCHAIN_UNAVAILABLE, message)
    if only_verifier is not None and only_verifier not in toolchain.verifiers:
        available = ", ".join(toolchain.verifiers) or "none"
        message = f"Toolchain {toolchain_id} has no verifier {only_verifier!r}. Available verifiers: {available}."
        raise RollproofError(_TOOLCHAIN_UNAVAILABLE, message)
    folder = str(config.resolve(toolchain.root)) if toolchain.root else root
    commands = {}
    for name, (program, *arguments) in toolchain.verifiers.items():
        if only_verifier not in (None, name):
            continue
        program_path = environment.find_program(program, folder, os.environ.get("PATH"))
        if program_path is None:
            raise RollproofError(_TOOLCHAIN_UNAVAILABLE, f"Verifier {name} needs {program}, which is not installed.")
        commands[name] = (program_path, *arguments)
    return commands


def run_verifier(
    store: AgentStore,
    workspace: Workspace,
    protected_paths: tuple[str, ...],
    argv: Sequence[str],
    timeout: float,
    cancel_fd: int | None,
) -> VerifierRun:
    """Run a verifier with the checkout to itself, and record its writes so that they do not count as drift."""
    with occupancy.hold_checkout(store, workspace.checkout, timeout), Boundary(cancel_fd=cancel_fd) as boundary:
        try:
            before = baseline.take(workspace.root, protected_paths, own_folder=store.folder)
        except GitError as error:
            debug(f"The verifier's writes in {workspace.root} cannot be observed: {error.message}")
            before = None
        stdout = OutputTail(_MAX_OUTPUT_BYTES)
        stderr = OutputTail(_MAX_OUTPUT_BYTES)
        boundary.launch(argv, workspace.root, environment.minimal_environment(), timeout)
        result = boundary.wait(stdout.write, stderr.write)
        if result.ending is Ending.LAUNCH_FAILED:
            raise RollproofError(_TOOLCHAIN_UNAVAILABLE, f"The verifier could not start: {result.failure}.")
        if before is None:
            return VerifierRun(result, stdout, stderr)
        with tempfile.TemporaryDirectory() as scratch:
            scanner = WorkspaceScanner(before, scratch)
            observation = scanner.scan()
        writes = {path: (scanner.identity_before(path), scanner.identity_now(path)) for path in observation.changed}
        if writes:
            store.add_verifier_writes(workspace.checkout, writes)
        return VerifierRun(
            exit=result,
            stdout=stdout,
            stderr=stderr,
            head=before.origins[0].head,
            workspace_digest=_workspace_digest(scanner, before),
            workspace=before.workspace,
            changed=None if observation.unknown else tuple(observation.changed),
        )


def _workspace_digest(scanner: WorkspaceScanner, before: Baseline) -> str:
    """Return a digest of what the verifier ran on: each HEAD and index, and the files that differ from the index."""
    digest = hashlib.sha256()
    for origin in sorted(before.origins, key=lambda origin: origin.prefix):
        digest.update(json.dumps([origin.prefix, origin.head]).encode() + origin.index.listing)
    digest.update(json.dumps([(path, scanner.identity_before(path)) for path in sorted(before.dirty)]).encode())
    return digest.hexdigest()
