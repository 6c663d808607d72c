"""Queries over a rollout's records. No I/O."""

from collections.abc import Sequence

from rollproof_evidence.record import IMPORT_STEP, Record, Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.playbook.definitions import SERVER_STEPS
from rollproof_playbooks.playbook.model import DEFAULT_ENVIRONMENT
from rollproof_playbooks.step_specs import Step, steps_where

NEVER_WAIVED = steps_where(lambda spec: spec.never_waived)


def own_records(records: Sequence[Record]) -> list[Record]:
    """Return the records of the rollout's own steps, without its copies of deployments' records or any takeover."""
    return [record for record in records if record.step != IMPORT_STEP and find_environment(record) is None]


def find_environment(record: Record) -> str | None:
    """Return the environment that a record is about. Release 0.2.0 had only one, and did not name it."""
    return record.environment or (DEFAULT_ENVIRONMENT if record.step in SERVER_STEPS else None)


def after(earlier: Record, records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record.sequence > earlier.sequence]


def find_merged_port(records: Sequence[Record]) -> Record | None:
    """Return the record of the port whose head was merged, or None if no merge is recorded."""
    own = own_records(records)
    merge = newest(own, Step.MERGE)
    if merge is None or merge.verdict is not Verdict.PASS:
        return None
    pushed = last_pushed(own)
    return next((port for port in reversed(passes_of(own, Step.PORT)) if port.subject == pushed), None)


def newest(records: Sequence[Record], step: Step) -> Record | None:
    return next((record for record in reversed(records) if record.step == step), None)


def passes_of(records: Sequence[Record], step: Step) -> list[Record]:
    return [record for record in records if record.step == step and record.verdict is Verdict.PASS]


def last_pushed(records: Sequence[Record]) -> Subject | None:
    """Return the head that was most recently pushed to the pull request."""
    pushes = passes_of(records, Step.PR)
    return pushes[-1].subject if pushes else None


def failure_after(approved: Record, records: Sequence[Record]) -> Record | None:
    """Return a failure on the same head that came after `approved`, and so was unknown to the approver."""
    for record in own_records(after(approved, records)):
        voids_approval = record.step in (*NEVER_WAIVED, Step.ATTEST)
        if voids_approval and record.verdict is Verdict.FAIL and record.subject == approved.subject:
            return record
    return None
