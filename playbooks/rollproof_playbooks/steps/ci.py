"""ci: bind the forge's results to the head."""

from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    subject = status.subject(Step.CI)
    if (pull := rollout.forge.pull_request()) and pull.head == subject.commit:
        rollout.forge.start_ci(subject, commands)
    return rollout.bind_ci(str(subject.commit))
