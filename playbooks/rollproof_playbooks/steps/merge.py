"""merge: merge the approved head, or record that the forge shows it merged already."""

from rollproof_evidence.model import Model
from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.proving.shell import Shell
from rollproof_playbooks.rollout.outcome import Outcome, Step
from rollproof_playbooks.rollout.plan import UPSTREAM_MOVED, Plan
from rollproof_playbooks.rollout.rollout import Rollout


class Merged(Model):
    merged_commit: str
    merged_head: str
    same_tree: bool
    approved: bool


def has_happened(rollout: Rollout, plan: Plan) -> bool:
    """By a maintainer, or by a run of ours that was killed before it could record it."""
    pushed = any(record.step == Step.PR and record.verdict is Verdict.PASS for record in rollout.records)
    if plan.merged or not plan.head or not pushed or Step.MERGE not in plan.standings:
        return False
    pull = rollout.forge.pull()
    return bool(pull and pull.merged)


def observe(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    forge, checked = rollout.forge, plan.subject(Step.MERGE)
    head, ours = str(checked.commit), False
    if not has_happened(rollout, plan):
        if refusal := rollout.damaged_evidence():
            return refusal
        if (bound := rollout.bind_ci(head)).verdict is not Verdict.PASS:
            return bound
        target, settings = forge.fetch_target(), rollout.playbook.forge
        if target != checked.base and not (settings and settings.allow_moved_upstream):
            summary = f"Upstream has moved from {str(checked.base)[:12]} to {target[:12]}. Port again."
            return Outcome(Verdict.FAIL, UPSTREAM_MOVED, summary, basis=Basis.FORGE)
        forge.merge(head, target)
        ours = True
    pull = forge.pull()
    if pull is None or pull.merged is None:
        return Outcome(Verdict.UNKNOWN, "MERGE_NOT_SHOWN", "The forge does not show a merge.", basis=Basis.FORGE)
    forge.fetch_target()
    rollout.clone.keep(pull.merged)
    on_top = checked.base if pull.merged == head else rollout.clone.git.commit(f"{pull.merged}^")
    merged = rollout.clone.subject(pull.merged, on_top)
    approved = plan.passed(Step.APPROVE) and pull.head == head
    details = Merged(
        merged_commit=pull.merged, merged_head=pull.head, same_tree=merged.tree == checked.tree, approved=approved
    )
    summary = f"{'Merged' if ours else 'Found merged'} as {pull.merged[:12]}."
    summary += "" if approved else " No approval of it is recorded here."
    summary += "" if details.same_tree else " Its tree is not the checked one, so it is checked again."
    return Outcome(Verdict.PASS, "MERGED" if ours else "FOUND_MERGED", summary, details, merged, Basis.FORGE)
