"""Where a rollout stands, worked out from its terms and records alone. No I/O.

1. The head is that of the newest port. A new source commit, or a merge or CI refused because upstream
   moved, makes that port STALE, and with it all that was proved of its head.
2. Once a merge is recorded, the head is the one last pushed, and the steps before it are closed. A
   maintainer's merge stands in for review and approval, never for a check, a witness or CI.
3. The steps after the merge are about the merged commit. A merged tree that is not the checked
   tree adds the step `recheck`.
4. Where CI only starts out of draft, `ready` comes before `ci`.
5. A check, a witness or CI that fails after an approval voids it, though it passes again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rollproof_evidence import review
from rollproof_evidence.record import Record, Subject
from rollproof_evidence.review import ExpectedRecord, Proof, Review, StepState, StepStatus
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.outcome import Step
from rollproof_playbooks.rollout.requirements import CriterionRequirement, Requirements, digest

BEFORE_RELOAD = "beforeReload"
"""The key that marks a schema record as one of the runtime that was replaced."""
UPSTREAM_MOVED = "UPSTREAM_MOVED"

NEVER_WAIVED = (Step.CHECK, Step.WITNESS, Step.CI)

_PROOFS = (Step.PORT, Step.CHECK, Step.WITNESS, Step.PR, Step.CI)
_BUILDS_ON = {Step.REVIEW: (*_PROOFS, Step.ATTEST), Step.SCHEMA: (Step.RELOAD,), Step.E2E: (Step.RELOAD,)}
_NEEDS = {
    Step.WITNESS: (Step.PORT,),
    Step.REVIEW: (),
    Step.SCHEMA: (Step.MERGE, Step.RELOAD),
    Step.E2E: (Step.MERGE, Step.RELOAD),
}


@dataclass(frozen=True)
class RolloutStatus:
    requirements: Requirements
    head: Subject | None
    merged: Subject | None
    steps: dict[Step, StepStatus]
    attestations: dict[str, StepStatus]
    overlooked: tuple[str, ...] = ()

    @property
    def order(self) -> list[Step]:
        return list(self.requirements.definitions)

    @property
    def ci_comes_later(self) -> bool:
        return [step for step in self.order if step in (Step.READY, Step.CI)] == [Step.READY, Step.CI]

    def passed(self, step: Step) -> bool:
        return step in self.steps and self.steps[step].state is StepState.PASS

    def is_closed(self, step: Step) -> bool:
        still_due = step in NEVER_WAIVED and not self.passed(step)
        return self.merged is not None and step in Step.RECHECK.earlier() and not still_due

    def subject(self, step: Step) -> Subject:
        return (self.head if step in Step.RECHECK.earlier() else self.merged) or Subject()

    def next_step(self) -> Step | None:
        return next((step for step in self.steps if not self.passed(step) and not self.is_closed(step)), None)

    def unmet(self, step: Step) -> StepStatus | None:
        """The first step that must pass before this one, and has not."""
        earlier = self.order[: self.order.index(step)]
        needed = [each for each in _NEEDS.get(step, earlier) if each in self.steps]
        return next((self.steps[s] for s in needed if not self.passed(s) and not self.is_closed(s)), None)

    @property
    def verdict(self) -> Verdict:
        """That of the first step to be done. When none is, every criterion is due."""
        if step := self.next_step():
            return self.steps[step].state.verdict
        return self.review().verdict

    def review(self, *, before_ci: bool = False) -> Review:
        requirements = self.requirements
        proofs = [step for step in _PROOFS if not (before_ci and step is Step.CI)]
        steps = {str(step): step_status for step, step_status in self.steps.items()} | self.attestations
        if before_ci:
            steps[Step.CI] = StepStatus(Step.CI, StepState.NOT_RUN, "")
        reasons: dict[str, list[str]] = {}
        for step, why in requirements.left_out.items():
            reasons.setdefault(why, []).append(step)
        return review.judge(
            self.head.commit if self.head else None,
            steps,
            required=[step for step in proofs if step in self.steps],
            to_come=[step for step in Step if step not in proofs and not self.is_closed(step)],
            criteria=[
                (each.text, [*each.proofs, *([Proof(each.attestation)] if each.attestation else [])])
                for each in requirements.criteria
            ],
            left_out=[
                *self.overlooked,
                *(f"{', '.join(steps)}: {why}" for why, steps in reasons.items()),
                *requirements.relaxed,
            ],
            rehearsal=requirements.rehearsal,
        )

    def unattested(self) -> list[CriterionRequirement]:
        due = (each for each in self.requirements.criteria if each.attestation)
        return [each for each in due if self.attestations[str(each.attestation)].state is not StepState.PASS]


def last_pushed(records: Sequence[Record]) -> Subject | None:
    return next((r.subject for r in reversed(records) if r.step == Step.PR and r.verdict is Verdict.PASS), None)


def failure_after(seen: Record, records: Sequence[Record]) -> Record | None:
    """One that whoever approved that record's head could not know of."""
    later = (record for record in records[seen.sequence :] if record.step in (*NEVER_WAIVED, Step.ATTEST))
    return next((each for each in later if (each.verdict, each.subject) == (Verdict.FAIL, seen.subject)), None)


