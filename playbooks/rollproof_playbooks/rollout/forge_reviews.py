"""Decide what the reviews on a forge mean for an approval. No I/O."""

from collections.abc import Sequence

from rollproof_evidence.record import Basis, Record, Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.details import ApproveDetails, PrDetails
from rollproof_playbooks.forges.interface import ApprovingReview, Reviews
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.step_specs import Step


def find_approval(
    reviews: Reviews, records: Sequence[Record], head: Subject, definition: str
) -> ApprovingReview | None:
    """Return a review that approves this head under this playbook, unless somebody has requested changes."""
    if reviews.changes_requested_by:
        return None
    outdated = _find_outdated_reviews(records, head, definition)
    return next((review for review in reviews.approvals if review.id not in outdated), None)


def find_merge_blocker(reviews: Reviews, approval: Record | None) -> Outcome | None:
    """Return the outcome that stops the merge, if somebody has requested changes or withdrawn the recorded review."""
    if reviews.changes_requested_by:
        reviewers = ", ".join(reviews.changes_requested_by)
        summary = f"{reviewers} requested changes. That review must be replaced or dismissed before the merge."
        return Outcome(Verdict.WAITING, "CHANGES_REQUESTED", summary, basis=Basis.FORGE)
    details = ApproveDetails.read(approval)
    if details and details.review_id and all(review.id != details.review_id for review in reviews.approvals):
        summary = "The approving review was dismissed or replaced. The head needs a new approval."
        return Outcome(Verdict.WAITING, "APPROVAL_WITHDRAWN", summary, basis=Basis.FORGE, overrules=Step.APPROVE)
    return None


def _find_outdated_reviews(records: Sequence[Record], head: Subject, definition: str) -> set[int]:
    """Return the reviews that were given before a push, or were already used for another head or playbook."""
    outdated: set[int] = set()
    for record in records:
        if record.step == Step.PR:
            push = PrDetails.read(record)
            if push:
                outdated.update(push.earlier_reviews)
        elif record.step == Step.APPROVE and (record.subject != head or record.definition_digest != definition):
            approval = ApproveDetails.read(record)
            if approval and approval.review_id:
                outdated.add(approval.review_id)
    return outdated
