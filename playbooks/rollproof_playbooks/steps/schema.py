"""schema: compare what the reloaded server advertises with the playbook, and with the environment's earlier surface."""

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record, Subject
from rollproof_evidence.text import list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import checkouts, instances, observation, served_revision, surfaces
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.methods import managed
from rollproof_playbooks.deploy.methods.registry import select_method
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.deploy.target import ServeRequest, Target
from rollproof_playbooks.details import (
    BaselineDetails,
    BaselineMarker,
    BaselineResult,
    ComparedSchemaDetails,
    DeploymentKind,
)
from rollproof_playbooks.mcp_schema import comparison, schema_verdict
from rollproof_playbooks.mcp_schema.schema_verdict import Stage
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.servers import SchemaSettings
from rollproof_runtime.client.errors import InvalidAnswerError


def run(deployment: Deployment, status: DeploymentStatus, commands: CommandRunner) -> Outcome:
    target = deployment.target
    with served_revision.require_serving(target, status.commit):
        blob = commands.store_blob(surfaces.BLOB_NAME, observation.take_snapshot(target).to_json(), keep_names=True)
    # Every surface is compared as it is stored, so that the same text is redacted in all of them.
    current = Snapshot.from_file(deployment.store.path(blob))
    before = surfaces.read_recorded(deployment.store.folder, status.baseline)
    if status.returns_to_proved:
        return _judge_return(deployment, status, current, before)

    playbook = deployment.environment.playbook
    saved = surfaces.read_saved(deployment.project, playbook, status.deployed.base or status.commit)
    if saved:
        commands.store_blob("saved-surface.json", saved.to_json())
    if before:
        before = before.without_data_since(surfaces.read_proved(deployment.store.folder, deployment.history().proved))
    earlier_surfaces = [surface for surface in (before, saved) if surface]
    outcome = schema_verdict.judge(current, playbook.surface or SchemaSettings(), earlier_surfaces, Stage.AFTER_RELOAD)
    compared = _summarize_baseline(status.baseline) if before and status.baseline else None
    details = ComparedSchemaDetails.model_validate({**dict(outcome.details), "before": compared})
    summary = outcome.summary
    if outcome.verdict is Verdict.PASS and not earlier_surfaces:
        summary += " Nothing served before, so nothing is compared."
    return Outcome(outcome.verdict, outcome.code, summary, details)


def read_baseline(deployment: Deployment, status: DeploymentStatus, commands: CommandRunner) -> Outcome | None:
    """Record the surface that the environment's users have before the reload. Return None if there is none."""
    if status.baseline:
        return None
    target = deployment.target
    if deployment.is_rehearsal:
        try:
            _serve_base(target, str(status.deployed.base), commands)
        except RollproofError as error:  # The base may not have a server yet.
            summary = f"Before the reload: the base did not start. {error.message}"
            return Outcome(Verdict.UNKNOWN, "BASE_NOT_SERVED", summary, BaselineMarker(before_reload=True), Subject())

    earlier = _find_earlier_surface(deployment, status)
    if earlier is None:
        return None
    snapshot, subject = earlier
    commands.store_blob(surfaces.BLOB_NAME, snapshot.to_json(), keep_names=True)
    settings = None if status.returns_to_proved else deployment.environment.playbook.surface
    found = schema_verdict.judge(snapshot, settings or SchemaSettings(), (), Stage.AFTER_RELOAD).details
    details = BaselineDetails.model_validate({**dict(found), "findings": (), "before_reload": True})
    summary = f"Before the reload: {snapshot.describe()}."
    if found.missing:
        summary += f" Not advertised yet: {', '.join(found.missing)}."
    return Outcome(Verdict.PASS, "SURFACE_RECORDED", summary, details, subject)


