"""The checkouts that a runtime is reloaded from. Each attempt gets a new one, so none changes under a process."""

import os
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import exact_tree
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.git.checkout import Checkout, remove_path
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.rollout.rollout import Rollout


def build(rollout: Rollout, commit: str, commands: CommandRunner) -> Path:
    """A reload command that needs no build of ours is spared the setup too."""
    runtime = rollout.service.runtime
    folder = rollout.service.folder / "checkouts" / f"{commit[:12]}-{os.urandom(2).hex()}"
    checkout = Checkout(folder, rollout.clone.path, linked=False)
    setup = (*rollout.playbook.setup, *runtime.build) if runtime.start or runtime.build else ()
    found = exact_tree.run(checkout, commit, setup, commands, list)
    if found.problem:
        checkout.remove()
        error = StepFailedError if found.problem.verdict is Verdict.FAIL else UnobservableError
        raise error(
            found.problem.code, f"{found.problem.name}: {found.problem.summary} {found.problem.excerpt or ''}".strip()
        )
    return folder


def prune(rollout: Rollout, *in_use: str | None) -> None:
    kept = {Path(folder).name for folder in in_use if folder}
    for path in (rollout.service.folder / "checkouts").glob("*"):
        if path.name.partition(".")[0] not in kept:
            remove_path(path)
