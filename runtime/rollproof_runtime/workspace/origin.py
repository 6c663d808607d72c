"""One repository's part of a baseline: its HEAD, index, settings, hooks and ignore rules."""

import os
from dataclasses import dataclass
from functools import cached_property

from rollproof_runtime.git import GitError
from rollproof_runtime.workspace import index
from rollproof_runtime.workspace.files import Stamp, read_stamp
from rollproof_runtime.workspace.index import Index
from rollproof_runtime.workspace.repository import (
    GitStatus,
    Repository,
    Setting,
    find_filter_names,
    get_setting,
    read_status,
)

_UTF8_BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class Origin:
    """The original state of one repository: the outermost one, a submodule, or any other repository inside it.

    The field names are a stored format: see `storage`.
    """

    prefix: str
    """The repository's folder, relative to the top of the outermost repository."""
    repository: Repository
    head: str | None
    index: Index
    index_stamp: Stamp | None
    settings: tuple[Setting, ...]
    hooks: dict[str, dict[str, str]]
    """For each hooks folder, the fingerprint of each hook in it."""
    shared: bool
    """Whether other worktrees use the same hooks and config."""
    stash_stamp: Stamp | None
    excludes: bytes
    """The ignore rules that come from outside the work tree."""


class OriginReader:
    """A reader of one repository's state. `git status` runs in the background while the tracked folders are walked."""

    def __init__(self, prefix: str, repository: Repository) -> None:
        index_stamp = read_stamp(os.path.join(repository.git_dir, "index"))
        ls_files = repository.git.start(*index.LS_FILES_ARGUMENTS)
        try:
            settings = repository.settings()
            head = repository.head()
            self._running_status = repository.start_status(settings)
        finally:
            tracked = Index(ls_files.wait().output)
        hook_folders = _find_hook_folders(repository, settings, tracked)
        self.origin = Origin(
            prefix=prefix,
            repository=repository,
            head=head,
            index=tracked,
            index_stamp=index_stamp,
            settings=settings,
            hooks={folder: repository.hooks(folder) for folder in hook_folders},
            shared=repository.is_shared(),
            stash_stamp=read_stamp(repository.stash_log),
            excludes=_read_excludes(repository, settings),
        )
        if ls_files.process.returncode:
            read_status(self._running_status)  # git status fails too, and its error gives the reason.
            raise GitError("git could not list the index.")

    def is_status_ready(self) -> bool:
        return self._running_status.process.poll() is not None

    @cached_property
    def status(self) -> GitStatus:
        return read_status(self._running_status)

    @cached_property
    def ignored(self) -> set[str]:
        return {self.origin.prefix + path for path in self.status.ignored}

    def list_dirty_files(self) -> list[str]:
        """Return the files whose bytes may differ from their index entry."""
        paths = [*self.status.modified, *self.status.untracked, *self.origin.index.list_unchecked_paths()]
        # A Git LFS pointer can be worked out from its file later, so those files need no hash now.
        filters = find_filter_names(self.origin.settings) - {"lfs"}
        if filters:
            pathspecs = [f":(attr:filter={name})" for name in filters]
            paths += self.origin.repository.git.read_fields("ls-files", "-z", "--", *pathspecs)
        return [self.origin.prefix + path for path in paths if not path.endswith("/")]


def _find_hook_folders(repository: Repository, settings: tuple[Setting, ...], tracked: Index) -> list[str]:
    """Return the folders that git takes hooks from. A tracked folder is left out, as the walk covers its files."""
    folders = [os.path.join(repository.common_dir, "hooks")]
    if configured := get_setting(settings, "core.hookspath"):
        path = os.path.normpath(os.path.join(repository.top, os.path.expanduser(configured)))
        if path not in folders and not tracked.has_folder(os.path.relpath(path, repository.top) + "/"):
            folders.append(path)
    return folders


def _read_excludes(repository: Repository, settings: tuple[Setting, ...]) -> bytes:
    """Read the user's global ignore rules and then the repository's, so that the repository's rules win."""
    global_file = get_setting(settings, "core.excludesfile")
    if global_file is None:
        config_home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        global_file = f"{config_home}/git/ignore"
    global_path = os.path.join(repository.top, os.path.expanduser(global_file))
    rules = []
    for path in (global_path, os.path.join(repository.common_dir, "info", "exclude")):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                rules.append(file.read().removeprefix(_UTF8_BOM))
    return b"\n".join(rules)
