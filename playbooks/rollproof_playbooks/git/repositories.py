"""Find a repository's folder in the data folder, also after the repository has been moved or renamed.

Nothing is written to the user's repository, so it is recognised from the outside. In this order, it is:

1. the one whose git folder has the same inode and the same first commit, wherever that folder was before;
2. the one that was at the same path;
3. one that is gone from its path, and had the same first commit and one of the same remotes.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence import home
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.git.clone import isolated_git
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.workspace.repository import Repository

_FILE_NAME = "repository.json"


class _KnownRepository(StateFile):
    key: str
    common_dir: str
    inode: tuple[int, int]
    first_commit: str | None
    remotes: tuple[str, ...]
    """A digest of each remote's URL, which may hold a password."""


@dataclass(frozen=True)
class RepositoryFolder:
    key: str
    """The path at which the repository was first seen. The names of its rollouts' folders are derived from it."""

    @property
    def path(self) -> Path:
        return home.data_dir() / "repositories" / hashlib.sha256(os.fsencode(self.key)).hexdigest()[:12]


def find(repository: Repository) -> RepositoryFolder:
    """Return the repository's folder, which may not exist yet."""
    known = list(_read_all())
    inode = _read_inode(repository)
    here = [entry for entry in known if entry.common_dir == repository.common_dir]
    same_inode = [entry for entry in known if entry.inode == inode]
    for entry in same_inode:
        if entry in here or (entry.first_commit and repository.git.resolve_commit(entry.first_commit)):
            return RepositoryFolder(entry.key)
    if here:
        return RepositoryFolder(here[0].key)
    for entry in known:
        is_gone = entry.first_commit is not None and not os.path.exists(entry.common_dir)
        if is_gone and repository.git.resolve_commit(str(entry.first_commit)):
            remotes = _list_remotes(repository)
            if remotes == entry.remotes or set(remotes) & set(entry.remotes):
                return RepositoryFolder(entry.key)
    taken_keys = {entry.key for entry in known}
    if repository.common_dir in taken_keys:  # The repository that was here has moved, and has taken its key along.
        return RepositoryFolder(f"{repository.common_dir}\0{inode}")
    return RepositoryFolder(_find_unlisted_key(repository, taken_keys) or repository.common_dir)


def remember(repository: Repository) -> RepositoryFolder:
    """Return the repository's folder, and note where the repository is now."""
    folder = find(repository)
    home.data_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    entry = next((entry for entry in _read_all() if entry.key == folder.key), None)
    inode = _read_inode(repository)
    if entry is None or (entry.common_dir, entry.inode) != (repository.common_dir, inode):
        roots = repository.git.try_run("rev-list", "--first-parent", "--max-parents=0", "HEAD", "--").output
        _KnownRepository(
            key=folder.key,
            common_dir=repository.common_dir,
            inode=inode,
            first_commit=roots.decode().strip() or None,
            remotes=_list_remotes(repository),
        ).write(folder.path / _FILE_NAME)
    return folder


def _read_all() -> Iterator[_KnownRepository]:
    for path in sorted(home.data_dir().glob(f"repositories/*/{_FILE_NAME}")):
        with suppress_and_log(RollproofError):  # One damaged file must not stop the work in every repository.
            if entry := _KnownRepository.read(path):
                yield entry


def _read_inode(repository: Repository) -> tuple[int, int]:
    status = os.stat(repository.common_dir)
    return status.st_dev, status.st_ino


def _list_remotes(repository: Repository) -> tuple[str, ...]:
    urls = (url for _key, url in user_repo.read_settings(repository.git, r"^remote\..*\.url$"))
    return tuple(sorted(hashlib.sha256(os.fsencode(url)).hexdigest() for url in urls))


def _find_unlisted_key(repository: Repository, taken_keys: set[str]) -> str | None:
    """Return the earlier path of a repository that only release 0.2.0 has seen. Its rollouts each have a clone."""
    moved_key = None
    for clone in sorted(home.data_dir().glob("rollouts/*/clone.git")):
        with suppress_and_log(OSError, ValueError, RollproofError):
            key = os.path.join(json.loads(clone.with_name("whereabouts.json").read_bytes())["checkout"], ".git")
            if key == repository.common_dir:
                return None
            has_moved = not os.path.exists(key) or os.path.samefile(key, repository.common_dir)
            head = isolated_git(clone).resolve_commit("HEAD") if has_moved and key not in taken_keys else None
            if head and repository.git.resolve_commit(head):
                moved_key = key
    return moved_key
