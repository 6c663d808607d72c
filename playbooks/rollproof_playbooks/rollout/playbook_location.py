"""Where a rollout's playbook is. The guard has only a pull request to go by, and no --playbook."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.playbook import file as playbook_file
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout.paths import Folders
from rollproof_playbooks.state_file import Stored

_NAME = "whereabouts.json"


class _Whereabouts(Stored):
    checkout: str
    playbook: str


def remember(file: PlaybookFile) -> None:
    _Whereabouts(checkout=file.repository.top, playbook=_path(file)).write(Folders.of(file).top / _NAME)


def playbook_of(folders: Folders) -> PlaybookFile | None:
    """The one that it was last run with, or else the default one here. It must still be this rollout's."""
    noted = _Whereabouts.read(folders.top / _NAME)
    for named, checkout in [*([(noted.playbook, Path(noted.checkout))] if noted else []), (None, None)]:
        with suppress(RollproofError, OSError):
            if Folders.of(file := playbook_file.load(named, checkout)) == folders:
                return replace(file, named=_path(file))  # So that it means the same from any folder.
    return None


def _path(file: PlaybookFile) -> str:
    return os.path.abspath(playbook_file.locate(file.repository, file.named))
