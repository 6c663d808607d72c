"""ci: bind the forge's results to the head."""

from rollproof_playbooks.checks.command_runner import Shell
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import Plan


def observe(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    subject = plan.subject(Step.CI)
    if (pull := rollout.forge.pull()) and pull.head == subject.commit:
        rollout.forge.start_ci(subject, shell)
    return rollout.bind_ci(str(subject.commit))
