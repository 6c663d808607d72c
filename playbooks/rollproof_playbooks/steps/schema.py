"""schema: compare what the reloaded runtime advertises with the playbook, and with what it advertised before."""

from collections.abc import Sequence

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record, Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import checkouts, instances, observation
from rollproof_playbooks.deploy.methods import managed
from rollproof_playbooks.deploy.methods.registry import select_method
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.deploy.target import Target
from rollproof_playbooks.details import BaselineDetails, BaselineMarker, BaselineResult, ComparedSchemaDetails
from rollproof_playbooks.mcp_schema import schema_verdict
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.model import SchemaSettings
from rollproof_playbooks.rollout import history, review_outcome
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step

_SURFACE_BLOB = "surface.json"


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    reloaded = status.require_reload()
    with observation.require_same_instance(rollout.target, reloaded):
        surface = observation.take_snapshot(rollout.target).to_json()
        current_blob = commands.store_blob(_SURFACE_BLOB, surface, keep_names=True)

    earlier_surfaces = []
    before = None
    baseline = _find_baseline(rollout.records)
    baseline_blob = next((blob for blob in baseline.blobs if blob.name == _SURFACE_BLOB), None) if baseline else None
    if baseline and baseline_blob:
        if damage := review_outcome.find_damage(rollout.store):
            return damage
        earlier_surfaces.append(Snapshot.from_file(rollout.store.path(baseline_blob)))
        before = _summarize_baseline(baseline)
    if saved := rollout.load_saved_surface(status):
        commands.store_blob("saved-surface.json", saved.to_json())
        earlier_surfaces.append(saved)

    # Every surface is compared as it is stored, so that the same text is redacted in all of them.
    current = Snapshot.from_file(rollout.store.path(current_blob))
    outcome = schema_verdict.judge(current, rollout.playbook.surface or SchemaSettings(), earlier_surfaces)
    details = ComparedSchemaDetails.model_validate({**dict(outcome.details or ()), "before": before})
    summary = outcome.summary
    if outcome.verdict is Verdict.PASS and not earlier_surfaces:
        summary += " Nothing served before, so nothing is compared."
    return Outcome(outcome.verdict, outcome.code, summary, details)


def read_baseline(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome | None:
    """Read what the server advertises before the reload. Return None if there is nothing to record."""
    if _find_baseline(rollout.records):
        return None
    target = rollout.target
    merged = status.subject(Step.RELOAD)
    if rollout.rehearsal:
        try:
            _serve_base(target, str(merged.base), commands)
        except RollproofError as error:  # The base may not have a server yet.
            summary = f"Before the reload: the base did not start. {error.message}"
            return Outcome(Verdict.UNKNOWN, "BASE_NOT_SERVED", summary, BaselineMarker(before_reload=True), Subject())

    settings = rollout.playbook.surface or SchemaSettings()
    snapshot = _read_old_surface(target, str(merged.commit), has_saved_surface=bool(settings.against))
    if snapshot is None:
        return None
    commands.store_blob(_SURFACE_BLOB, snapshot.to_json(), keep_names=True)
    outcome = schema_verdict.judge(snapshot, settings)
    details = BaselineDetails.model_validate({**dict(outcome.details or ()), "before_reload": True})
    subject = _identify_old_server(target, snapshot)
    return Outcome(outcome.verdict, outcome.code, f"Before the reload: {outcome.summary}", details, subject)


def _find_baseline(records: Sequence[Record]) -> Record | None:
    """Return the first baseline. After an interrupted reload, a later one could show the new surface."""
    return next(filter(history.is_baseline, records), None)


def _summarize_baseline(record: Record) -> BaselineResult:
    details = BaselineDetails.read(record)
    return BaselineResult(verdict=record.verdict, missing=details.missing if details else (), record=record.file_name)


def _serve_base(target: Target, base: str, commands: CommandRunner) -> None:
    folder = checkouts.build(target, base, commands)
    managed.wait_until_answering(target, instances.start(target.service, base, folder, definition=""))


def _read_old_surface(target: Target, merged: str, *, has_saved_surface: bool) -> Snapshot | None:
    """Return the old server's surface, or None if no old server is running.

    Raise if an old server is running and cannot be read, because a breaking change would then go unnoticed.
    """
    service = target.service
    if select_method(service.runtime).has_started_deploying(target, merged):
        return None
    if service.url and not service.port_is_held():
        return None
    try:
        return observation.take_snapshot(target)
    except UnobservableError as error:
        # A foreign process on a managed port fails `reload` anyway. A stdio server may not be installed yet.
        is_foreign = service.runtime.start and not instances.find_running(service)
        if is_foreign or not service.url or has_saved_surface:
            debug(f"No surface was read before the reload: {error.message}")
            return None
        advice = "To reload without reading it, name a saved surface in schema.against."
        raise UnobservableError(error.code, f"Before the reload: {error.message} {advice}") from error


def _identify_old_server(target: Target, snapshot: Snapshot) -> Subject:
    running = instances.find_running(target.service)
    version = running.revision if running else snapshot.server_version
    commit = observation.find_served_commit(target.clone.git, ServerObservation(version=version))
    return target.clone.subject(commit, None) if commit else Subject()
