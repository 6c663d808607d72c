"""Summarize a rollout's status for a reviewer. No I/O.

Before the merge, the summary's verdict is the review's verdict. After the merge, it is the whole rollout's verdict.
Records prove nothing to a reader who has not trusted the key that signed them.
"""

from rollproof_evidence.keys import HOW_TO_TRUST
from rollproof_evidence.review import Finding, Review, StepState, judge
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.details import DeploymentKind
from rollproof_playbooks.rollout.status import ListedStep, RolloutStatus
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
    summary = ReviewSummary(
        name=status.requirements.name,
        verdict=state.verdict,
        state=state,
        headline=_headline(state, is_merged=status.merged is not None, is_rehearsal=review.rehearsal),
        subject=status.head,
        merged=status.merged.commit if status.merged else None,
        signer=signer,
        trusted=trusted,
        digest=digest,
        missing=_group_by_cause(_find_missing(status, review)),
        steps=tuple(map(_as_finding, status.list_steps())),
        review=review,
    )
    return summary if trusted else _as_untrusted(summary)


def summarize_deployment(
    history: EnvironmentHistory, signer: str, digest: str | None, *, trusted: bool = True
) -> ReviewSummary:
    """Summarize an environment's newest deployment."""
    status = history.latest
    assert status
    left_out = [f"{step}: {reason}" for step, reason in status.plan.left_out.items()]
    statuses = {str(step): step_status for step, step_status in status.steps.items()}
    review = judge(
        status.commit, statuses, required=list(statuses), to_come=(), criteria=(), left_out=left_out, rehearsal=False
    )
    state = StepState(status.verdict)
    steps = [_as_finding(ListedStep(step_status)) for step_status in status.steps.values()]
    kind = "rollback to" if status.plan.kind is DeploymentKind.ROLLBACK else "deployment of"
    outcome = "is proved" if state is StepState.PASS else "is not proved"
    summary = ReviewSummary(
        name=status.environment,
        environment=status.environment,
        verdict=state.verdict,
        state=state,
        headline=f"The {kind} {status.commit[:12]} in {status.environment} {outcome}.",
        subject=status.deployed,
        merged=None,
        signer=signer,
        trusted=trusted,
        digest=digest,
        missing=_group_by_cause([finding for finding in steps if finding.verdict is not StepState.PASS]),
        steps=tuple(steps),
        review=review,
    )
    return summary if trusted else _as_untrusted(summary)


def _as_untrusted(summary: ReviewSummary) -> ReviewSummary:
    headline = f"The records are intact and say {summary.state}, but you have not trusted the key that signed them."
    signer = Finding(text="signer", verdict=StepState.UNKNOWN, reason=HOW_TO_TRUST)
    unknown = {"state": StepState.UNKNOWN, "verdict": StepState.UNKNOWN.verdict, "headline": headline}
    return summary.model_copy(update={**unknown, "missing": _group_by_cause([signer, *summary.missing])})


def _headline(state: StepState, *, is_merged: bool, is_rehearsal: bool) -> str:
    passed = state is StepState.PASS
    if is_rehearsal:
        return f"The rehearsal {'passed' if passed else 'did not pass'}. Nothing was really merged."
    if is_merged:
        return "Merged, and all that is required is proved." if passed else "Merged, but the rollout is not proved."
    return _HEADLINES_BEFORE_MERGE[state]


def _find_missing(status: RolloutStatus, review: Review) -> list[Finding]:
    if status.merged:
        due_steps = [_as_finding(listed) for listed in status.list_steps() if _is_due(status, listed)]
        return [*due_steps, *(finding for finding in review.unproved if finding in review.criteria)]
    if review.state is not StepState.PASS:
        return review.unproved
    next_step = status.next_step()
    if next_step and next_step is not Step.REVIEW and status.steps[next_step].state is not StepState.NOT_RUN:
        return [_as_finding(ListedStep(status.steps[next_step]))]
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


def _is_due(status: RolloutStatus, listed: ListedStep) -> bool:
    if listed.environment:
        return listed.status.state is not StepState.PASS
    return status.is_due(Step(listed.status.step))


def _as_finding(listed: ListedStep) -> Finding:
    status = listed.status
    return Finding(
        text=listed.label,
        verdict=status.state,
        reason=status.reason,
        records=(status.record.file_name,) if status.record else (),
        earlier_failures=tuple(record.file_name for record in status.earlier_failures),
    )
