"""The state of a workspace before a worker or a command starts.

Every file gets a stamp from our own walk, so no git setting can hide a later change. A file's content is identified
by its id in the index if git reports the file as clean, and is hashed here otherwise.
The whole repository is covered, even when the workspace is a folder inside it.
"""

import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from rollproof_evidence.diagnostics import debug
from rollproof_runtime.git import GitError
from rollproof_runtime.workspace.files import FileTree, Listing, hash_blob
from rollproof_runtime.workspace.origin import Origin, OriginReader
from rollproof_runtime.workspace.protection import Protection
from rollproof_runtime.workspace.repository import Repository

MAX_IGNORED_FOLDER_ENTRIES = 2000
"""An ignored folder is listed one level deep, and only if it has no more entries than this."""
_MAX_COPY_BYTES = 4 << 20
_MAX_TOTAL_COPY_BYTES = 16 << 20
_MAX_GITIGNORE_BYTES = 100 << 20


@dataclass
class Baseline:
    """A snapshot of a repository's work tree, with paths relative to `top`.

    The field names are a stored format: see `storage`.
    """

    top: str
    top_inode: int
    workspace: str
    """The workspace's folder, relative to `top`."""
    protection: Protection
    origins: list[Origin] = field(default_factory=list)
    """Every repository. A nested repository comes after the repository that contains it."""
    listings: dict[str, Listing] = field(default_factory=dict)
    ignored_folders: set[str] = field(default_factory=set)
    rules: dict[str, bytes] = field(default_factory=dict)
    """The content of each folder's .gitignore."""
    dirty: set[str] = field(default_factory=set)
    """Files that are untracked or missing, or that may differ from the index."""
    hashed: dict[str, str] = field(default_factory=dict)
    """The blob ids that were computed here instead of being taken from the index."""
    copies: dict[str, bytes] = field(default_factory=dict)
    """The content of small dirty files. The patch needs it, and git does not have it."""
    unreadable: set[str] = field(default_factory=set)

    def find_origin(self, path: str) -> Origin:
        """Return the innermost repository that contains a path."""
        return next(origin for origin in reversed(self.origins) if path.startswith(origin.prefix))

    def index_entries(self, path: str) -> str:
        """Return a path's index entries as one string, which is empty if the path is untracked."""
        origin = self.find_origin(path)
        return origin.index.entries(path[len(origin.prefix) :])

    def indexed_blob(self, path: str) -> str | None:
        """Return a path's blob id in the index, or None if the path is untracked or in conflict."""
        origin = self.find_origin(path)
        blob = origin.index.blob(path[len(origin.prefix) :])
        if blob is None:
            return None
        _mode, blob_id = blob
        return blob_id


def take(
    root: str, protected: tuple[str, ...] = (), on_folder: Callable[[str], None] | None = None, own_folder: str = "/"
) -> Baseline:
    """Take a baseline of the repository that contains `root`.

    `on_folder` is called with each folder's absolute path before the folder is listed. `own_folder` holds Rollproof's
    own state, and is skipped. Raises GitError if there is no repository, or if git cannot read it.
    """
    repository = Repository.discover(root)
    relative_root = os.path.relpath(os.path.realpath(root), repository.top)
    workspace = "" if relative_root == "." else f"{relative_root}/"
    protection = Protection(protected, workspace)
    baseline = Baseline(repository.top, os.stat(repository.top).st_ino, workspace, protection)
    skipped_folder = f"{os.path.relpath(own_folder, repository.top)}/"
    walked_at = _BaselineBuilder(baseline, on_folder, skipped_folder).build(repository)
    if workspace not in baseline.listings or workspace in baseline.ignored_folders:
        raise GitError(f"{root} is ignored by the repository in {repository.top}.")
    _wait_for_next_clock_tick(repository.top, walked_at)
    return baseline


