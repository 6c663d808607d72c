"""A rollout's status for a reviewer. The terminal, the pull request, JSON and the HTML page all show this model."""

from rollproof_evidence.model import Model
from rollproof_evidence.record import Subject
from rollproof_evidence.review import Finding, Review, StepState
from rollproof_evidence.verdict import Verdict


class ReviewSummary(Model):
    name: str
    environment: str | None = None
    """Set if this is the summary of a deployment."""
    verdict: Verdict
    state: StepState
    """The verdict, except that STALE and WAITING are kept apart from UNKNOWN."""
    headline: str
    subject: Subject | None
    merged: str | None
    signer: str
    trusted: bool
    digest: str | None
    missing: tuple[Finding, ...]
    steps: tuple[Finding, ...]
    review: Review
