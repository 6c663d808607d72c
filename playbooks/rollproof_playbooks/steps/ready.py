"""ready: take the pull request out of draft. The runner lets it run only on a passing review."""

from dataclasses import replace

from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.steps import review


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    forge, head = rollout.forge, str(status.subject(Step.READY).commit)
    if status.ci_comes_later:
        so_far = review.of(rollout, status.review(before_ci=True))
        if so_far.verdict is not Verdict.PASS:
            return so_far
    elif objection := rollout.rebind_ci(head):
        return objection
    if (pull := forge.pull_request()) and pull.head == head:
        forge.mark_ready()
        pull = waiting.wait_for_pull_request(forge, lambda pull: not pull.draft)
    if pull is None or pull.head != head:
        summary = f"The pull request is not at the checked head, {head[:12]}."
        return Outcome(Verdict.FAIL, "HEAD_MOVED", summary, basis=Basis.FORGE)
    if pull.draft:
        return Outcome(Verdict.UNKNOWN, "STILL_DRAFT", "The forge still shows a draft.", basis=Basis.FORGE)
    ready = Outcome(Verdict.PASS, "READY", f"Pull request {pull.number} is out of draft.", basis=Basis.FORGE)
    if status.ci_comes_later:
        return ready
    bound = rollout.bind_ci(head)  # Leaving draft can start workflows.
    if bound.verdict is not Verdict.PASS:
        return replace(bound, overrules=Step.CI)
    return replace(ready, details=bound.details)