class _BaselineBuilder:
    """The walk that fills in an empty baseline."""

    def __init__(self, baseline: Baseline, on_folder: Callable[[str], None] | None, skipped_folder: str) -> None:
        self._baseline = baseline
        self._skipped_folder = skipped_folder
        self._tree = FileTree(baseline.top)
        self._on_folder = on_folder
        self._readers: list[OriginReader] = []
        self._copied_bytes = 0

    def build(self, repository: Repository) -> float:
        """Fill in the baseline, and return the monotonic time at which the last stamp was read."""
        with self._tree.keep_parent_open():
            self._walk(repository)
            walked_at = time.monotonic()
            for reader in self._readers:
                self._hash_unindexed_files(reader)
        return walked_at

    def _walk(self, repository: Repository) -> None:
        # Tracked folders go first, because only the other folders have to wait for git status.
        queue = deque([("", True, self._add_repository("", repository))])
        while queue:
            folder, is_tracked, reader = queue.popleft()
            if folder == self._skipped_folder:
                self._baseline.ignored_folders.add(folder)
            elif not is_tracked and folder in reader.ignored:
                self._list_ignored_folder(folder)
            elif listing := self._list_folder(folder):
                if folder and listing.has(".git"):
                    reader = self._add_nested_repository(folder) or reader
                if listing.has(".gitignore"):
                    self._copy_gitignore(folder)
                origin = reader.origin
                for name in listing.folders:
                    subfolder = f"{folder}{name}/"
                    if not reader.is_status_ready() and origin.index.has_folder(subfolder[len(origin.prefix) :]):
                        queue.appendleft((subfolder, True, reader))
                    elif name != ".git":
                        queue.append((subfolder, False, reader))

    def _hash_unindexed_files(self, reader: OriginReader) -> None:
        """Hash the files whose content the index does not give: dirty files, a .git file and protected files."""
        protection = self._baseline.protection
        for path in reader.list_dirty_files():
            if not path.startswith(self._skipped_folder):
                self._baseline.dirty.add(path)
                self._hash_file(path, keep_copy=not protection.covers(path))
        self._hash_file(f"{reader.origin.prefix}.git", keep_copy=False)
        for path in reader.ignored:
            if not path.endswith("/") and protection.covers(path):
                self._hash_file(path, keep_copy=False)

    def _add_repository(self, prefix: str, repository: Repository) -> OriginReader:
        reader = OriginReader(prefix, repository)
        self._readers.append(reader)
        self._baseline.origins.append(reader.origin)
        return reader

    def _add_nested_repository(self, folder: str) -> OriginReader | None:
        path = os.path.join(self._baseline.top, folder[:-1])
        try:
            repository = Repository.discover(path)
            return self._add_repository(folder, repository) if repository.top == path else None
        except GitError as error:
            debug(f"The repository in {path} could not be read: {error}")
            self._baseline.unreadable.add(f"{folder}.git")
            return None

    def _list_folder(self, folder: str, max_entries: int | None = None) -> Listing | None:
        if self._on_folder:
            self._on_folder(os.path.join(self._baseline.top, folder))
        try:
            listing = self._tree.list_folder(folder, max_entries)
        except OSError as error:
            debug(f"The folder {folder} could not be listed: {error}")
            if max_entries is None:
                self._baseline.unreadable.add(folder)
            return None
        if listing is not None:
            self._baseline.listings[folder] = listing
        return listing

    def _list_ignored_folder(self, ignored_folder: str) -> None:
        """List an ignored folder one level deep, and deeper only where a protected pattern leads."""
        protection = self._baseline.protection
        pending = [ignored_folder]
        while pending:
            folder = pending.pop()
            self._baseline.ignored_folders.add(folder)
            max_entries = None if protection.reaches_into(folder) else MAX_IGNORED_FOLDER_ENTRIES
            listing = self._list_folder(folder, max_entries)
            if listing is None or not protection.patterns:
                continue
            for name in listing.entries():
                if name in listing.folders:
                    if name != ".git" and protection.reaches_into(f"{folder}{name}/"):
                        pending.append(f"{folder}{name}/")
                elif protection.covers(folder + name):
                    self._hash_file(folder + name, keep_copy=False)

    def _copy_gitignore(self, folder: str) -> None:
        path = f"{folder}.gitignore"
        try:
            if not os.path.islink(os.path.join(self._baseline.top, path)):  # Git does not follow a linked .gitignore.
                self._baseline.rules[folder] = self._tree.read(path, _MAX_GITIGNORE_BYTES) or b""
        except OSError as error:
            debug(f"{path} could not be read: {error}")
            self._baseline.unreadable.add(path)

    def _hash_file(self, path: str, *, keep_copy: bool) -> None:
        baseline = self._baseline
        algorithm = baseline.find_origin(path).repository.algorithm
        content = None
        try:
            if keep_copy:
                content = self._tree.read(path, min(_MAX_COPY_BYTES, _MAX_TOTAL_COPY_BYTES - self._copied_bytes))
            if content is None:
                baseline.hashed[path] = self._tree.hash_file(path, algorithm)
                return
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            debug(f"{path} could not be read: {error}")
            baseline.unreadable.add(path)
            return
        baseline.hashed[path] = hash_blob(algorithm, content)
        baseline.copies[path] = content
        self._copied_bytes += len(content)


def _wait_for_next_clock_tick(top: str, since: float) -> None:
    """Sleep until the file system's clock has advanced.

    A write in the same tick as the previous write would leave the file's stamp unchanged. The kernel's tick is 10 ms
    at most, and some file systems keep whole seconds only.
    """
    keeps_whole_seconds = os.stat(top).st_ctime_ns % 1_000_000_000 == 0
    tick_seconds = 2 if keeps_whole_seconds else 0.01
    time.sleep(max(0, since + tick_seconds - time.monotonic()))
