"""`evidence.import`: continue a rollout, or an environment's history, that somebody else or another machine began."""

from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence import importing, keys, layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verification import OpenedEvidence
from rollproof_playbooks import runner
from rollproof_playbooks.deploy import handover, service
from rollproof_playbooks.deploy import history as environment_history
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.forges import registry
from rollproof_playbooks.git import repositories
from rollproof_playbooks.playbook.environments import list_environments
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.project import Project, open_project
from rollproof_playbooks.releases import migration, opening
from rollproof_playbooks.rollout import history, selection, status_reader
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.rollout.rollout import open_rollout
from rollproof_playbooks.rollout.selection import SelectedRollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


@dataclass(frozen=True)
class ImportResult:
    new_records: int
    environment: str | None = None
    rollout: SelectedRollout | None = None


def import_evidence(file: PlaybookFile, evidence: OpenedEvidence, progress: Progress) -> ImportResult:
    """Import evidence that has been verified, and whose signers are trusted."""
    assert evidence.chain
    if evidence.verification.rehearsal:
        raise RollproofError("BAD_CALL", "This is the evidence of a rehearsal, which cannot be continued.")
    if environment_history.is_environment(evidence.chain.records):
        with open_project(file, progress) as project:
            return _import_history(project, evidence)
    return _import_rollout(file, evidence, progress)


def _import_history(project: Project, evidence: OpenedEvidence) -> ImportResult:
    assert evidence.chain
    incoming = environment_history.from_records(evidence.chain.records)
    assert incoming.latest
    matches = [found for found in list_environments(project.playbook) if found.key == incoming.latest.plan.endpoint]
    if not matches:
        message = f"This is the history of {incoming.latest.environment}, whose URL or command no environment here has."
        raise RollproofError("UNKNOWN_ENVIRONMENT", message)
    (environment,) = matches
    if opening.is_of_other_project(project, environment, incoming):
        raise _other_repository_error()
    with opening.lock_environment(environment):
        migration.create_history_if_missing(project, environment)
        new_records = _replace_chain(evidence, service.find_evidence(environment.runtime))
        if environment.runtime.start and incoming.in_place and incoming.in_place.reloaded and new_records:
            handover.take_over_imported(Service.real(environment.runtime, {}), incoming.in_place.reloaded)
    return ImportResult(new_records, environment=environment.name)


def _import_rollout(file: PlaybookFile, evidence: OpenedEvidence, progress: Progress) -> ImportResult:
    assert evidence.chain
    status = status_reader.from_evidence(evidence)
    required = status.requirements
    file = selection.for_rollout(file, required.name, required.source, required.target)
    paths = RolloutPaths.for_name(repositories.find(file.repository), required.name)
    selected = SelectedRollout(file, paths, RolloutFlags(name=required.name), is_pinned=True)
    importing.count_new_records(evidence.chain, paths.evidence)
    with open_project(file, progress) as project:
        has_head = _fetch_commits(project, status, evidence.chain)
    needs_port = not status.merged and not has_head
    if needs_port and status_reader.current_source(file) is None:
        message = (
            f"The head of {required.name} was never pushed, and its source, {required.source}, is not here. Fetch it."
        )
        raise RollproofError("UNKNOWN_REF", message)
    with open_rollout(selected, progress) as rollout:
        for commit in (str(subject.commit) for subject in (status.head, status.merged) if subject):
            if rollout.has_commit(commit):
                rollout.clone.keep_commit(commit)
        new_records = _replace_chain(evidence, paths.evidence)
        if needs_port:
            runner.execute_step(rollout, Step.PORT)
    return ImportResult(new_records, rollout=selected)


def _fetch_commits(project: Project, status: RolloutStatus, chain: layout.Chain) -> bool:
    """Fetch upstream and the pull request's branch, and return whether the head is there."""
    clone = project.clone
    clone.fetch_upstream()
    records = history.own_records(chain.records)
    bases = {record.subject.base for record in records if record.subject.base}
    if bases and not any(map(project.has_commit, bases)):
        raise _other_repository_error()
    head = status.head.commit if status.head else None
    if head and not project.has_commit(head) and history.last_pushed(records):
        context = registry.ForgeContext(project.file, clone, records, project.redactor, project.progress)
        with suppress_and_log(RollproofError):  # The branch may have been deleted after its merge.
            clone.fetch_branch(registry.open_forge(context).push_url, project.playbook.branch)
    return head is not None and project.has_commit(head)


def _replace_chain(evidence: OpenedEvidence, folder: Path) -> int:
    assert evidence.chain
    new_records = importing.count_new_records(evidence.chain, folder)
    if new_records or layout.read_chain(folder).key != keys.load_signer().public_key:
        importing.replace_chain(evidence, folder)
    return new_records


def _other_repository_error() -> RollproofError:
    return RollproofError("OTHER_REPOSITORY", "This evidence is about another project. Nothing was changed.")
