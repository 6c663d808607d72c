"""ready: take the pull request out of draft. The runner lets it run only on a passing review."""

from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.proving.shell import Shell
from rollproof_playbooks.rollout.outcome import Outcome, Step
from rollproof_playbooks.rollout.plan import Plan
from rollproof_playbooks.rollout.rollout import Rollout


def observe(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    head = str(plan.subject(Step.READY).commit)
    if (bound := rollout.bind_ci(head)).verdict is not Verdict.PASS:
        return bound
    rollout.forge.mark_ready()
    if (bound := rollout.bind_ci(head)).verdict is not Verdict.PASS:
        return bound
    pull = rollout.forge.pull()
    if pull is None or pull.draft:
        return Outcome(Verdict.UNKNOWN, "STILL_DRAFT", "The forge still shows a draft.", basis=Basis.FORGE)
    return Outcome(Verdict.PASS, "READY", f"Pull request {pull.number} is out of draft.", basis=Basis.FORGE)
