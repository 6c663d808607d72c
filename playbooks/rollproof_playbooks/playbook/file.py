"""Finding the user's repository and its playbook."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.playbook.model import Playbook
from rollproof_runtime import documents
from rollproof_runtime.git import GitError
from rollproof_runtime.workspace.repository import Repository

DEFAULT_NAME = "rollout.yaml"
_ERROR_CODE = "BAD_PLAYBOOK"


@dataclass(frozen=True)
class PlaybookFile:
    playbook: Playbook
    digest: str
    repository: Repository
    named: str | None
    """The path as the user gave it, for the commands that we suggest."""


def find_repository(folder: Path | None = None) -> Repository:
    where = str(folder or os.getcwd())
    try:
        return Repository.around(where)
    except GitError as error:
        if error.code == "GIT_NOT_FOUND":
            raise
        message = f"{where} is not in a git repository with a work tree. Run this in yours. ({error.message})"
        raise RollproofError("NO_REPOSITORY", message) from error


def locate(repository: Repository, named: str | None) -> Path:
    if named:
        return Path(named).expanduser()
    return Path(DEFAULT_NAME) if Path(DEFAULT_NAME).exists() else Path(repository.top, DEFAULT_NAME)


def load(named: str | None, folder: Path | None = None) -> PlaybookFile:
    repository = find_repository(folder)
    path = locate(repository, named)
    if not named and not path.exists():
        raise RollproofError("NO_PLAYBOOK", f"{path}: no such file. Run `rollproof init`, or pass --playbook FILE.")
    content = documents.read(path, _ERROR_CODE)
    playbook = documents.parse(Playbook, content, path, _ERROR_CODE, version=1)
    return PlaybookFile(playbook, hashlib.sha256(content).hexdigest(), repository, named)
