"""What is noted beside each rollout's evidence, so that it can be found again and run with no flags but its name."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence import durable, home, layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.readers import FolderReader
from rollproof_playbooks.git.repositories import RepositoryFolder
from rollproof_playbooks.rollout import status_reader
from rollproof_playbooks.rollout.paths import RolloutPaths, to_folder_name
from rollproof_playbooks.state_file import StateFile

_FILE_NAME = "whereabouts.json"


class RolloutNote(StateFile):
    """Release 0.2.0 wrote only `checkout` and `playbook`."""

    version: int = 2
    checkout: str
    playbook: str
    name: str | None = None
    source: str | None = None
    target: str | None = None
    follows_branch: bool = False
    """Whether a person gave the rollout a name and no source, so that the current branch was taken."""
    was_rehearsed: bool = False
    """Whether `rehearse` came after the last `run`."""

    def find_playbook(self, checkout: str) -> Path:
        """Return the playbook's path. One inside the repository has moved with the repository."""
        path = Path(self.playbook)
        return Path(checkout, path.relative_to(self.checkout)) if path.is_relative_to(self.checkout) else path


@dataclass(frozen=True)
class CatalogEntry:
    name: str
    paths: RolloutPaths
    note: RolloutNote


def read_note(paths: RolloutPaths) -> RolloutNote | None:
    """Read a rollout's note. What release 0.2.0 did not write there is taken from the evidence."""
    note = RolloutNote.read(paths.top / _FILE_NAME)
    if note is None or note.name or not layout.is_started(paths.evidence):
        return note
    with suppress_and_log(RollproofError), durable.locked(paths.evidence, shared=True):
        required = status_reader.read_requirements(
            FolderReader(paths.evidence), layout.read_chain(paths.evidence).records
        )
        return note.model_copy(update={"name": required.name, "source": required.source})
    return note


def write_note(paths: RolloutPaths, note: RolloutNote) -> None:
    if RolloutNote.read(paths.top / _FILE_NAME) != note:
        note.write(paths.top / _FILE_NAME)


def note_real_run(paths: RolloutPaths) -> None:
    if note := read_note(paths):
        write_note(paths, note.model_copy(update={"was_rehearsed": False}))


def list_all() -> list[RolloutPaths]:
    """Return the rollouts of every repository."""
    rollouts = home.data_dir() / "rollouts"
    return [RolloutPaths(rollouts / name) for name in sorted(layout.list_folder(rollouts))]


def list_rollouts(repository: RepositoryFolder, starting_with: str = "") -> Iterator[CatalogEntry]:
    prefix = to_folder_name(starting_with)
    for paths in (paths for paths in list_all() if paths.top.name.startswith(prefix)):
        with suppress_and_log(RollproofError, NotADirectoryError):  # It may be another repository's.
            note = read_note(paths)
            if note and note.name and RolloutPaths.for_name(repository, note.name) == paths:
                yield CatalogEntry(note.name, paths, note)


def last_activity(paths: RolloutPaths) -> float:
    """Return the time of the newest record, as far as the file system shows it."""
    with suppress_and_log(FileNotFoundError):
        return os.path.getmtime(paths.evidence / layout.HEAD)
    return 0
