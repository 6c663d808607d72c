"""e2e: a host uses the reloaded runtime. The verdict comes from the recorded traffic and from the files on disk."""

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
    reloaded = status.require_reload()
    target = rollout.target
    with observation.require_same_instance(target, reloaded), observation.connect(target, settings.timeout) as session:
        return driver.drive(settings, session, observation.get_endpoint(target), Path(reloaded.folder), commands)
