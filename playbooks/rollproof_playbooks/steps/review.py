"""review: may this head be merged?"""

from rollproof_evidence.review import Review, StepState
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import ReviewDetails
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    return of(rollout, status.review())


def of(rollout: Rollout, review: Review) -> Outcome:
    if rollout.records and (damaged := rollout.damaged_evidence()):
        return damaged
    details = ReviewDetails(review=review, signer=rollout.store.key_id, digest=rollout.store.digest)
    if review.verdict is Verdict.PASS:
        met = sum(finding.verdict is StepState.PASS for finding in review.criteria)
        criteria = f", and {met} of {len(review.criteria)} criteria so far" if review.criteria else ""
        return Outcome(Verdict.PASS, "REVIEW_PASSED", f"Every step before the merge is proved{criteria}.", details)
    summary = "Not proved: " + "; ".join(f"{finding.text} ({finding.verdict})" for finding in review.unproved[:5]) + "."
    return Outcome(review.verdict, "REVIEW_NOT_PASSED", summary, details)
