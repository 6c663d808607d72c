"""approve: record that a person approved this head and this evidence."""

from collections.abc import Callable

from rollproof_evidence.approval import Approval
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import ApproveDetails
from rollproof_playbooks.forges.interface import ApprovingReview
from rollproof_playbooks.git import identity
from rollproof_playbooks.outcome import Outcome, Step, WaitingError
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus, failure_after


def by_rehearsal(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    details = ApproveDetails(approver=None, evidence_digest=rollout.store.digest, self_approval=False, rehearsal=True)
    return Outcome(Verdict.PASS, "REHEARSAL_APPROVAL", "A rehearsal's approval. No person gave it.", details)


def endorsement(rollout: Rollout, status: RolloutStatus) -> ApprovingReview | None:
    """A review from before this head, or that was taken for an earlier playbook, did not approve this."""
    subject, definition = status.subject(Step.APPROVE), status.requirements.definitions[Step.APPROVE]
    spent = []
    for record in rollout.records:
        if (record.subject, record.definition_digest) != (subject, definition):
            spent.append(record.details.get("reviewId"))
        if isinstance(earlier := record.details.get("earlierReviews"), list):
            spent += earlier
    said = rollout.forge.reviews(str(subject.commit))
    return next((each for each in said.approvals if each.id not in spent and not said.changes_requested_by), None)


def by_review(found: ApprovingReview, rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    details = ApproveDetails(approver=found.reviewer, evidence_digest=None, self_approval=False, review_id=found.id)
    summary = f"{found.reviewer} approved {str(status.subject(Step.APPROVE).commit)[:12]}, in a review on the forge."
    return Outcome(Verdict.PASS, "APPROVED", summary, details, basis=Basis.FORGE)


def objection(rollout: Rollout, status: RolloutStatus) -> Outcome | None:
    """A review on the forge can be dismissed, and a request for changes outweighs any approval."""
    record, said = status.steps[Step.APPROVE].record, rollout.forge.reviews(str(status.subject(Step.MERGE).commit))
    if said.changes_requested_by:
        summary = (
            f"{', '.join(said.changes_requested_by)} asked for changes. That review has to be replaced or dismissed."
        )
        return Outcome(Verdict.WAITING, "CHANGES_REQUESTED", summary, basis=Basis.FORGE)
    taken = record and record.details.get("reviewId")
    if taken and all(each.id != taken for each in said.approvals):
        summary = "The approving review no longer stands."
        return Outcome(Verdict.WAITING, "APPROVAL_WITHDRAWN", summary, basis=Basis.FORGE, overrules=Step.APPROVE)
    return None


def by_signature(
    signed: tuple[Approval, str, bytes], rollout: Rollout, status: RolloutStatus, commands: CommandRunner
) -> Outcome:
    """One that does not fit is a bad file. It is not recorded, so it overrules no approval that does."""
    found, key_id, sealed = signed
    head = status.subject(Step.APPROVE)
    seen = next((entry.record for entry in rollout.store.entries if entry.digest == found.evidence_digest), None)
    objections = {
        "is signed with the key that signed the evidence, so it is no second person's": key_id == rollout.store.key_id,
        f"is of another head, {(found.subject.commit or 'none')[:12]}": found.subject != head,
        "is of an earlier playbook": found.definition_digest != status.requirements.definitions[Step.APPROVE],
        "is of other evidence": seen is None,
        "is from before a failure on this head": seen and failure_after(seen, rollout.records),
    }
    if objection := next((words for words, holds in objections.items() if holds), None):
        raise RollproofError("BAD_APPROVAL", f"This approval {objection}. Export the evidence, and ask for another.")
    if damaged := rollout.damaged_evidence():
        return damaged
    commands.store_blob("approval.json", sealed)
    details = ApproveDetails(
        approver=found.approver, evidence_digest=found.evidence_digest, self_approval=False, approver_key=key_id
    )
    summary = f"{found.approver} approved {str(head.commit)[:12]}, signing with key {key_id[:16]}."
    return Outcome(Verdict.PASS, "APPROVED", summary, details)


def by_person(
    confirm: Callable[[RolloutStatus], None], rollout: Rollout, status: RolloutStatus, commands: CommandRunner
) -> Outcome:
    if found := endorsement(rollout, status):
        return by_review(found, rollout, status, commands)
    # The approval is signed by the key that signed the evidence, so it is never a second person's.
    if not rollout.playbook.approval.allow_self:
        raise WaitingError("SELF_APPROVAL_FORBIDDEN", "The playbook forbids self-approval. A second person approves.")
    if damaged := rollout.damaged_evidence():
        return damaged
    rollout.progress.pause()
    confirm(status)
    approver = identity.current_user(rollout.file.repository.top)
    details = ApproveDetails(approver=approver, evidence_digest=rollout.store.digest, self_approval=True)
    head = str(status.subject(Step.APPROVE).commit)
    return Outcome(Verdict.PASS, "APPROVED", f"{approver} approved {head[:12]} (self-approval).", details)
