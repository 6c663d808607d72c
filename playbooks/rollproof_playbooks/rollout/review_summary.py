"""A plan, as a reviewer is shown it. No I/O.

Until the merge, its verdict is the review's. From then on it is that of the whole rollout. Records that are
signed by a key that the reader has not trusted prove nothing to them, whatever they say.
"""

from rollproof_evidence.keys import HOW_TO_TRUST
from rollproof_evidence.review import Finding, StepState, StepStatus
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_playbooks.outcome import Step
from rollproof_playbooks.rollout.status import RolloutStatus

_BEFORE_THE_MERGE = {
    StepState.FAIL: "Do not merge this head: the evidence shows a failure.",
    StepState.STALE: "Do not merge on this evidence: it is about another head, base or playbook.",
    StepState.UNKNOWN: "Do not merge yet: some of what is required is not proved.",
}


def summarize(status: RolloutStatus, signer: str, digest: str | None, *, trusted: bool = True) -> ReviewSummary:
    review, due = status.review(), status.next_step()
    state, missing = review.state, review.unproved
    if status.merged:
        still_due = [each for step, each in status.steps.items() if not (status.passed(step) or status.is_closed(step))]
        missing = [*map(_finding, still_due), *(each for each in missing if each in review.criteria)]
        state = StepState(status.verdict)
        headline = (
            "Merged, and all that is required is proved."
            if state is StepState.PASS
            else "Merged, but the rollout is not proved."
        )
    elif state is StepState.PASS:
        headline = "Everything that is required before the merge is proved for this head."
        if due and due is not Step.REVIEW and status.steps[due].state is not StepState.NOT_RUN:
            missing = [_finding(status.steps[due])]
    else:
        headline = _BEFORE_THE_MERGE[state]
    if review.rehearsal:
        headline = (
            f"The rehearsal {'passed' if state is StepState.PASS else 'did not pass'}. Nothing was really merged."
        )
    if not trusted:
        headline = f"The records are intact and say {state}, but you have not trusted the key that signed them."
        state, missing = (
            StepState.UNKNOWN,
            [Finding(text="signer", verdict=StepState.UNKNOWN, reason=HOW_TO_TRUST), *missing],
        )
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
        missing=_gathered(missing),
        steps=tuple(map(_finding, status.steps.values())),
        review=review,
    )


def _gathered(findings: list[Finding]) -> tuple[Finding, ...]:
    """Those with one cause as one, and failures first."""
    causes: dict[tuple[StepState, str], list[str]] = {}
    for finding in sorted(findings, key=lambda each: each.verdict is not StepState.FAIL):
        causes.setdefault((finding.verdict, finding.reason), []).append(finding.text)
    return tuple(
        Finding(text=", ".join(texts), verdict=state, reason=reason) for (state, reason), texts in causes.items()
    )


def _finding(step_status: StepStatus) -> Finding:
    return Finding(
        text=step_status.step,
        verdict=step_status.state,
        reason=step_status.reason,
        records=(step_status.record.file_name,) if step_status.record else (),
        earlier_failures=tuple(record.file_name for record in step_status.earlier_failures),
    )