def _newest(records: Sequence[Record], step: Step) -> Record | None:
    return next((record for record in reversed(records) if record.step == step), None)


def compute_status(requirements: Requirements, records: Sequence[Record]) -> RolloutStatus:
    counted = [record for record in records if BEFORE_RELOAD not in record.details]
    merge = _newest(counted, Step.MERGE)
    merged = merge.subject if merge and merge.verdict is Verdict.PASS else None
    if merged:
        pushed, earlier = last_pushed(counted), Step.MERGE.earlier()
        counted = [record for record in counted if record.step not in earlier or record.subject == pushed]
        counted = [record for record in counted if record.step != Step.PR or record.verdict is Verdict.PASS]
    port = _newest(counted, Step.PORT)
    head = port.subject if port and port.verdict is Verdict.PASS else None
    outdated = _why_port_is_stale(requirements, port, records[port.sequence :]) if port and not merged else None
    status = RolloutStatus(requirements, head, merged, {}, {})
    for sentence in filter(None, (criterion.attestation for criterion in requirements.criteria)):
        status.attestations[sentence] = _attestation(status, sentence, counted, outdated)

    for step in status.order:
        if step in requirements.left_out or (
            step is Step.RECHECK and not (merged and head and merged.tree != head.tree)
        ):
            continue
        subject = head if step in Step.RECHECK.earlier() else merged
        if step is Step.PORT and port:
            subject = port.subject
        elif step is Step.MERGE and merged:
            subject = merged
        expected = ExpectedRecord(step, subject, requirements.definitions[step], _BUILDS_ON.get(step, ()))
        if merge and merged and step in Step.RECHECK.earlier():
            expected = ExpectedRecord(
                step, subject, _definition_after_merge(requirements, step, merge, _newest(counted, step))
            )
        found = review.step_status(expected, counted, rehearsal=requirements.rehearsal)
        if outdated and found.record:
            found = replace(found, state=StepState.STALE, reason=outdated)
        if step is Step.APPROVE and found.record and not merged and (failure := failure_after(found.record, records)):
            found = replace(found, state=StepState.STALE, reason=f"{failure.step} has failed on this head since.")
        if step is Step.APPROVE and found.state is not StepState.PASS and not merged and not status.unmet(step):
            found = StepStatus(step, StepState.WAITING, "A person has yet to approve this head.")
        status.steps[step] = found
    return replace(status, overlooked=tuple(dict.fromkeys(_overlooked(status, counted))))


def _definition_after_merge(requirements: Requirements, step: Step, merge: Record, newest: Record | None) -> str | None:
    """Later edits to the playbook reopen nothing, but what was asked at the merge has to be proved."""
    asked = merge.details.get("definitions")
    if not isinstance(asked, dict) or step not in asked or (newest and newest.definition_digest == asked[step]):
        return None
    return requirements.definitions[step]


def _overlooked(status: RolloutStatus, records: Sequence[Record]) -> Iterator[str]:
    """What a reviewer would not see from the steps and criteria that are left."""
    for record in records:
        if record.verdict is Verdict.FAIL and record.subject == status.head:
            if record.step in status.requirements.left_out:
                yield f"{record.step}: it failed on this head, and was left out since"
            elif record.step == Step.ATTEST and record.definition_digest not in status.attestations:
                yield f"a criterion that a person denied is gone: {record.details.get('criterion')}"
        elif record.subject == status.head and record.details.get("lfsPointers"):
            yield "check: Git LFS files were only pointers"
        elif record.step == Step.MERGE and record.details.get("approved") is False:
            yield "approve: it was merged with no recorded approval"


def _why_port_is_stale(requirements: Requirements, port: Record, later: Sequence[Record]) -> str | None:
    if port.definition_digest != requirements.definitions[Step.PORT]:
        return "The playbook's upstream or change is not what was ported."
    if "source" in port.details and digest(str(port.details["source"])) != requirements.source_digest:
        return f"The source, {requirements.source}, is not what was ported."
    if any(record.code in (UPSTREAM_MOVED, "PR_CONFLICTED") for record in later):
        return "Upstream has moved since the port."
    return None


def _attestation(status: RolloutStatus, sentence: str, records: Sequence[Record], outdated: str | None) -> StepStatus:
    if status.requirements.rehearsal:
        return StepStatus(Step.ATTEST, StepState.TO_COME, "A person attests it in the real rollout.")
    own = [record for record in records if record.definition_digest == sentence]
    found = review.step_status(ExpectedRecord(Step.ATTEST, status.head, sentence), own, rehearsal=False)
    if found.record is None:
        return StepStatus(Step.ATTEST, StepState.UNKNOWN, "A person has yet to attest it.")
    return replace(found, state=StepState.STALE, reason=outdated) if outdated else found
