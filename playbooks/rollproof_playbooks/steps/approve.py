"""approve: record that a person approved this head and this evidence."""

import getpass
from collections.abc import Callable

from rollproof_evidence.model import Model
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.proving.shell import Shell
from rollproof_playbooks.rollout.outcome import Outcome, Step, WaitingError
from rollproof_playbooks.rollout.plan import Plan
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_runtime.git import readable
from rollproof_runtime.workspace.repository import value_of


class Approved(Model):
    approver: str | None
    evidence_digest: str | None
    self_approval: bool
    rehearsal: bool = False


def by_rehearsal(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    details = Approved(approver=None, evidence_digest=rollout.store.digest, self_approval=False, rehearsal=True)
    return Outcome(Verdict.PASS, "REHEARSAL_APPROVAL", "A rehearsal's approval. No person gave it.", details)


def by_person(confirm: Callable[[Plan], bool], rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    # The approval is signed by the key that signed the evidence, so it is never a second person's.
    if not rollout.playbook.approval.allow_self:
        raise WaitingError("SELF_APPROVAL_FORBIDDEN", "The playbook forbids self-approval. A maintainer has to merge.")
    if damaged := rollout.damaged_evidence():
        return damaged
    rollout.progress.pause()
    if not confirm(plan):
        raise WaitingError("NOT_CONFIRMED", "That is not the head's id. Nothing was approved.")
    settings = rollout.file.repository.settings()
    name, email = value_of(settings, "user.name") or getpass.getuser(), value_of(settings, "user.email")
    approver = readable(f"{name} <{email}>" if email else name)
    details = Approved(approver=approver, evidence_digest=rollout.store.digest, self_approval=True)
    head = str(plan.subject(Step.APPROVE).commit)
    return Outcome(Verdict.PASS, "APPROVED", f"{approver} approved {head[:12]} (self-approval).", details)
