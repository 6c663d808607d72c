"""schema: what the reloaded runtime advertises, against the playbook and against the surface before."""

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record, Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import checkouts, instances, observation
from rollproof_playbooks.deploy.methods import by_command, managed
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.details import BaselineDetails, BaselineMarker, BaselineResult, ComparedSchemaDetails
from rollproof_playbooks.mcp_schema import schema_verdict
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.playbook.model import SchemaSettings
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import BEFORE_RELOAD, RolloutStatus

_BLOB = "surface.json"


def earlier_record(rollout: Rollout) -> Record | None:
    """The first one counts: after a reload that was cut short, the new surface may be the one serving."""
    return next((record for record in rollout.records if BEFORE_RELOAD in record.details), None)


def observe_before_reload(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome | None:
    """None if nothing is serving. Raises if something is, and cannot be read: a break would go unseen."""
    service, merged = rollout.service, status.subject(Step.RELOAD)
    if rollout.rehearsal:
        try:
            folder = checkouts.build(rollout, str(merged.base), commands)
            managed.await_answer(rollout, instances.start(service, str(merged.base), folder, ""))
        except RollproofError as error:  # The base may have no server yet.
            summary = f"Before the reload: the base did not start. {error.message}"
            return Outcome(Verdict.UNKNOWN, "BASE_NOT_SERVED", summary, BaselineMarker(before_reload=True), Subject())
    instance = instances.find_running(service)
    is_new = instance.revision == merged.commit if instance else by_command.has_begun(rollout, str(merged.commit))
    if is_new or (service.url and not service.port_is_held()):
        return None
    wanted = rollout.playbook.surface or SchemaSettings()
    try:
        snapshot = observation.surface(rollout)
    except UnobservableError as error:
        # One that is not ours fails `reload`, and a stdio server may be about to be installed.
        if (service.runtime.start and not instance) or not service.url or wanted.against:
            return None
        advice = "To reload it all the same, name a saved surface in schema.against."
        raise UnobservableError(error.code, f"Before the reload: {error.message} {advice}") from error
    commands.store_blob(_BLOB, snapshot.to_json())
    found = schema_verdict.judge(snapshot, wanted)
    shown = ServerObservation(version=instance.revision if instance else snapshot.server_version)
    subject = rollout.clone.subject(known, None) if (known := observation.commit_in(rollout, shown)) else Subject()
    details = BaselineDetails.model_validate(found.details, from_attributes=True).model_copy(
        update={"before_reload": True}
    )
    return Outcome(found.verdict, found.code, f"Before the reload: {found.summary}", details, subject)


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    with observation.as_reloaded(rollout, status):
        stored = commands.store_blob(_BLOB, observation.surface(rollout).to_json())
    wanted, record = rollout.playbook.surface or SchemaSettings(), earlier_record(rollout)
    earlier, before = [], None
    if record and (blob := next((blob for blob in record.blobs if blob.name == _BLOB), None)):
        if damaged := rollout.damaged_evidence():
            return damaged
        earlier.append(Snapshot.from_file(rollout.store.path(blob)))
        before = BaselineResult(
            verdict=record.verdict,
            missing=baseline.missing if (baseline := BaselineDetails.read(record)) else (),
            record=record.file_name,
        )
    if saved := rollout.saved_surface(status):
        commands.store_blob("saved-surface.json", saved.to_json())
        earlier.append(saved)
    # All as they are stored, so that what was redacted in one is in the others.
    found = schema_verdict.judge(Snapshot.from_file(rollout.store.path(stored)), wanted, earlier)
    details = ComparedSchemaDetails.model_validate(found.details, from_attributes=True).model_copy(
        update={"before": before}
    )
    remark = "" if earlier or found.verdict is not Verdict.PASS else " Nothing served before, so nothing is compared."
    return Outcome(found.verdict, found.code, found.summary + remark, details)
