"""Run a flow against an environment's server."""

from pathlib import Path

from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import observation, served_revision
from rollproof_playbooks.deploy.target import ObservedTarget
from rollproof_playbooks.e2e import driver
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.flows import E2eSettings


def drive(
    settings: E2eSettings, target: ObservedTarget, commit: str, checkout: Path, commands: CommandRunner
) -> Outcome:
    """The server must serve `commit` before and after."""
    with served_revision.require_serving(target, commit), observation.connect(target, settings.timeout) as session:
        return driver.drive(settings, session, checkout, commands.environment, commands.store_blob).to_outcome()
