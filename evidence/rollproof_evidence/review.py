"""What the records prove about one exact head. No I/O.

1. A step's newest record counts. Earlier failures on the same head stay visible.
2. A record about another commit, base or step definition is STALE.
3. So is one that is older than a step that it builds on.
4. A rehearsal's record, or an imported one, proves nothing for a real rollout.
5. Every configured step before the merge is required. Criteria only add.
6. A criterion with no evidence is UNKNOWN. One that is proved after the merge is still to come.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from rollproof_evidence.model import Model
from rollproof_evidence.record import INTENT, Basis, Record, Subject
from rollproof_evidence.verdict import Verdict


class StepState(StrEnum):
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
        return self.lower().replace("_", " ") if "_" in self else self


@dataclass(frozen=True)
class ExpectedRecord:
    """What a record must be about, to count for a step. With no subject, nothing can."""

    step: str
    subject: Subject | None
    definition_digest: str | None
    builds_on: tuple[str, ...] = ()


@dataclass(frozen=True)
class StepStatus:
    step: str
    state: StepState
    reason: str
    record: Record | None = None
    earlier_failures: tuple[Record, ...] = ()


@dataclass(frozen=True)
class Proof:
    """A step, or one named item of it: `kind` is the list in the record's details that holds the item."""

    step: str
    kind: str | None = None
    name: str | None = None


class Finding(Model):
    text: str
    verdict: StepState
    reason: str
    records: tuple[str, ...] = ()
    earlier_failures: tuple[str, ...] = ()


class Review(Model):
    verdict: Verdict
    state: StepState
    """The verdict, where STALE is told apart from UNKNOWN."""
    head: str | None
    rehearsal: bool
    required: tuple[Finding, ...]
    criteria: tuple[Finding, ...]
    left_out: tuple[str, ...]

    @property
    def unproved(self) -> list[Finding]:
        return [
            each for each in (*self.required, *self.criteria) if each.verdict not in (StepState.PASS, StepState.TO_COME)
        ]


def step_status(expected: ExpectedRecord, records: Sequence[Record], *, rehearsal: bool) -> StepStatus:
    own = [record for record in records if record.step == expected.step]
    if not own:
        return StepStatus(expected.step, StepState.NOT_RUN, "Not run.")
    newest = own[-1]
    newer = {record.step for record in records if record.sequence > newest.sequence}.intersection(expected.builds_on)
    failures = tuple(r for r in own[:-1] if r.verdict is Verdict.FAIL and r.subject == expected.subject)
    state, reason = StepState(newest.verdict), newest.summary
    if newest.subject != expected.subject:
        state, reason = StepState.STALE, f"It is about another head ({(newest.subject.commit or 'none')[:12]})."
    elif expected.definition_digest not in (None, newest.definition_digest):
        state, reason = StepState.STALE, "The playbook has changed since."
    elif newer:
        state, reason = StepState.STALE, f"{min(newer)} has run again since."
    elif newest.basis is Basis.IMPORTED or (newest.basis is Basis.REHEARSAL and not rehearsal):
        state, reason = StepState.UNKNOWN, f"Its only evidence is {newest.basis}."
    elif newest.code == INTENT:
        reason = "It began, and no result is recorded."
    return StepStatus(expected.step, state, reason, newest, failures)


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
    """May this head be merged?"""
    steps = tuple(_finding(step, [Proof(step)], statuses, ()) for step in required)
    if rehearsal:  # What a rehearsal cannot reach is for the real rollout to prove.
        statuses = {step: StepStatus(step, StepState.NOT_RUN, "") for step in to_come} | dict(statuses)
    sentences = tuple(_finding(text, proofs, statuses, to_come) for text, proofs in criteria)
    due = [finding.verdict for finding in (*steps, *sentences) if finding.verdict is not StepState.TO_COME]
    return Review(
        verdict=_worst(due).verdict,
        state=_worst(due),
        head=head,
        rehearsal=rehearsal,
        required=steps,
        criteria=sentences,
        left_out=tuple(left_out),
    )


def _finding(text: str, proofs: Sequence[Proof], statuses: Mapping[str, StepStatus], to_come: Sequence[str]) -> Finding:
    if not proofs:
        return Finding(text=text, verdict=StepState.UNKNOWN, reason="No evidence is tied to it.")
    found = [_weigh(proof, statuses.get(proof.step), to_come) for proof in proofs]
    state = _worst(state for state, _ in found)
    used = [statuses[step] for step in dict.fromkeys(proof.step for proof in proofs) if step in statuses]
    return Finding(
        text=text,
        verdict=state,
        reason=" ".join(dict.fromkeys(reason for each, reason in found if each is state)),
        records=tuple(each.record.file_name for each in used if each.record),
        earlier_failures=tuple(record.file_name for each in used for record in each.earlier_failures),
    )


def _weigh(proof: Proof, found: StepStatus | None, to_come: Sequence[str]) -> tuple[StepState, str]:
    if found is None:
        return StepState.UNKNOWN, f"The playbook leaves out {proof.step}."
    if proof.step in to_come and found.state in (StepState.NOT_RUN, StepState.STALE, StepState.WAITING):
        return StepState.TO_COME, f"{proof.step} is still to come."
    if found.record is None:
        return (
            (StepState.UNKNOWN, f"{proof.step} has not run.")
            if found.state is StepState.NOT_RUN
            else (found.state, found.reason)
        )
    if proof.kind is None or found.state is StepState.STALE:
        return found.state, found.reason
    items = found.record.details.get(proof.kind)
    for item in items if isinstance(items, list) and found.state.verdict is found.record.verdict else ():
        if isinstance(item, dict) and item.get("name") == proof.name:
            return StepState(str(item["verdict"])), f"{proof.name}: {item['summary']}"
    return StepState.UNKNOWN, f"{proof.name} has not run."


def _worst(states: Iterable[StepState]) -> StepState:
    return min(states, key=list(StepState).index, default=StepState.UNKNOWN)
