"""Decide what the records prove about one exact head. No I/O.

1. A step's newest record counts. Earlier failures on the same head stay visible.
2. A record about another commit, base or step definition is STALE.
3. A record is also STALE if a step that it builds on has run since.
4. A rehearsal's record, or an imported record, proves nothing for a real rollout.
5. Every configured step before the merge is required. Criteria can only add requirements.
6. A criterion with no evidence is UNKNOWN. A criterion that is proved after the merge is still to come.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from rollproof_evidence.model import Model
from rollproof_evidence.record import INTENT, Basis, Record, Subject
from rollproof_evidence.verdict import Verdict


class StepState(StrEnum):
    """A verdict, or the reason why there is none. The members are listed from worst to best."""

    FAIL = "FAIL"
    STALE = "STALE"
    UNKNOWN = "UNKNOWN"
    NOT_RUN = "NOT_RUN"
    WAITING = "WAITING"
    TO_COME = "TO_COME"
    PASS = "PASS"

    @property
    def verdict(self) -> Verdict:
        return Verdict.__members__.get(self.name, Verdict.UNKNOWN)

    @property
    def word(self) -> str:
        """The state as it is shown to a person."""
        return self.lower().replace("_", " ") if "_" in self else self


@dataclass(frozen=True)
class ExpectedRecord:
    """What a record must be about to count for a step."""

    step: str
    subject: Subject | None
    """None if the commit does not exist yet, so that no record counts."""
    definition_digest: str | None
    """None if any definition is accepted."""
    builds_on: tuple[str, ...] = ()


@dataclass(frozen=True)
class ItemStatus:
    """The result of one part of a step, such as one check."""

    verdict: Verdict
    summary: str


@dataclass(frozen=True)
class StepStatus:
    step: str
    state: StepState
    reason: str
    record: Record | None = None
    earlier_failures: tuple[Record, ...] = ()
    items: Mapping[str, ItemStatus] = field(default_factory=dict)
    """The record's items by name, for the criteria that name one."""


@dataclass(frozen=True)
class Proof:
    """Evidence that a criterion needs: a whole step, or one named item of a step."""

    step: str
    kind: str | None = None
    """The kind of item: "checks" or "witnesses"."""
    name: str | None = None


class Finding(Model):
    """The state of one step or criterion, with the records that it rests on."""

    text: str
    verdict: StepState
    reason: str
    records: tuple[str, ...] = ()
    earlier_failures: tuple[str, ...] = ()


class Review(Model):
    verdict: Verdict
    state: StepState
    """The verdict, except that STALE is kept apart from UNKNOWN."""
    head: str | None
    rehearsal: bool
    required: tuple[Finding, ...]
    criteria: tuple[Finding, ...]
    left_out: tuple[str, ...]

    @property
    def unproved(self) -> list[Finding]:
        findings = (*self.required, *self.criteria)
        return [finding for finding in findings if finding.verdict not in (StepState.PASS, StepState.TO_COME)]


def step_status(expected: ExpectedRecord, records: Sequence[Record], *, rehearsal: bool) -> StepStatus:
    """Return the status of a step from its newest record."""
    step_records = [record for record in records if record.step == expected.step]
    if not step_records:
        return StepStatus(expected.step, StepState.NOT_RUN, "Not run.")
    *earlier, newest = step_records
    failures = tuple(
        record for record in earlier if record.verdict is Verdict.FAIL and record.subject == expected.subject
    )

    def status(state: StepState, reason: str) -> StepStatus:
        return StepStatus(expected.step, state, reason, newest, failures)

    if newest.subject != expected.subject:
        return status(StepState.STALE, f"The record is about another head ({(newest.subject.commit or 'none')[:12]}).")
    if expected.definition_digest not in (None, newest.definition_digest):
        return status(StepState.STALE, "The playbook has changed since this step ran.")
    rerun = {record.step for record in records if record.sequence > newest.sequence}.intersection(expected.builds_on)
    if rerun:
        return status(StepState.STALE, f"{min(rerun)} has run again since this step ran.")
    if newest.basis is Basis.IMPORTED or (newest.basis is Basis.REHEARSAL and not rehearsal):
        return status(StepState.UNKNOWN, f"The only record is marked {newest.basis}, so it does not count.")
    if newest.code == INTENT:
        return status(StepState(newest.verdict), "The step started, but no result is recorded.")
    return status(StepState(newest.verdict), newest.summary)


def judge(
    head: str | None,
    statuses: Mapping[str, StepStatus],
    *,
    required: Sequence[str],
    to_come: Sequence[str],
    criteria: Iterable[tuple[str, Sequence[Proof]]],
    left_out: Sequence[str],
    rehearsal: bool,
) -> Review:
    """Judge whether the head may be merged. `to_come` lists the steps that are not due yet."""
    step_findings = tuple(_judge_proofs(step, [Proof(step)], statuses, ()) for step in required)
    if rehearsal:  # The real rollout will prove what a rehearsal cannot reach.
        statuses = {step: StepStatus(step, StepState.NOT_RUN, "") for step in to_come} | dict(statuses)
    criterion_findings = tuple(_judge_proofs(text, proofs, statuses, to_come) for text, proofs in criteria)
    findings = (*step_findings, *criterion_findings)
    state = _worst(finding.verdict for finding in findings if finding.verdict is not StepState.TO_COME)
    return Review(
        verdict=state.verdict,
        state=state,
        head=head,
        rehearsal=rehearsal,
        required=step_findings,
        criteria=criterion_findings,
        left_out=tuple(left_out),
    )


def _judge_proofs(
    text: str, proofs: Sequence[Proof], statuses: Mapping[str, StepStatus], to_come: Sequence[str]
) -> Finding:
    if not proofs:
        return Finding(text=text, verdict=StepState.UNKNOWN, reason="This criterion names no evidence.")
    results = [_judge_proof(proof, statuses.get(proof.step), to_come) for proof in proofs]
    worst = _worst(state for state, _ in results)
    used = [statuses[step] for step in dict.fromkeys(proof.step for proof in proofs) if step in statuses]
    return Finding(
        text=text,
        verdict=worst,
        reason=" ".join(dict.fromkeys(reason for state, reason in results if state is worst)),
        records=tuple(status.record.file_name for status in used if status.record),
        earlier_failures=tuple(record.file_name for status in used for record in status.earlier_failures),
    )


def _judge_proof(proof: Proof, status: StepStatus | None, to_come: Sequence[str]) -> tuple[StepState, str]:
    """Return the state of one proof, and the reason."""
    if status is None:
        return StepState.UNKNOWN, f"The playbook leaves out {proof.step}."
    if proof.step in to_come and status.state in (StepState.NOT_RUN, StepState.STALE, StepState.WAITING):
        return StepState.TO_COME, f"{proof.step} is still to come."
    if status.state is StepState.NOT_RUN:
        return StepState.UNKNOWN, f"{proof.step} has not run."
    if status.record is None or proof.name is None or status.state is StepState.STALE:
        return status.state, status.reason
    record_counts = status.state.verdict is status.record.verdict
    item = status.items.get(proof.name) if record_counts else None
    if item is None:
        return StepState.UNKNOWN, f"{proof.name} has not run."
    return StepState(item.verdict), f"{proof.name}: {item.summary}"


def _worst(states: Iterable[StepState]) -> StepState:
    return min(states, key=list(StepState).index, default=StepState.UNKNOWN)
