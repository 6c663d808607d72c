"""check: the playbook's checks on the head. recheck: the same on a merged tree that differs from it."""

from rollproof_evidence.record import Subject
from rollproof_playbooks.checks import playbook_checks
from rollproof_playbooks.checks.command_runner import Shell
from rollproof_playbooks.outcome import Outcome, Step, conclude
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import Plan


def observe(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    return _check(rollout, plan.subject(Step.CHECK), shell)


def observe_merged(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    return _check(rollout, plan.subject(Step.RECHECK), shell)


def _check(rollout: Rollout, subject: Subject, shell: Shell) -> Outcome:
    found = playbook_checks.run_all(rollout.playbook, rollout.free_worktree(), subject, shell)
    verdict, code, summary = conclude(found.checks, "checks", "CHECKS_PASSED")
    remark = "" if rollout.playbook.checks else " The playbook has none of its own, so no test ran."
    return Outcome(verdict, code, summary + remark, found)
