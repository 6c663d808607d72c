"""Turn a review into a step's outcome. `review`, `ready` and the guard all judge a head in this way."""

from rollproof_evidence import verification
from rollproof_evidence.review import Review, StepState
from rollproof_evidence.store import Store
from rollproof_evidence.text import list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.details import ReviewDetails
from rollproof_playbooks.outcome import Outcome


def find_damage(store: Store) -> Outcome | None:
    """Return a failure if the evidence does not verify. Opening the store checks the records, but not their blobs."""
    result = verification.verify(store.folder)
    return None if result.verdict is Verdict.PASS else Outcome(result.verdict, result.code, result.summary)


def judge_review(store: Store, review: Review) -> Outcome:
    damage = find_damage(store) if store.entries else None
    if damage:
        return damage
    details = ReviewDetails(review=review, signer=store.key_id, digest=store.digest)
    if review.verdict is not Verdict.PASS:
        unproved = list_some((f"{finding.text} ({finding.verdict})" for finding in review.unproved), separator="; ")
        return Outcome(review.verdict, codes.REVIEW_NOT_PASSED, f"Not proved: {unproved}.", details)
    summary = "Every step before the merge is proved"
    if review.criteria:
        met = sum(finding.verdict is StepState.PASS for finding in review.criteria)
        summary += f", and {met} of {len(review.criteria)} criteria so far"
    return Outcome(Verdict.PASS, "REVIEW_PASSED", f"{summary}.", details)
