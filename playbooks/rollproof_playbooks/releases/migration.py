"""Give an environment that release 0.2.0 deployed to its history. That release kept deployments only in rollouts."""

from pathlib import Path
from typing import NamedTuple

from rollproof_evidence import durable, layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.readers import FolderReader
from rollproof_evidence.record import Record
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.deploy import service, status
from rollproof_playbooks.details import DeployDetails, ReloadDetails
from rollproof_playbooks.git.checkout import remove_path
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.definitions import SERVER_STEPS, server_definitions
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.project import Project
from rollproof_playbooks.recording import Recorder
from rollproof_playbooks.rollout import catalog, history, status_reader
from rollproof_playbooks.rollout.catalog import CatalogEntry
from rollproof_playbooks.step_specs import Step


class _EarlierDeployment(NamedTuple):
    entry: CatalogEntry
    records: list[Record]
    reload: Record


def is_needed(environment: Environment) -> bool:
    """Tell whether something was deployed at the endpoint, though it has no history."""
    folder = service.find_folder(environment.runtime)
    return (folder / "checkouts").exists() and not layout.is_started(service.find_evidence(environment.runtime))


def create_history_if_missing(project: Project, environment: Environment) -> None:
    """Copy the deployments of this repository's rollouts, oldest first. The caller holds the environment's lock."""
    if not is_needed(environment):
        return
    found = []
    for entry in catalog.list_rollouts(project.folder):
        with suppress_and_log(RollproofError):
            records = layout.read_trusted_records(entry.paths.evidence)
            if reload := _find_reload(environment, records):
                found.append(_EarlierDeployment(entry, records, reload))

    evidence = service.find_evidence(environment.runtime)
    draft = evidence.with_name(f"{evidence.name}.draft")
    remove_path(draft)
    store = project.open_store(draft)
    for entry, records, reload in sorted(found, key=lambda earlier: _last_change(earlier.records)):
        _copy_deployment(project, environment, store, entry, records, reload)
    remove_path(evidence)
    durable.move(draft, evidence)


def _list_server_records(records: list[Record]) -> list[Record]:
    return [record for record in records if record.step in SERVER_STEPS and record.environment is None]


def _find_reload(environment: Environment, records: list[Record]) -> Record | None:
    """Return a rollout's newest reload, if it was at this endpoint."""
    reloads = [record for record in _list_server_records(records) if record.step == Step.RELOAD]
    if not reloads:
        return None
    same_settings = [record for record in reloads if record.definition_digest == reloads[-1].definition_digest]
    passes = filter(None, map(ReloadDetails.read, history.passes_of(same_settings, Step.RELOAD)))
    is_here = any(Path(details.folder).parent.parent.name == environment.key for details in passes)
    has_our_settings = reloads[-1].definition_digest == server_definitions(environment)[Step.RELOAD]
    return reloads[-1] if is_here or has_our_settings else None


def _last_change(records: list[Record]) -> float:
    """Return when a rollout last changed the server. A later refusal to reload an old commit changed nothing."""
    server_records = _list_server_records(records)
    return (history.passes_of(server_records, Step.RELOAD) or server_records)[-1].finished_at.timestamp()


def _copy_deployment(
    project: Project, environment: Environment, store: Store, entry: CatalogEntry, records: list[Record], reload: Record
) -> None:
    required = status_reader.read_requirements(FolderReader(entry.paths.evidence), records)
    definitions = {Step.RELOAD: reload.definition_digest}
    for earlier in required.list_environments():
        definitions = earlier.definitions | definitions
    plan = DeployDetails(endpoint=environment.key, definitions=definitions, rollout=entry.name)
    terms = status.judge(environment.name, reload.subject, plan, [])
    summary = f"{terms.commit[:12]} was deployed by the rollout {entry.name}, whose records follow."
    recorder = Recorder(project, store, terms, environment.name, is_rehearsal=False, environment=environment.name)
    recorder.save(Step.DEPLOY, Outcome(Verdict.PASS, "CARRIED_OVER", summary, plan))
    for record in _list_server_records(records):
        store.append_copy(record, entry.paths.evidence, rollout=environment.name, environment=environment.name)
