"""Remember where a rollout's playbook is. The guard needs this, because it is given only a pull request."""

import os
from dataclasses import replace
from pathlib import Path

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.playbook import file as playbook_file
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.state_file import StateFile

_FILE_NAME = "whereabouts.json"


class _PlaybookLocation(StateFile):
    checkout: str
    playbook: str


def remember(file: PlaybookFile) -> None:
    location = _PlaybookLocation(checkout=file.repository.top, playbook=_absolute_path(file))
    location.write(RolloutPaths.for_playbook(file).top / _FILE_NAME)


def find_playbook(paths: RolloutPaths) -> PlaybookFile | None:
    """Load the playbook that the rollout last ran with, or else the default playbook in the current folder."""
    location = _PlaybookLocation.read(paths.top / _FILE_NAME)
    remembered = _load_if_matching(paths, location.playbook, Path(location.checkout)) if location else None
    return remembered or _load_if_matching(paths, None, None)


def _load_if_matching(paths: RolloutPaths, playbook: str | None, checkout: Path | None) -> PlaybookFile | None:
    with suppress_and_log(RollproofError, OSError):
        file = playbook_file.load(playbook, checkout)
        if RolloutPaths.for_playbook(file) == paths:
            return replace(file, given_path=_absolute_path(file))  # The caller may be in another folder.
    return None


def _absolute_path(file: PlaybookFile) -> str:
    return os.path.abspath(playbook_file.locate(file.repository, file.given_path))
