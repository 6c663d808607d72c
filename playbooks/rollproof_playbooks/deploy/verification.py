"""Ask whether an environment still serves what was proved. This changes nothing, and records nothing."""

from collections.abc import Iterable
from dataclasses import dataclass

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.text import list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import observation, served_revision
from rollproof_playbooks.deploy.target import ObservedTarget
from rollproof_playbooks.mcp_schema import comparison, schema_verdict
from rollproof_playbooks.mcp_schema.snapshot import ProblemKind, Snapshot
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.servers import SchemaSettings
from rollproof_playbooks.surface_details import Difference
from rollproof_runtime.client.errors import SERVER_UNREACHABLE
from rollproof_runtime.client.exchange import RESOURCE_PREFIX


@dataclass(frozen=True)
class ExpectedServer:
    commit: str
    surface: Snapshot | None = None
    """The surface that was recorded when the commit was proved here. None if there is no such record."""
    settings: SchemaSettings | None = None
    """What the playbook requires, for when there is no recorded surface, and which resources may go."""


def verify(target: ObservedTarget, expected: ExpectedServer, names: Iterable[str]) -> Outcome:
    """`names` are the names that redaction spared in the recorded surface."""
    try:
        problem = served_revision.find_drift(target, expected.commit, was_proved=expected.surface is not None)
        if problem:
            raise problem
        current = observation.take_snapshot(target).redacted(target.redactor.sparing(list(names)))
    except RollproofError as error:
        if error.verdict is None:
            raise
        return Outcome(error.verdict, error.code, error.message)

    known = expected.surface.problems if expected.surface else ()
    for found in current.problems:
        if found.kind is ProblemKind.NO_ANSWER and found not in known:
            return Outcome(Verdict.UNKNOWN, SERVER_UNREACHABLE, f"No answer to {found.path}.")
    if expected.surface:
        changes = comparison.compare_snapshots(expected.surface.without_data(), current.without_data())
        drift = [f"{change.path}: {change.what}" for change in changes if _is_drift(change, expected.settings)]
        remark = "as it was proved"
    else:
        missing = schema_verdict.find_missing(current, expected.settings or SchemaSettings())
        drift = [f"{path} is not advertised" for path in missing]
        remark = "and there is no recorded surface to compare with"
    if drift:
        summary = f"{expected.commit[:12]} is serving, but its surface has changed: {list_some(drift, separator='; ')}."
        return Outcome(Verdict.FAIL, codes.SURFACE_DRIFT, summary)
    summary = f"{expected.commit[:12]} is serving {current.describe()}, {remark}."
    return Outcome(Verdict.PASS, "VERIFIED", summary)


def _is_drift(change: Difference, settings: SchemaSettings | None) -> bool:
    """A server may list its data as resources, so only a resource that is gone, and may not go, counts."""
    return not change.path.startswith(RESOURCE_PREFIX) or bool(
        schema_verdict.list_undeclared([change], settings or SchemaSettings())
    )
