"""Read the project's playbook as a commit has it."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.playbook import inheritance
from rollproof_playbooks.playbook.file import DEFAULT_NAME, PlaybookFile
from rollproof_playbooks.playbook.model import Playbook
from rollproof_runtime import documents
from rollproof_runtime.git import Git, GitError

_TOP = Path("/commit")
"""Stands for the top of the commit's tree, so that the user's own links cannot redirect a path."""


@dataclass(frozen=True)
class CommittedPlaybook:
    playbook: Playbook | None = None
    """None if the commit has no playbook, or if its playbook cannot be parsed."""
    problem: str | None = None
    """Why the commit's playbook cannot be parsed."""


def read(git: Git, commit: str, file: PlaybookFile) -> CommittedPlaybook:
    """Look where `file` is in the repository, and then where a playbook is by default."""
    own_path = inheritance.find_relative_path(file.root_path, Path(file.repository.top))
    defaults = (Path(file.playbook.cwd, DEFAULT_NAME), Path(DEFAULT_NAME))
    for path in dict.fromkeys(filter(None, (own_path, *defaults))):
        content = _read_blob(git, commit, path)
        if content is None:
            continue
        try:
            return CommittedPlaybook(inheritance.parse(_TOP / path, _TOP, partial(_require_blob, git, commit)).playbook)
        except GitError:
            raise
        except RollproofError as error:
            if path == own_path:
                return CommittedPlaybook(problem=error.message.replace(f"{_TOP}/", ""))
            debug(f"{path} at {commit} is not a playbook: {error.message}")
    return CommittedPlaybook()


def _read_blob(git: Git, commit: str, path: Path) -> bytes | None:
    request = os.fsencode(f"{commit}:{path}\n")
    header, _, content = git.run("cat-file", "--batch", "--follow-symlinks", stdin=request).partition(b"\n")
    return content[:-1] if header.split()[1:2] == [b"blob"] else None


def _require_blob(git: Git, commit: str, path: Path) -> bytes:
    content = _read_blob(git, commit, path.relative_to(_TOP)) if path.is_relative_to(_TOP) else None
    if content is None or len(content) > documents.MAX_BYTES:
        raise RollproofError(inheritance.ERROR_CODE, f"{path}: no such file, or it is over the size limit.")
    return content
