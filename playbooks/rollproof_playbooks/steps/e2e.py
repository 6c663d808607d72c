"""e2e: a host uses the reloaded server. The verdict comes from the recorded traffic and from the files on disk."""

from pathlib import Path

from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.e2e import deployed
from rollproof_playbooks.outcome import Outcome


def run(deployment: Deployment, status: DeploymentStatus, commands: CommandRunner) -> Outcome:
    playbook = deployment.environment.playbook
    assert playbook.e2e
    assert status.reloaded
    folder = Path(status.reloaded.folder, playbook.cwd)
    return deployed.drive(playbook.e2e, deployment.target, status.commit, folder, commands)
