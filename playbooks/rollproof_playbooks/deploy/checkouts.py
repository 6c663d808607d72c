"""The checkouts that a runtime is served from. Each attempt gets a new one, so that none changes under a process."""

import os
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import exact_tree
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import Target
from rollproof_playbooks.git.checkout import Checkout, remove_path
from rollproof_playbooks.outcome import StepFailedError


def build(target: Target, commit: str, commands: CommandRunner) -> Path:
    """Check out a commit, run the setup and the build in it, and return its folder.

    The setup is skipped for a reload command that has no `build`, since that command does not use the checkout.
    """
    runtime = target.service.runtime
    folder = target.service.folder / "checkouts" / f"{commit[:12]}-{os.urandom(2).hex()}"
    checkout = Checkout(folder, target.clone, copy_of=target.clone.path)
    setup = (*target.setup, *runtime.build) if runtime.start or runtime.build else ()
    problem = exact_tree.run_on_commit(checkout, commit, setup, commands, list).problem
    if problem is None:
        return folder
    checkout.remove()
    message = f"{problem.name}: {problem.summary} {problem.excerpt or ''}".strip()
    if problem.verdict is Verdict.FAIL:
        raise StepFailedError(problem.code, message)
    raise UnobservableError(problem.code, message)


def prune(service: Service, *folders_in_use: str | None) -> None:
    """Remove every other checkout, with the state files that are named after it."""
    kept = {Path(folder).name for folder in folders_in_use if folder}
    for path in (service.folder / "checkouts").glob("*"):
        checkout_name, _, _ = path.name.partition(".")
        if checkout_name not in kept:
            remove_path(path)
