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
from rollproof_evidence.review import Expectation, Proof, Review, Standing, State
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.outcome import Step
from rollproof_playbooks.rollout.requirements import Criterion, Terms, digest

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
class Plan:
    terms: Terms
    head: Subject | None
    merged: Subject | None
    standings: dict[Step, Standing]
    attestations: dict[str, Standing]
    overlooked: tuple[str, ...] = ()

    @property
    def order(self) -> list[Step]:
        return list(self.terms.definitions)

    @property
    def ci_comes_later(self) -> bool:
        return [step for step in self.order if step in (Step.READY, Step.CI)] == [Step.READY, Step.CI]

    def passed(self, step: Step) -> bool:
        return step in self.standings and self.standings[step].state is State.PASS

    def is_closed(self, step: Step) -> bool:
        still_due = step in NEVER_WAIVED and not self.passed(step)
        return self.merged is not None and step in Step.RECHECK.earlier() and not still_due

    def subject(self, step: Step) -> Subject:
        return (self.head if step in Step.RECHECK.earlier() else self.merged) or Subject()

    def next_step(self) -> Step | None:
        return next((step for step in self.standings if not self.passed(step) and not self.is_closed(step)), None)

    def unmet(self, step: Step) -> Standing | None:
        """The first step that must pass before this one, and has not."""
        earlier = self.order[: self.order.index(step)]
        needed = [each for each in _NEEDS.get(step, earlier) if each in self.standings]
        return next((self.standings[s] for s in needed if not self.passed(s) and not self.is_closed(s)), None)

    @property
    def verdict(self) -> Verdict:
        """That of the first step to be done. When none is, every criterion is due."""
        if step := self.next_step():
            return self.standings[step].state.verdict
        return self.review().verdict

    def review(self, *, before_ci: bool = False) -> Review:
        terms = self.terms
        proofs = [step for step in _PROOFS if not (before_ci and step is Step.CI)]
        standings = {str(step): standing for step, standing in self.standings.items()} | self.attestations
        if before_ci:
            standings[Step.CI] = Standing(Step.CI, State.NOT_RUN, "")
        reasons: dict[str, list[str]] = {}
        for step, why in terms.left_out.items():
            reasons.setdefault(why, []).append(step)
        return review.judge(
            self.head.commit if self.head else None,
            standings,
            required=[step for step in proofs if step in self.standings],
            to_come=[step for step in Step if step not in proofs and not self.is_closed(step)],
            criteria=[
                (each.text, [*each.proofs, *([Proof(each.attestation)] if each.attestation else [])])
                for each in terms.criteria
            ],
            left_out=[
                *self.overlooked,
                *(f"{', '.join(steps)}: {why}" for why, steps in reasons.items()),
                *terms.relaxed,
            ],
            rehearsal=terms.rehearsal,
        )

    def unattested(self) -> list[Criterion]:
        due = (each for each in self.terms.criteria if each.attestation)
        return [each for each in due if self.attestations[str(each.attestation)].state is not State.PASS]


def last_pushed(records: Sequence[Record]) -> Subject | None:
    return next((r.subject for r in reversed(records) if r.step == Step.PR and r.verdict is Verdict.PASS), None)


def failure_after(seen: Record, records: Sequence[Record]) -> Record | None:
    """One that whoever approved that record's head could not know of."""
    later = (record for record in records[seen.sequence :] if record.step in (*NEVER_WAIVED, Step.ATTEST))
    return next((each for each in later if (each.verdict, each.subject) == (Verdict.FAIL, seen.subject)), None)


def _newest(records: Sequence[Record], step: Step) -> Record | None:
    return next((record for record in reversed(records) if record.step == step), None)


