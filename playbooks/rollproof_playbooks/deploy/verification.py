"""Ask whether an environment still serves what was proved. This changes nothing, and records nothing."""

from collections.abc import Iterable
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.redaction import Redactor
from rollproof_evidence.text import count_of, list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import observation, served_revision
from rollproof_playbooks.deploy.target import ObservedTarget
from rollproof_playbooks.mcp_schema import schema_verdict
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.servers import SchemaSettings


@dataclass(frozen=True)
class ExpectedServer:
    commit: str
    surface: Snapshot | None = None
    """The surface that was recorded when the commit was proved here. None if there is no such record."""
    settings: SchemaSettings | None = None
    """What the playbook requires. It is used only if there is no recorded surface."""


def verify(target: ObservedTarget, expected: ExpectedServer, names: Iterable[str]) -> Outcome:
    """`names` are the names that redaction spared in the recorded surface."""
    try:
        problem = served_revision.find_drift(target, expected.commit, was_proved=expected.surface is not None)
        if problem:
            raise problem
        current = _as_stored(observation.take_snapshot(target), target.redactor.sparing(list(names)))
    except RollproofError as error:
        if error.verdict is None:
            raise
        return Outcome(error.verdict, error.code, error.message)

    if expected.surface:
        changes = schema_verdict.compare_snapshots(expected.surface, current)
        drift = [f"{change.path}: {change.what}" for change in changes]
        remark = "as it was proved"
    else:
        missing = schema_verdict.find_missing(current, expected.settings or SchemaSettings())
        drift = [f"{path} is not advertised" for path in missing]
        remark = "and there is no recorded surface to compare with"
    if drift:
        summary = f"{expected.commit[:12]} is serving, but its surface has changed: {list_some(drift, separator='; ')}."
        return Outcome(Verdict.FAIL, codes.SURFACE_DRIFT, summary)
    summary = f"{expected.commit[:12]} is serving {count_of(len(current.tools), 'tool')}, {remark}."
    return Outcome(Verdict.PASS, "VERIFIED", summary)


def _as_stored(snapshot: Snapshot, redactor: Redactor) -> Snapshot:
    return Snapshot.from_json(redactor.clean(snapshot.to_json()), "The server's surface")
