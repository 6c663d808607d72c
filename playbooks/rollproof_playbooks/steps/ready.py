"""ready: take the pull request out of draft, once the review has passed."""

from dataclasses import replace

from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.forges.interface import Forge
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.rollout import review_outcome
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    head = str(status.subject(Step.READY).commit)
    if status.ci_runs_after_ready:
        review = review_outcome.judge_review(rollout.store, status.review(before_ci=True))
        return _leave_draft(rollout.forge, head) if review.verdict is Verdict.PASS else review

    outcome = rollout.find_ci_regression(head) or _leave_draft(rollout.forge, head)
    if outcome.verdict is not Verdict.PASS:
        return outcome
    ci = rollout.wait_for_ci(head)  # Leaving draft can start more workflows.
    if ci.verdict is not Verdict.PASS:
        return replace(ci, overrules=Step.CI)
    return replace(outcome, details=ci.details)


def _leave_draft(forge: Forge, head: str) -> Outcome:
    pull_request = forge.pull_request()
    if pull_request and pull_request.head == head:
        forge.mark_ready()
        pull_request = waiting.wait_for_pull_request(forge, lambda current: not current.draft)
    if pull_request is None or pull_request.head != head:
        summary = f"The pull request is not at the checked head, {head[:12]}."
        return Outcome(Verdict.FAIL, "HEAD_MOVED", summary, basis=Basis.FORGE)
    if pull_request.draft:
        return Outcome(Verdict.UNKNOWN, "STILL_DRAFT", "The forge still shows a draft.", basis=Basis.FORGE)
    return Outcome(Verdict.PASS, "READY", f"Pull request {pull_request.number} is out of draft.", basis=Basis.FORGE)
