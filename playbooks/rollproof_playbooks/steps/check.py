"""check: run the playbook's checks on the head. recheck: run them on a merged tree that differs from the head's."""

from rollproof_evidence.record import Subject
from rollproof_playbooks.checks import playbook_checks
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.outcome import Outcome, combine_items
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    return _check(rollout.playbook, rollout.free_worktree(), status.subject(Step.CHECK), commands)


def run_on_merged(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    return _check(rollout.playbook, rollout.free_worktree(), status.subject(Step.RECHECK), commands)


def _check(playbook: Playbook, worktree: Checkout, subject: Subject, commands: CommandRunner) -> Outcome:
    details = playbook_checks.run_all(playbook, worktree, subject, commands)
    verdict, code, summary = combine_items(details.checks, "checks", "CHECKS_PASSED")
    if not playbook.checks:
        summary += " The playbook has no checks of its own, so no test ran."
    return Outcome(verdict, code, summary, details)