def _judge_return(
    deployment: Deployment, status: DeploymentStatus, current: Snapshot, before: Snapshot | None
) -> Outcome:
    """Hold a commit to the surface that it passed with. What the environment loses by going back is only listed."""
    proved = surfaces.read_proved(deployment.store.folder, deployment.history().last_proof_of(status.commit))
    allowed = deployment.environment.playbook.surface or SchemaSettings()
    settings = allowed.model_copy(update={"require": (), "annotations": {}})
    outcome = schema_verdict.judge(current, settings, [proved.without_data()] if proved else [], Stage.AFTER_RELOAD)
    details = ComparedSchemaDetails.model_validate(dict(outcome.details))
    if outcome.verdict is not Verdict.PASS:
        summary = f"This commit had another surface when it passed. {outcome.summary}"
        return Outcome(outcome.verdict, outcome.code, summary, details)
    summary = f"{current.describe()}. Nothing that this commit passed with is missing."
    if before:
        details = details.model_copy(update={"changes": tuple(comparison.compare_snapshots(before, current))})
        if gone := [tool["name"] for tool in before.tools if tool["name"] not in details.tools]:
            summary += f" Gone with the rollback: {list_some(gone, 20)}."
    return Outcome(outcome.verdict, outcome.code, summary, details)


def _find_earlier_surface(deployment: Deployment, status: DeploymentStatus) -> tuple[Snapshot, Subject] | None:
    """Read the running server's surface. If that server is not to be compared with, take a recorded one instead."""
    target = deployment.target
    history = deployment.history()
    evidence = deployment.store.folder
    method = select_method(target.service.runtime)
    proved = surfaces.read_proved(evidence, history.proved)
    recorded = (proved, history.proved.deployed) if proved and history.proved else None
    if status.plan.kind in (DeploymentKind.REPEAT, DeploymentKind.RESTART):
        return recorded
    if status.plan.kind is DeploymentKind.NEW:
        # A release that broke something and was left running must not make the next one look harmless.
        for failed in reversed(history.unproved):
            inherited = surfaces.read_recorded(evidence, failed.baseline)
            if inherited and failed.baseline and method.has_started_deploying(target, failed.commit):
                return inherited, failed.baseline.subject
    if method.has_started_deploying(target, status.commit):
        return recorded

    settings = deployment.environment.playbook.surface
    has_other_surface = recorded is not None or status.returns_to_proved or bool(settings and settings.against)
    snapshot = _read_old_surface(target, has_other_surface=has_other_surface)
    return (snapshot, _identify_old_server(target, snapshot)) if snapshot else recorded


def _summarize_baseline(record: Record) -> BaselineResult:
    details = BaselineDetails.read(record)
    missing = details.missing if details else ()
    return BaselineResult(verdict=Verdict.FAIL if missing else record.verdict, missing=missing, record=record.file_name)


def _serve_base(target: Target, base: str, commands: CommandRunner) -> None:
    folder = checkouts.prepare(target, base, commands)
    checkouts.mark_in_use(folder)
    planned = instances.describe(target.service, ServeRequest(base, definition=""), folder)
    managed.wait_until_answering(target, instances.start(target.service, planned))


def _read_old_surface(target: Target, *, has_other_surface: bool) -> Snapshot | None:
    """Return the old server's surface, or None if no old server is running.

    Raise if an old server is running and cannot be read, because a breaking change would then go unnoticed.
    """
    service = target.service
    if service.url and not service.port_is_held():
        return None
    try:
        return observation.take_snapshot(target)
    except (UnobservableError, InvalidAnswerError) as error:
        if has_other_surface or not service.url:  # A stdio server may not be installed yet.
            debug(f"No surface was read before the reload: {error.message}")
            return None
        advice = "To reload without reading it, name a saved surface in schema.against."
        raise UnobservableError(error.code, f"Before the reload: {error.message} {advice}") from error


def _identify_old_server(target: Target, snapshot: Snapshot) -> Subject:
    running = instances.find_running(target.service)
    version = running.revision if running else snapshot.server_version
    commit = observation.find_served_commit(target.git, ServerObservation(version=version))
    return target.clone.subject(commit, None) if commit else Subject()
