"""Pass a server, with its data, from one environment folder to another on the same machine.

That happens when a teammate imports its history, and when its endpoint changes. The folder that is left behind gets a
note, because its own copy of the data and of the history is out of date from then on.
"""

from pathlib import Path

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import instances
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.details import ReloadDetails
from rollproof_playbooks.state_file import StateFile

_NOTE_FILE = "handed-over.json"


class _Note(StateFile):
    to: str


def find_successor(folder: Path) -> Path | None:
    """Return the folder that has this folder's server now, if another one has."""
    visited = [folder]
    while (note := _Note.read(visited[-1] / _NOTE_FILE)) and Path(note.to).exists() and Path(note.to) not in visited:
        visited.append(Path(note.to))
    return visited[-1] if len(visited) > 1 else None


def refuse_if_taken_over(folder: Path) -> None:
    successor = find_successor(folder)
    if successor and successor.parent != folder.parent:
        raise UnobservableError(
            codes.TAKEN_OVER,
            f"The data folder {successor.parent.parent} has taken this server over, and has its newest history and "
            "data. To take it back, export the environment's evidence there, and import it here.",
        )


def take_over(service: Service, source: Path) -> None:
    """Take the server of another folder. A kill part-way leaves both folders naming the same process."""
    if process := instances.read_from(source):
        instances.write(service, process)
    (service.folder / _NOTE_FILE).unlink(missing_ok=True)
    _Note(to=str(service.folder)).write(source / _NOTE_FILE)


def take_over_imported(service: Service, reloaded: ReloadDetails) -> None:
    """Take the process that imported evidence names, if another data folder on this machine has it."""
    with suppress_and_log(OSError, RollproofError):
        started_in = Path(reloaded.folder).parent.parent
        source = find_successor(started_in) or started_in
        theirs = instances.read_from(source)
        ours = instances.find_running(service)
        if source != service.folder and theirs and theirs.revision == reloaded.revision and ours in (None, theirs):
            take_over(service, source)
