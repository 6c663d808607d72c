"""Where a rollout stands, for a reviewer. This one model feeds the terminal, the PR, JSON and the page."""

from rollproof_evidence.model import Model
from rollproof_evidence.record import Subject
from rollproof_evidence.review import Finding, Review, StepState
from rollproof_evidence.verdict import Verdict


class ReviewSummary(Model):
    name: str
    verdict: Verdict
    state: StepState
    """The verdict, where STALE and WAITING are told apart from UNKNOWN."""
    headline: str
    subject: Subject | None
    merged: str | None
    signer: str
    trusted: bool
    digest: str | None
    missing: tuple[Finding, ...]
    steps: tuple[Finding, ...]
    review: Review
