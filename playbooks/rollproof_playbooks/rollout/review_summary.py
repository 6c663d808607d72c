"""Summarize a rollout's status for a reviewer. No I/O.

Before the merge, the summary's verdict is the review's verdict. After the merge, it is the whole rollout's verdict.
Records prove nothing to a reader who has not trusted the key that signed them.
"""

from rollproof_evidence.keys import HOW_TO_TRUST
from rollproof_evidence.review import Finding, Review, StepState, StepStatus
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step

_HEADLINES_BEFORE_MERGE = {
    StepState.PASS: "Everything that is required before the merge is proved for this head.",
    StepState.FAIL: "Do not merge this head: the evidence shows a failure.",
    StepState.STALE: "Do not merge on this evidence: it is about another head, base or playbook.",
    StepState.UNKNOWN: "Do not merge yet: some of what is required is not proved.",
}


def summarize(status: RolloutStatus, signer: str, digest: str | None, *, trusted: bool = True) -> ReviewSummary:
    review = status.review()
    state = StepState(status.verdict) if status.merged else review.state
    headline = _headline(state, is_merged=status.merged is not None, is_rehearsal=review.rehearsal)
    missing = _find_missing(status, review)
    if not trusted:
        headline = f"The records are intact and say {state}, but you have not trusted the key that signed them."
        state = StepState.UNKNOWN
        missing.insert(0, Finding(text="signer", verdict=StepState.UNKNOWN, reason=HOW_TO_TRUST))
    return ReviewSummary(
        name=status.requirements.name,
        verdict=state.verdict,
        state=state,
        headline=headline,
        subject=status.head,
        merged=status.merged.commit if status.merged else None,
        signer=signer,
        trusted=trusted,
        digest=digest,
        missing=_group_by_cause(missing),
        steps=tuple(map(_as_finding, status.steps.values())),
        review=review,
    )


def _headline(state: StepState, *, is_merged: bool, is_rehearsal: bool) -> str:
    passed = state is StepState.PASS
    if is_rehearsal:
        return f"The rehearsal {'passed' if passed else 'did not pass'}. Nothing was really merged."
    if is_merged:
        return "Merged, and all that is required is proved." if passed else "Merged, but the rollout is not proved."
    return _HEADLINES_BEFORE_MERGE[state]


def _find_missing(status: RolloutStatus, review: Review) -> list[Finding]:
    if status.merged:
        due_steps = [_as_finding(status.steps[step]) for step in status.steps if status.is_due(step)]
        return [*due_steps, *(finding for finding in review.unproved if finding in review.criteria)]
    if review.state is not StepState.PASS:
        return review.unproved
    next_step = status.next_step()
    if next_step and next_step is not Step.REVIEW and status.steps[next_step].state is not StepState.NOT_RUN:
        return [_as_finding(status.steps[next_step])]
    return []


def _group_by_cause(findings: list[Finding]) -> tuple[Finding, ...]:
    """Group missing items by cause, with failures first."""
    texts_by_cause: dict[tuple[StepState, str], list[str]] = {}
    for finding in sorted(findings, key=lambda finding: finding.verdict is not StepState.FAIL):
        texts_by_cause.setdefault((finding.verdict, finding.reason), []).append(finding.text)
    return tuple(
        Finding(text=", ".join(texts), verdict=state, reason=reason)
        for (state, reason), texts in texts_by_cause.items()
    )


def _as_finding(status: StepStatus) -> Finding:
    return Finding(
        text=status.step,
        verdict=status.state,
        reason=status.reason,
        records=(status.record.file_name,) if status.record else (),
        earlier_failures=tuple(record.file_name for record in status.earlier_failures),
    )
