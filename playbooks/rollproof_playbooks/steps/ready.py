"""ready: take the pull request out of draft. The runner lets it run only on a passing review."""

from dataclasses import replace

from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import Shell
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import Plan
from rollproof_playbooks.steps import review


def observe(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    forge, head = rollout.forge, str(plan.subject(Step.READY).commit)
    if plan.ci_comes_later:
        so_far = review.of(rollout, plan.review(before_ci=True))
        if so_far.verdict is not Verdict.PASS:
            return so_far
    elif objection := rollout.rebind_ci(head):
        return objection
    if (pull := forge.pull()) and pull.head == head:
        forge.mark_ready()
        pull = waiting.for_pull(forge, lambda pull: not pull.draft)
    if pull is None or pull.head != head:
        summary = f"The pull request is not at the checked head, {head[:12]}."
        return Outcome(Verdict.FAIL, "HEAD_MOVED", summary, basis=Basis.FORGE)
    if pull.draft:
        return Outcome(Verdict.UNKNOWN, "STILL_DRAFT", "The forge still shows a draft.", basis=Basis.FORGE)
    ready = Outcome(Verdict.PASS, "READY", f"Pull request {pull.number} is out of draft.", basis=Basis.FORGE)
    if plan.ci_comes_later:
        return ready
    bound = rollout.bind_ci(head)  # Leaving draft can start workflows.
    if bound.verdict is not Verdict.PASS:
        return replace(bound, overrules=Step.CI)
    return replace(ready, details=bound.details)
