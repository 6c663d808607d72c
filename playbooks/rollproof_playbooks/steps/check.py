"""check: the playbook's checks on the head. recheck: the same on a merged tree that differs from it."""

from rollproof_evidence.record import Subject
from rollproof_playbooks.checks import playbook_checks
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.outcome import Outcome, Step, combine_items
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    return _check(rollout, status.subject(Step.CHECK), commands)


def run_on_merged(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    return _check(rollout, status.subject(Step.RECHECK), commands)


def _check(rollout: Rollout, subject: Subject, commands: CommandRunner) -> Outcome:
    found = playbook_checks.run_all(rollout.playbook, rollout.free_worktree(), subject, commands)
    verdict, code, summary = combine_items(found.checks, "checks", "CHECKS_PASSED")
    remark = "" if rollout.playbook.checks else " The playbook has none of its own, so no test ran."
    return Outcome(verdict, code, summary + remark, found)
