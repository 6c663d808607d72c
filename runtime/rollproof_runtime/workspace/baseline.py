"""The state of a workspace before a worker or a command starts.

Every file gets a stamp, from our own walk, so no git setting can hide a later change. Content is
known by its id in the index where git vouches for that, and is hashed here where it does not.
The whole repository is covered, also when the workspace is a folder inside it.
"""

import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from rollproof_runtime.git import GitError
from rollproof_runtime.workspace import index
from rollproof_runtime.workspace.files import Listing, Stamp, Tree, blob_id, stamp_of
from rollproof_runtime.workspace.index import Index
from rollproof_runtime.workspace.protection import Protection
from rollproof_runtime.workspace.repository import GitStatus, Repository, Setting, filter_names, read_status, value_of

IGNORED_FOLDER_LIMIT = 2000
"""An ignored folder is listed one level deep, and only if it has no more entries than this."""
_COPY_LIMIT = 4 << 20
_COPIES_LIMIT = 16 << 20
_RULES_LIMIT = 100 << 20


@dataclass(frozen=True)
class Origin:
    """One repository as it was: the top one, a submodule, or any other inside."""

    prefix: str
    repository: Repository
    head: str | None
    index: Index
    index_stamp: Stamp | None
    settings: tuple[Setting, ...]
    hooks: dict[str, dict[str, str]]
    shared: bool
    stash_stamp: Stamp | None
    excludes: bytes


@dataclass
class Baseline:
    top: str
    top_inode: int
    workspace: str
    """The workspace's folder, from the top."""
    protection: Protection
    origins: list[Origin] = field(default_factory=list)
    listings: dict[str, Listing] = field(default_factory=dict)
    ignored_folders: set[str] = field(default_factory=set)
    rules: dict[str, bytes] = field(default_factory=dict)
    """Each folder's .gitignore."""
    dirty: set[str] = field(default_factory=set)
    """Files that are untracked, or missing, or may not be what the index holds."""
    hashed: dict[str, str] = field(default_factory=dict)
    copies: dict[str, bytes] = field(default_factory=dict)
    """The content of small dirty files, which git does not hold, for the patch."""
    unreadable: set[str] = field(default_factory=set)

    def origin_of(self, path: str) -> Origin:
        """Inner repositories come after those that hold them."""
        return next(origin for origin in reversed(self.origins) if path.startswith(origin.prefix))

    def index_entries(self, path: str) -> str:
        origin = self.origin_of(path)
        return origin.index.entries(path[len(origin.prefix) :])

    def indexed_blob(self, path: str) -> str | None:
        origin = self.origin_of(path)
        blob = origin.index.blob(path[len(origin.prefix) :])
        return blob and blob[1]


def take(
    root: str, protected: tuple[str, ...] = (), on_folder: Callable[[str], None] | None = None, own_folder: str = "/"
) -> Baseline:
    """Raises GitError where there is no repository, or git cannot read it. `own_folder` is passed over."""
    repository = Repository.around(root)
    inside = os.path.relpath(os.path.realpath(root), repository.top)
    workspace = "" if inside == "." else f"{inside}/"
    protection = Protection(protected, workspace)
    baseline = Baseline(repository.top, os.stat(repository.top).st_ino, workspace, protection)
    walked_at = _Census(baseline, on_folder, f"{os.path.relpath(own_folder, repository.top)}/").take(repository)
    if workspace not in baseline.listings or workspace in baseline.ignored_folders:
        raise GitError(f"{root} is ignored by the repository in {repository.top}.")
    _let_the_clock_tick(repository.top, walked_at)
    return baseline


class _Reading:
    """One repository being read. git status works on while the tracked folders are walked."""

    def __init__(self, prefix: str, repository: Repository) -> None:
        index_stamp = stamp_of(os.path.join(repository.git_dir, "index"))
        listing = repository.git.start(*index.LIST)
        try:
            settings, head = repository.settings(), repository.head()
            self._status = repository.start_status(settings)
        finally:
            tracked = Index(listing.wait().output)
        self.origin = Origin(
            prefix=prefix,
            repository=repository,
            head=head,
            index=tracked,
            index_stamp=index_stamp,
            settings=settings,
            hooks={folder: repository.hooks(folder) for folder in _hook_folders(repository, settings, tracked)},
            shared=repository.is_shared(),
            stash_stamp=stamp_of(repository.stash_log),
            excludes=_excludes(repository, settings),
        )
        if listing.process.returncode:
            _ = self.status  # It fails too, and says why.
            raise GitError("git could not list the index.")

    def has_status(self) -> bool:
        return self._status.process.poll() is not None

    @cached_property
    def status(self) -> GitStatus:
        return read_status(self._status)

    @cached_property
    def ignored(self) -> set[str]:
        return {self.origin.prefix + path for path in self.status.ignored}

    def unvouched(self) -> list[str]:
        """Files whose bytes may not be those of their index entry."""
        paths = [*self.status.modified, *self.status.untracked, *self.origin.index.unchecked()]
        # What Git LFS stored can be worked out from a file later, with no need to hash it now.
        if filters := filter_names(self.origin.settings) - {"lfs"}:
            by_filter = [f":(attr:filter={name})" for name in filters]
            paths += self.origin.repository.git.fields("ls-files", "-z", "--", *by_filter)
        return [self.origin.prefix + path for path in paths if not path.endswith("/")]