def work_out(terms: Terms, records: Sequence[Record]) -> Plan:
    counted = [record for record in records if BEFORE_RELOAD not in record.details]
    merge = _newest(counted, Step.MERGE)
    merged = merge.subject if merge and merge.verdict is Verdict.PASS else None
    if merged:
        pushed, earlier = last_pushed(counted), Step.MERGE.earlier()
        counted = [record for record in counted if record.step not in earlier or record.subject == pushed]
        counted = [record for record in counted if record.step != Step.PR or record.verdict is Verdict.PASS]
    port = _newest(counted, Step.PORT)
    head = port.subject if port and port.verdict is Verdict.PASS else None
    outdated = _why_port_is_stale(terms, port, records[port.sequence :]) if port and not merged else None
    plan = Plan(terms, head, merged, {}, {})
    for sentence in filter(None, (criterion.attestation for criterion in terms.criteria)):
        plan.attestations[sentence] = _attestation(plan, sentence, counted, outdated)

    for step in plan.order:
        if step in terms.left_out or (step is Step.RECHECK and not (merged and head and merged.tree != head.tree)):
            continue
        subject = head if step in Step.RECHECK.earlier() else merged
        if step is Step.PORT and port:
            subject = port.subject
        elif step is Step.MERGE and merged:
            subject = merged
        expected = Expectation(step, subject, terms.definitions[step], _BUILDS_ON.get(step, ()))
        if merge and merged and step in Step.RECHECK.earlier():
            expected = Expectation(step, subject, _definition_after_merge(terms, step, merge, _newest(counted, step)))
        found = review.standing(expected, counted, rehearsal=terms.rehearsal)
        if outdated and found.record:
            found = replace(found, state=State.STALE, reason=outdated)
        if step is Step.APPROVE and found.record and not merged and (failure := failure_after(found.record, records)):
            found = replace(found, state=State.STALE, reason=f"{failure.step} has failed on this head since.")
        if step is Step.APPROVE and found.state is not State.PASS and not merged and not plan.unmet(step):
            found = Standing(step, State.WAITING, "A person has yet to approve this head.")
        plan.standings[step] = found
    return replace(plan, overlooked=tuple(dict.fromkeys(_overlooked(plan, counted))))


def _definition_after_merge(terms: Terms, step: Step, merge: Record, newest: Record | None) -> str | None:
    """Later edits to the playbook reopen nothing, but what was asked at the merge has to be proved."""
    asked = merge.details.get("definitions")
    if not isinstance(asked, dict) or step not in asked or (newest and newest.definition_digest == asked[step]):
        return None
    return terms.definitions[step]


def _overlooked(plan: Plan, records: Sequence[Record]) -> Iterator[str]:
    """What a reviewer would not see from the steps and criteria that are left."""
    for record in records:
        if record.verdict is Verdict.FAIL and record.subject == plan.head:
            if record.step in plan.terms.left_out:
                yield f"{record.step}: it failed on this head, and was left out since"
            elif record.step == Step.ATTEST and record.definition_digest not in plan.attestations:
                yield f"a criterion that a person denied is gone: {record.details.get('criterion')}"
        elif record.subject == plan.head and record.details.get("lfsPointers"):
            yield "check: Git LFS files were only pointers"
        elif record.step == Step.MERGE and record.details.get("approved") is False:
            yield "approve: it was merged with no recorded approval"


def _why_port_is_stale(terms: Terms, port: Record, later: Sequence[Record]) -> str | None:
    if port.definition_digest != terms.definitions[Step.PORT]:
        return "The playbook's upstream or change is not what was ported."
    if "source" in port.details and digest(str(port.details["source"])) != terms.source_digest:
        return f"The source, {terms.source}, is not what was ported."
    if any(record.code in (UPSTREAM_MOVED, "PR_CONFLICTED") for record in later):
        return "Upstream has moved since the port."
    return None


def _attestation(plan: Plan, sentence: str, records: Sequence[Record], outdated: str | None) -> Standing:
    if plan.terms.rehearsal:
        return Standing(Step.ATTEST, State.TO_COME, "A person attests it in the real rollout.")
    own = [record for record in records if record.definition_digest == sentence]
    found = review.standing(Expectation(Step.ATTEST, plan.head, sentence), own, rehearsal=False)
    if found.record is None:
        return Standing(Step.ATTEST, State.UNKNOWN, "A person has yet to attest it.")
    return replace(found, state=State.STALE, reason=outdated) if outdated else found
