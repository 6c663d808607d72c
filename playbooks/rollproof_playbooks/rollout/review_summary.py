"""A plan, as a reviewer is shown it. No I/O.

Until the merge, its verdict is the review's. From then on it is that of the whole rollout. Records that are
signed by a key that the reader has not trusted prove nothing to them, whatever they say.
"""

from rollproof_evidence.keys import HOW_TO_TRUST
from rollproof_evidence.review import Finding, Standing, State
from rollproof_evidence.review_summary import Dossier
from rollproof_playbooks.outcome import Step
from rollproof_playbooks.rollout.status import Plan

_BEFORE_THE_MERGE = {
    State.FAIL: "Do not merge this head: the evidence shows a failure.",
    State.STALE: "Do not merge on this evidence: it is about another head, base or playbook.",
    State.UNKNOWN: "Do not merge yet: some of what is required is not proved.",
}


def of(plan: Plan, signer: str, digest: str | None, *, trusted: bool = True) -> Dossier:
    review, due = plan.review(), plan.next_step()
    state, missing = review.state, review.lacking
    if plan.merged:
        still_due = [each for step, each in plan.standings.items() if not (plan.passed(step) or plan.is_closed(step))]
        missing = [*map(_finding, still_due), *(each for each in missing if each in review.criteria)]
        state = State(plan.verdict)
        headline = (
            "Merged, and all that is required is proved."
            if state is State.PASS
            else "Merged, but the rollout is not proved."
        )
    elif state is State.PASS:
        headline = "Everything that is required before the merge is proved for this head."
        if due and due is not Step.REVIEW and plan.standings[due].state is not State.NOT_RUN:
            missing = [_finding(plan.standings[due])]
    else:
        headline = _BEFORE_THE_MERGE[state]
    if review.rehearsal:
        headline = f"The rehearsal {'passed' if state is State.PASS else 'did not pass'}. Nothing was really merged."
    if not trusted:
        headline = f"The records are intact and say {state}, but you have not trusted the key that signed them."
        state, missing = State.UNKNOWN, [Finding(text="signer", verdict=State.UNKNOWN, reason=HOW_TO_TRUST), *missing]
    return Dossier(
        name=plan.terms.name,
        verdict=state.verdict,
        state=state,
        headline=headline,
        subject=plan.head,
        merged=plan.merged.commit if plan.merged else None,
        signer=signer,
        trusted=trusted,
        digest=digest,
        missing=_gathered(missing),
        steps=tuple(map(_finding, plan.standings.values())),
        review=review,
    )


def _gathered(findings: list[Finding]) -> tuple[Finding, ...]:
    """Those with one cause as one, and failures first."""
    causes: dict[tuple[State, str], list[str]] = {}
    for finding in sorted(findings, key=lambda each: each.verdict is not State.FAIL):
        causes.setdefault((finding.verdict, finding.reason), []).append(finding.text)
    return tuple(
        Finding(text=", ".join(texts), verdict=state, reason=reason) for (state, reason), texts in causes.items()
    )


def _finding(standing: Standing) -> Finding:
    return Finding(
        text=standing.step,
        verdict=standing.state,
        reason=standing.reason,
        records=(standing.record.file_name,) if standing.record else (),
        earlier_failures=tuple(record.file_name for record in standing.earlier_failures),
    )
