"""approve: record that a person approved this head and this evidence."""

from collections.abc import Callable

from rollproof_evidence.approval import Approval, VerifiedApproval
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Basis
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import ApproveDetails
from rollproof_playbooks.forges.interface import ApprovingReview
from rollproof_playbooks.git import identity
from rollproof_playbooks.outcome import Outcome, WaitingError
from rollproof_playbooks.rollout import forge_reviews, history, review_outcome
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


def can_run(rollout: Rollout, status: RolloutStatus) -> bool:
    """Tell whether an approval can be recorded without asking anybody."""
    return rollout.rehearsal or _find_review(rollout, status) is not None


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    """Record a rehearsal's automatic approval, or an approving review on the forge."""
    if rollout.rehearsal:
        details = ApproveDetails(
            approver=None, evidence_digest=rollout.store.digest, self_approval=False, rehearsal=True
        )
        return Outcome(Verdict.PASS, "REHEARSAL_APPROVAL", "The rehearsal approved itself. No person did.", details)
    review = _find_review(rollout, status)
    if review is None:
        raise WaitingError("WAITING", "A person has yet to approve this head. Run `rollproof approve`.")
    return _approved_by_review(review, status)


def ask_person(
    confirm: Callable[[RolloutStatus], None], rollout: Rollout, status: RolloutStatus, commands: CommandRunner
) -> Outcome:
    """Record an approving review if the forge has one. Otherwise ask the person at the terminal."""
    if review := _find_review(rollout, status):
        return _approved_by_review(review, status)
    # This approval is signed by the key that signed the evidence, so it never counts as a second person's.
    if not status.requirements.allow_self:
        message = "The playbook, here or upstream, forbids self-approval. A second person must approve this head."
        raise WaitingError("SELF_APPROVAL_FORBIDDEN", message)
    if damage := review_outcome.find_damage(rollout.store):
        return damage
    rollout.progress.pause()
    confirm(status)
    approver = identity.current_user(rollout.file.repository.top)
    details = ApproveDetails(approver=approver, evidence_digest=rollout.store.digest, self_approval=True)
    return Outcome(Verdict.PASS, "APPROVED", f"{approver} approved {_short_head(status)} (self-approval).", details)


def ask_for_deployment(
    confirm: Callable[[DeploymentStatus], None],
    deployment: Deployment,
    status: DeploymentStatus,
    commands: CommandRunner,
) -> Outcome:
    """Ask the person at the terminal to approve the deployment that is waiting."""
    if damage := review_outcome.find_damage(deployment.store):
        return damage
    deployment.project.progress.pause()
    confirm(status)
    approver = identity.current_user(deployment.project.file.repository.top)
    details = ApproveDetails(approver=approver, evidence_digest=deployment.store.digest, self_approval=True)
    return Outcome(
        Verdict.PASS, "APPROVED", f"{approver} approved {status.commit[:12]} for {status.environment}.", details
    )


def import_signed(
    verified: VerifiedApproval, rollout: Rollout, status: RolloutStatus, commands: CommandRunner
) -> Outcome:
    """Record a second person's signed approval.

    An approval that does not match is a bad file. It is not recorded, so it cannot overrule an approval that does.
    """
    approval = verified.approval
    key_id = verified.key_id
    if mismatch := _find_mismatch(approval, key_id, rollout.store, status):
        raise RollproofError("BAD_APPROVAL", f"This approval {mismatch}. Export the evidence, and ask for a new one.")
    if damage := review_outcome.find_damage(rollout.store):
        return damage
    commands.store_blob("approval.json", verified.signed)
    details = ApproveDetails(
        approver=approval.approver, evidence_digest=approval.evidence_digest, self_approval=False, approver_key=key_id
    )
    summary = f"{approval.approver} approved {_short_head(status)}, signing with key {key_id[:16]}."
    return Outcome(Verdict.PASS, "APPROVED", summary, details)


def _find_mismatch(approval: Approval, key_id: str, store: Store, status: RolloutStatus) -> str | None:
    if any(entry.signer == key_id for entry in store.entries):
        return "is signed with the key that signed the evidence, so it is not a second person's"
    if approval.subject != status.subject(Step.APPROVE):
        return f"is for another head, {(approval.subject.commit or 'none')[:12]}"
    if approval.definition_digest != status.requirements.definitions[Step.APPROVE]:
        return "is for an earlier playbook"
    approved = next((entry.record for entry in store.entries if entry.digest == approval.evidence_digest), None)
    if approved is None:
        return "is for other evidence"
    if history.failure_after(approved, store.records):
        return "was given before a failure on this head"
    return None


def _find_review(rollout: Rollout, status: RolloutStatus) -> ApprovingReview | None:
    head = status.subject(Step.APPROVE)
    reviews = rollout.forge.reviews(str(head.commit))
    return forge_reviews.find_approval(reviews, rollout.records, head, status.requirements.definitions[Step.APPROVE])


def _approved_by_review(review: ApprovingReview, status: RolloutStatus) -> Outcome:
    details = ApproveDetails(approver=review.reviewer, evidence_digest=None, self_approval=False, review_id=review.id)
    summary = f"{review.reviewer} approved {_short_head(status)}, in a review on the forge."
    return Outcome(Verdict.PASS, "APPROVED", summary, details, basis=Basis.FORGE)


def _short_head(status: RolloutStatus) -> str:
    return str(status.subject(Step.APPROVE).commit)[:12]
