"""ci: wait for the forge's CI results on the exact head, and judge them."""

from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.forges.ci_verdict import RequiredChecks
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    head = status.subject(Step.CI)
    pull_request = rollout.forge.pull_request()
    if pull_request and pull_request.head == head.commit:
        rollout.forge.start_ci(head, commands)
    return rollout.wait_for_ci(str(head.commit))


def run_for_deployment(deployment: Deployment, status: DeploymentStatus, commands: CommandRunner) -> Outcome:
    forge = deployment.forge
    settings = deployment.project.file.playbook.forge
    checks = RequiredChecks(ignored=settings.ignore_checks if settings else ())
    return waiting.wait_for_ci(forge.commit_ci, status.commit, checks, forge.timeouts, commands.progress)
