"""Queries over a rollout's records. No I/O."""

from collections.abc import Sequence

from rollproof_evidence.record import Record, Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.details import BaselineMarker
from rollproof_playbooks.step_specs import SPECS, Step, steps_where

NEVER_WAIVED = steps_where(lambda spec: spec.never_waived)


def newest(records: Sequence[Record], step: Step) -> Record | None:
    return next((record for record in reversed(records) if record.step == step), None)


def passes_of(records: Sequence[Record], step: Step) -> list[Record]:
    return [record for record in records if record.step == step and record.verdict is Verdict.PASS]


def last_pushed(records: Sequence[Record]) -> Subject | None:
    """Return the head that was most recently pushed to the pull request."""
    pushes = passes_of(records, Step.PR)
    return pushes[-1].subject if pushes else None


def is_baseline(record: Record) -> bool:
    """Tell whether a record describes the server before the reload. Such a record is not its step's result."""
    if not SPECS[Step(record.step)].baseline:
        return False
    marker = BaselineMarker.read(record)
    return marker is not None and marker.before_reload


def failure_after(approved: Record, records: Sequence[Record]) -> Record | None:
    """Return a failure on the same head that came after `approved`, and so was unknown to the approver."""
    for record in records[approved.sequence :]:
        voids_approval = record.step in (*NEVER_WAIVED, Step.ATTEST)
        if voids_approval and record.verdict is Verdict.FAIL and record.subject == approved.subject:
            return record
    return None
