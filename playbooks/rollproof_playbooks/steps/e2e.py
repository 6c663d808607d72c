"""e2e: a host uses the reloaded runtime. The verdict comes from the traffic and the disk."""

from pathlib import Path

from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import observation
from rollproof_playbooks.e2e import driver
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    settings = rollout.playbook.e2e
    assert settings
    with (
        observation.as_reloaded(rollout, status) as reloaded,
        observation.connect(rollout, settings.timeout) as session,
    ):
        return driver.drive(settings, session, observation.endpoint(rollout), Path(reloaded.folder), commands)
