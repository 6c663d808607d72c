"""Where a rollout's playbook is. The guard has only a pull request to go by, and no --playbook."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.playbook import file as playbook_file
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.state_file import StateFile

_NAME = "whereabouts.json"


class _PlaybookLocation(StateFile):
    checkout: str
    playbook: str


def remember(file: PlaybookFile) -> None:
    _PlaybookLocation(checkout=file.repository.top, playbook=_path(file)).write(
        RolloutPaths.for_playbook(file).top / _NAME
    )


def find_playbook(paths: RolloutPaths) -> PlaybookFile | None:
    """The one that it was last run with, or else the default one here. It must still be this rollout's."""
    noted = _PlaybookLocation.read(paths.top / _NAME)
    for named, checkout in [*([(noted.playbook, Path(noted.checkout))] if noted else []), (None, None)]:
        with suppress(RollproofError, OSError):
            if RolloutPaths.for_playbook(file := playbook_file.load(named, checkout)) == paths:
                return replace(file, named=_path(file))  # So that it means the same from any folder.
    return None


def _path(file: PlaybookFile) -> str:
    return os.path.abspath(playbook_file.locate(file.repository, file.named))
