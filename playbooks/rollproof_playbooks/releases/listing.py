"""`list`: the rollouts and the environments of a repository, from their evidence. No server is asked."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from rollproof_evidence import layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.readers import FolderReader
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.playbook import file as playbook_file
from rollproof_playbooks.playbook.environments import Environment, list_environments
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.project import Project
from rollproof_playbooks.releases import opening
from rollproof_playbooks.releases.finished_cache import FinishedCache, FinishedRollout
from rollproof_playbooks.rollout import catalog, history, selection, status_reader
from rollproof_playbooks.rollout.catalog import CatalogEntry
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.rollout.status_rules import compute_status
from rollproof_playbooks.step_specs import Step


@dataclass(frozen=True)
class ListedRollout:
    entry: CatalogEntry
    status: RolloutStatus | FinishedRollout | RollproofError
    """Only its commits if it is finished and proved, and the error if its evidence cannot be used."""


@dataclass(frozen=True)
class ListedEnvironment:
    environment: Environment
    history: EnvironmentHistory | RollproofError


def list_rollouts(project: Project) -> Iterator[ListedRollout]:
    """Yield the rollouts, oldest first."""
    repository = project.file.repository

    @cache
    def load(path: str) -> PlaybookFile:
        with suppress_and_log(RollproofError):  # A change's own file may be on another branch.
            return playbook_file.load_for(repository, path)
        return project.file

    finished = FinishedCache(project.folder.path)
    for entry in sorted(catalog.list_rollouts(project.folder), key=lambda entry: catalog.last_activity(entry.paths)):
        digest = finished.digest(entry.paths.evidence)
        if known := finished.find(digest):
            yield ListedRollout(entry, known)
            continue
        try:
            status = _read_status(entry, load(str(entry.note.find_playbook(repository.top))))
        except RollproofError as error:
            yield ListedRollout(entry, error)
            continue
        if status.merged and status.verdict is Verdict.PASS and digest == finished.digest(entry.paths.evidence):
            finished.add(digest, FinishedRollout(head=status.subject(Step.PORT).commit, merged=status.merged.commit))
        yield ListedRollout(entry, status)
    finished.save()


def list_deployments(project: Project) -> Iterator[ListedEnvironment]:
    for environment in list_environments(project.playbook):
        try:
            found = opening.read_history(project, environment)
        except RollproofError as error:
            yield ListedEnvironment(environment, error)
        else:
            yield ListedEnvironment(environment, found)


def list_rolled_back_in(deployments: Iterable[ListedEnvironment], commit: str | None) -> list[str]:
    """Return the names of the environments in which a commit was rolled back."""
    return [
        listed.environment.name
        for listed in deployments
        if isinstance(listed.history, EnvironmentHistory) and commit in listed.history.withdrawn
    ]


def _read_status(entry: CatalogEntry, file: PlaybookFile) -> RolloutStatus:
    """Judge a merged rollout by the playbook of its time, and any other by its playbook and its source of today."""
    records = layout.read_trusted_records(entry.paths.evidence)
    if history.find_merged_port(records):
        return compute_status(status_reader.read_requirements(FolderReader(entry.paths.evidence), records), records)
    file = selection.for_rollout(file, entry.name, entry.note.source, entry.note.target)
    return status_reader.from_records(file, entry.paths, records)