class _Census:
    def __init__(self, baseline: Baseline, on_folder: Callable[[str], None] | None, own_folder: str) -> None:
        self._baseline = baseline
        self._own_folder = own_folder
        self._tree = Tree(baseline.top)
        self._on_folder = on_folder
        self._readings: list[_Reading] = []
        self._copied = 0

    def take(self, repository: Repository) -> float:
        """Returns when the last stamp was read."""
        with self._tree.walking():
            self._walk(repository)
            walked_at = time.monotonic()
            for reading in self._readings:
                self._hash_what_git_lacks(reading)
        return walked_at

    def _walk(self, repository: Repository) -> None:
        # Tracked folders go first: only the others need to hear from git status.
        queue = deque([("", True, self._begin("", repository))])
        while queue:
            folder, tracked, reading = queue.popleft()
            if folder == self._own_folder:
                self._baseline.ignored_folders.add(folder)
            elif not tracked and folder in reading.ignored:
                self._list_ignored(folder)
            elif listing := self._list(folder):
                if folder and listing.has(".git"):
                    reading = self._begin_inner(folder) or reading
                if listing.has(".gitignore"):
                    self._keep_rules(folder)
                for name in listing.folders:
                    below = f"{folder}{name}/"
                    if not reading.has_status() and reading.origin.index.holds(below[len(reading.origin.prefix) :]):
                        queue.appendleft((below, True, reading))
                    elif name != ".git":
                        queue.append((below, False, reading))

    def _hash_what_git_lacks(self, reading: _Reading) -> None:
        protection = self._baseline.protection
        for path in reading.unvouched():
            if not path.startswith(self._own_folder):
                self._baseline.dirty.add(path)
                self._hash(path, copy=not protection.covers(path))
        self._hash(f"{reading.origin.prefix}.git", copy=False)
        for path in reading.ignored:
            if not path.endswith("/") and protection.covers(path):
                self._hash(path, copy=False)

    def _begin(self, prefix: str, repository: Repository) -> _Reading:
        self._readings.append(_Reading(prefix, repository))
        self._baseline.origins.append(self._readings[-1].origin)
        return self._readings[-1]

    def _begin_inner(self, folder: str) -> _Reading | None:
        path = os.path.join(self._baseline.top, folder[:-1])
        try:
            repository = Repository.around(path)
            return self._begin(folder, repository) if repository.top == path else None
        except GitError:
            self._baseline.unreadable.add(f"{folder}.git")
            return None

    def _list(self, folder: str, limit: int | None = None) -> Listing | None:
        if self._on_folder:
            self._on_folder(os.path.join(self._baseline.top, folder))
        try:
            listing = self._tree.listing(folder, limit)
        except OSError:
            if limit is None:
                self._baseline.unreadable.add(folder)
            return None
        if listing is not None:
            self._baseline.listings[folder] = listing
        return listing

    def _list_ignored(self, top: str) -> None:
        protection, folders = self._baseline.protection, [top]
        while folders:
            folder = folders.pop()
            self._baseline.ignored_folders.add(folder)
            listing = self._list(folder, None if protection.reaches_into(folder) else IGNORED_FOLDER_LIMIT)
            for name in listing.entries() if listing and protection.patterns else ():
                if listing and name in listing.folders:
                    if name != ".git" and protection.reaches_into(f"{folder}{name}/"):
                        folders.append(f"{folder}{name}/")
                elif protection.covers(folder + name):
                    self._hash(folder + name, copy=False)

    def _keep_rules(self, folder: str) -> None:
        path = f"{folder}.gitignore"
        try:
            if not os.path.islink(os.path.join(self._baseline.top, path)):  # Git follows none here.
                self._baseline.rules[folder] = self._tree.read(path, _RULES_LIMIT) or b""
        except OSError:
            self._baseline.unreadable.add(path)

    def _hash(self, path: str, *, copy: bool) -> None:
        baseline = self._baseline
        algorithm = baseline.origin_of(path).repository.algorithm
        try:
            content = self._tree.read(path, min(_COPY_LIMIT, _COPIES_LIMIT - self._copied)) if copy else None
            if content is None:
                baseline.hashed[path] = self._tree.blob_id(path, algorithm)
                return
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError:
            baseline.unreadable.add(path)
            return
        baseline.hashed[path] = blob_id(algorithm, content)
        baseline.copies[path] = content
        self._copied += len(content)


def _hook_folders(repository: Repository, settings: tuple[Setting, ...], tracked: Index) -> list[str]:
    """A hooks folder that is tracked is left to the walk, as the files that they are."""
    folders = [os.path.join(repository.common_dir, "hooks")]
    if chosen := value_of(settings, "core.hookspath"):
        path = os.path.normpath(os.path.join(repository.top, os.path.expanduser(chosen)))
        if path not in folders and not tracked.holds(os.path.relpath(path, repository.top) + "/"):
            folders.append(path)
    return folders


def _excludes(repository: Repository, settings: tuple[Setting, ...]) -> bytes:
    """The user's global rules and then the repository's own, so that the later ones win."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    chosen = value_of(settings, "core.excludesfile")
    user = os.path.expanduser(f"{config_home}/git/ignore" if chosen is None else chosen)
    rules = []
    for path in (os.path.join(repository.top, user), os.path.join(repository.common_dir, "info", "exclude")):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                rules.append(file.read().removeprefix(b"\xef\xbb\xbf"))
    return b"\n".join(rules)


def _let_the_clock_tick(top: str, since: float) -> None:
    """A write in the same tick as the one before it would leave a stamp as it was.

    The kernel's tick is 10 ms at most, and some file systems keep whole seconds only.
    """
    whole_seconds = os.stat(top).st_ctime_ns % 1_000_000_000 == 0
    time.sleep(max(0, since + (2 if whole_seconds else 0.01) - time.monotonic()))
