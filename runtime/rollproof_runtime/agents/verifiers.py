"""Toolchains, and running their verifiers in a workspace."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents import occupancy
from rollproof_runtime.agents.records import Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.git import GitError
from rollproof_runtime.process import environment
from rollproof_runtime.process.boundary import Boundary, Ending, Exit, Tail
from rollproof_runtime.workspace import baseline
from rollproof_runtime.workspace.baseline import Baseline
from rollproof_runtime.workspace.scanner import WorkspaceScanner

_MAX_OUTPUT_BYTES = 16_000
_TOOLCHAIN_UNAVAILABLE = "TOOLCHAIN_UNAVAILABLE"


@dataclass(frozen=True)
class VerifierRun:
    exit: Exit
    stdout: Tail
    stderr: Tail
    head: str | None = None
    digest: str | None = None
    workspace: str = ""
    changed: tuple[str, ...] | None = None
    """None where that could not be observed."""


def resolve_commands(
    config: Config, toolchain_id: str, root: str, only: str | None = None
) -> dict[str, tuple[str, ...]]:
    """Each verifier's command line. Refuses unless every one, or the `only` one, is there to run."""
    toolchain = config.toolchain(toolchain_id)
    if toolchain is None:
        known = ", ".join(each.id for each in config.file.toolchains) or "none"
        raise RollproofError(
            _TOOLCHAIN_UNAVAILABLE, f"No toolchain {toolchain_id!r} is configured. There are: {known}."
        )
    if only is not None and only not in toolchain.verifiers:
        known = ", ".join(toolchain.verifiers) or "none"
        raise RollproofError(
            _TOOLCHAIN_UNAVAILABLE, f"Toolchain {toolchain_id} has no verifier {only!r}. It has: {known}."
        )
    folder = str(config.resolve(toolchain.root)) if toolchain.root else root
    found = {}
    for name, (program, *fixed) in toolchain.verifiers.items():
        if only in (None, name):
            if not (path := environment.find_program(program, folder, os.environ.get("PATH"))):
                raise RollproofError(
                    _TOOLCHAIN_UNAVAILABLE, f"Verifier {name} needs {program}, which is not installed."
                )
            found[name] = (path, *fixed)
    return found


def run_verifier(
    config: Config, store: AgentStore, workspace: Workspace, argv: Sequence[str], timeout: float, stop: int | None
) -> VerifierRun:
    with occupancy.hold_checkout(store, workspace.checkout, timeout), Boundary(stop=stop) as boundary:
        try:
            before = baseline.take(workspace.root, config.file.protected_paths, own_folder=store.folder)
        except GitError:
            before = None
        stdout, stderr = Tail(_MAX_OUTPUT_BYTES), Tail(_MAX_OUTPUT_BYTES)
        boundary.launch(argv, workspace.root, environment.minimal(), timeout)
        ended = boundary.wait(stdout.write, stderr.write)
        if ended.ending is Ending.LAUNCH_FAILED:
            raise RollproofError(_TOOLCHAIN_UNAVAILABLE, f"The verifier could not start: {ended.failure}.")
        if before is None:
            return VerifierRun(ended, stdout, stderr)
        with tempfile.TemporaryDirectory() as scratch:
            scanner = WorkspaceScanner(before, scratch)
            seen = scanner.scan()
        if writes := {path: (scanner.identity_before(path), scanner.identity_now(path)) for path in seen.changed}:
            store.add_verifier_writes(workspace.checkout, writes)
        changed = None if seen.unknown else tuple(seen.changed)
        return VerifierRun(
            ended, stdout, stderr, before.origins[0].head, _workspace_digest(scanner, before), before.workspace, changed
        )


def _workspace_digest(scanner: WorkspaceScanner, before: Baseline) -> str:
    """Names what the verifier ran on: each HEAD and index, and the files that differ from the index."""
    digest = hashlib.sha256()
    for origin in sorted(before.origins, key=lambda origin: origin.prefix):
        digest.update(json.dumps([origin.prefix, origin.head]).encode() + origin.index.listing)
    digest.update(json.dumps([(path, scanner.identity_before(path)) for path in sorted(before.dirty)]).encode())
    return digest.hexdigest()
