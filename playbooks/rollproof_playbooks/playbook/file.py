"""Find the user's repository, and load its playbook."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.home import expand_path
from rollproof_playbooks import codes
from rollproof_playbooks.playbook.model import Playbook
from rollproof_runtime import documents
from rollproof_runtime.git import GIT_NOT_FOUND, GitError
from rollproof_runtime.workspace.repository import Repository

DEFAULT_NAME = "rollout.yaml"
_ERROR_CODE = "BAD_PLAYBOOK"


@dataclass(frozen=True)
class PlaybookFile:
    """A loaded playbook, and the repository that it applies to."""

    playbook: Playbook
    digest: str
    """The SHA-256 of the file's bytes."""
    repository: Repository
    given_path: str | None
    """The value of --playbook, if the user gave one. Suggested commands repeat it."""


def find_repository(folder: Path | None = None) -> Repository:
    """Return the repository that contains `folder`, or the current folder."""
    start = str(folder or os.getcwd())
    try:
        return Repository.discover(start)
    except GitError as error:
        if error.code == GIT_NOT_FOUND:
            raise
        message = (
            f"{start} is not in a git repository with a work tree. Run this command in your project. ({error.message})"
        )
        raise RollproofError(codes.NO_REPOSITORY, message) from error


def locate(repository: Repository, given_path: str | None) -> Path:
    """Return the playbook's path: `given_path`, or rollout.yaml in the current folder or at the repository's top."""
    if given_path:
        return expand_path(given_path)
    return Path(DEFAULT_NAME) if Path(DEFAULT_NAME).exists() else Path(repository.top, DEFAULT_NAME)


def load(given_path: str | None, folder: Path | None = None) -> PlaybookFile:
    """Load the playbook at `given_path`, or the default playbook, for the repository that contains `folder`."""
    repository = find_repository(folder)
    path = locate(repository, given_path)
    if not given_path and not path.exists():
        raise RollproofError(codes.NO_PLAYBOOK, f"{path}: no such file. Run `rollproof init`, or pass --playbook FILE.")
    content = documents.read(path, _ERROR_CODE)
    playbook = documents.parse(Playbook, content, path, _ERROR_CODE, version=1)
    return PlaybookFile(playbook, hashlib.sha256(content).hexdigest(), repository, given_path)
