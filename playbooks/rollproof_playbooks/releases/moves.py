"""Find where an environment was before the playbook gave it another endpoint."""

from pathlib import Path
from typing import NamedTuple

from rollproof_evidence import layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.deploy import handover, history, service
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.playbook import committed
from rollproof_playbooks.playbook.environments import Environment, list_environments
from rollproof_playbooks.project import Project


class EarlierPlace(NamedTuple):
    folder: Path
    history: EnvironmentHistory


def find_earlier_place(project: Project, environment: Environment, own: EnvironmentHistory) -> EarlierPlace | None:
    """Return the endpoint that the committed playbook last had under this name, if today's has it under no name."""
    folder = service.find_folder(environment.runtime)
    successor = handover.find_successor(folder)
    if own.proved and successor is None:
        return None
    in_use = {found.key for found in list_environments(project.playbook)}
    for other in sorted(folder.parent.iterdir()):
        if other.name in in_use or handover.find_successor(other) not in (None, folder):
            continue
        with suppress_and_log(RollproofError):
            found = history.from_records(layout.read_trusted_records(other / service.EVIDENCE_FOLDER))
            if found.proved and _declares(project, found.proved.commit, environment.name, other.name):
                return EarlierPlace(other, found)
    return None


def _declares(project: Project, commit: str, name: str, key: str) -> bool:
    playbook = committed.read(project.clone.git, commit, project.file).playbook if project.has_commit(commit) else None
    return playbook is not None and any(
        found.name == name and found.key == key for found in list_environments(playbook)
    )
