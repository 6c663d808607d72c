"""Find the user's repository, and load its playbook."""

import hashlib
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.home import expand_path
from rollproof_playbooks import codes
from rollproof_playbooks.playbook import inheritance
from rollproof_playbooks.playbook.model import Playbook
from rollproof_runtime import documents
from rollproof_runtime.git import GIT_NOT_FOUND, GitError
from rollproof_runtime.workspace.repository import Repository

DEFAULT_NAME = "rollout.yaml"


@dataclass(frozen=True)
class PlaybookFile:
    """A loaded playbook, and the repository that it applies to."""

    playbook: Playbook
    digest: str
    """The SHA-256 of the file's bytes, followed by those of the files that it extends."""
    repository: Repository
    path: Path
    root_path: Path
    """The path of the project's own playbook: this file, or the one that it extends."""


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


def locate(repository: Repository, given_path: str | None, folder: Path | None = None) -> Path:
    """Return the playbook's path: `given_path`, or the nearest rollout.yaml from `folder` up to the top."""
    if given_path:
        return expand_path(given_path)
    start = (folder or Path.cwd()).resolve()
    for parent in (start, *start.parents):
        if parent.is_relative_to(repository.top) and (parent / DEFAULT_NAME).exists():
            return parent / DEFAULT_NAME if folder or parent != start else Path(DEFAULT_NAME)
    return Path(repository.top, DEFAULT_NAME)


def load(given_path: str | None, folder: Path | None = None) -> PlaybookFile:
    """Load the playbook at `given_path`, or the default playbook, for the repository that contains `folder`."""
    return load_for(find_repository(folder), given_path, folder)


def load_for(repository: Repository, given_path: str | None, folder: Path | None = None) -> PlaybookFile:
    path = locate(repository, given_path, folder)
    if not given_path and not path.exists():
        raise RollproofError(codes.NO_PLAYBOOK, f"{path}: no such file. Run `rollproof init`, or pass --playbook FILE.")
    parsed = inheritance.parse(path, Path(repository.top), partial(documents.read, code=inheritance.ERROR_CODE))
    return PlaybookFile(
        playbook=parsed.playbook,
        digest=hashlib.sha256(parsed.content).hexdigest(),
        repository=repository,
        path=Path(os.path.abspath(path)),
        root_path=Path(os.path.abspath(parsed.root_path)),
    )
