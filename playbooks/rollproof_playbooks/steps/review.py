"""review: judge from the records whether this head may be merged."""

from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.rollout import review_outcome
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    return review_outcome.judge_review(rollout.store, status.review())
