"""Comparing a workspace with its baseline: either all of it, or only the paths that file events point to.

A changed stamp only says which file to examine. The file's type, mode, size and then content decide.
"""

import stat
from collections.abc import Callable, Collection

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_runtime.git import GitError
from rollproof_runtime.workspace import caches, conversions
from rollproof_runtime.workspace.baseline import Baseline
from rollproof_runtime.workspace.files import FileTree, Stamp, folders_above, get_mode, get_size
from rollproof_runtime.workspace.git_changes import GitChanges
from rollproof_runtime.workspace.ignore_rules import IgnoreRules
from rollproof_runtime.workspace.observation import ChangeKind, Observation
from rollproof_runtime.workspace.walk import Walker, WalkResult


class WorkspaceScanner:
    """A workspace's differences from its baseline, as found so far. `scratch` is a folder for temporary files."""

    def __init__(self, baseline: Baseline, scratch: str, on_folder: Callable[[str], None] | None = None) -> None:
        self.baseline = baseline
        self.tree = FileTree(baseline.top)
        self.git_changes = {origin.prefix: GitChanges(origin) for origin in baseline.origins}
        """The changes inside each repository's .git folder, by the repository's prefix."""
        self.mutations = 0
        """A counter that grows whenever a scan finds a new change, or a further write to a changed file."""
        self._rules = IgnoreRules(baseline, scratch)
        self._walker = Walker(baseline, self._rules, on_folder)
        self._stamps: dict[str, Stamp | None] = {}
        """The current stamp of each file whose stamp differs from the baseline's. A deleted file has None."""
        self._changed: dict[str, ChangeKind] = {}
        self._ignored: set[str] = set()
        self._unknown: dict[str, str] = {}
        self._cache_markers: set[str] = set()
        self._hash_cache: dict[str, tuple[Stamp, str]] = {}

    @property
    def head(self) -> str | None:
        """The HEAD of the outermost repository, when git was last read."""
        return self.git_changes[""].head

    def scan(self) -> Observation:
        """Scan the whole work tree and every repository, and return the differences."""
        self._apply_walk(self._walker.walk_all(), [*self._stamps, *self._unknown, *self._ignored])
        self.read_git()
        return self.observation()

    def scan_paths(self, paths: Collection[str]) -> None:
        """Scan only these paths, and everything that is or was under them."""
        walk = self._walker.walk_paths(paths)
        folders = {f"{path}/" for path in paths if not walk.stamps.get(path) or f"{path}/" in walk.entered}
        outdated = [*paths, *folders]
        if folders:
            known_paths = (*self._stamps, *self._unknown)
            outdated += [path for path in known_paths if not folders.isdisjoint(folders_above(path))]
        self._apply_walk(walk, outdated)

    def read_git(self) -> None:
        """Read every repository's index, HEAD, hooks and config again."""
        for git_changes in self.git_changes.values():
            git_changes.refresh()

    def observation(self) -> Observation:
        """Return the differences found so far, without scanning."""
        if not self._walker.is_top_in_place():
            return Observation(unknown={self.baseline.workspace: "The workspace was moved or deleted."})
        cache_files = self._find_new_cache_files()
        changed = {path: change for path, change in self._changed.items() if path not in cache_files}
        unknown = dict.fromkeys(self.baseline.unreadable, "The path could not be read when the baseline was taken.")
        unknown |= self._unknown
        for prefix, git_changes in self.git_changes.items():
            git_paths = [*git_changes.staged, *git_changes.committed]
            if prefix and git_changes.head != git_changes.origin.head:
                git_paths.append(prefix.removesuffix("/"))
            for path in git_paths:
                if changed.get(path) is not ChangeKind.PROTECTED:
                    changed[path] = ChangeKind.FILE
            changed |= dict.fromkeys(git_changes.control, ChangeKind.CONTROL)
            unknown |= git_changes.unknown
        return Observation(changed, frozenset((self._ignored | cache_files) - changed.keys()), unknown)

    def stamp_before(self, path: str) -> Stamp | None:
        """Return a file's stamp in the baseline, or None if no file was there."""
        return self._walker.get_baseline_file_stamp(path)

    def stamp_now(self, path: str) -> Stamp | None:
        """Return a changed file's current stamp, or an unchanged file's stamp in the baseline."""
        return self._stamps[path] if path in self._changed else self.stamp_before(path)

    def differs_on_disk(self, path: str) -> bool:
        """Return whether the file on disk differs, and not only git's record of the file."""
        return path in self._changed

    def identity_before(self, path: str) -> str:
        """Return a path's identity in the baseline, in the same form as `identity_now`."""
        return f"{self._describe_baseline_file(path)}|{self.baseline.index_entries(path)}|"

    def identity_now(self, path: str) -> str:
        """Return a path's type, mode, content, index entries and committed state as one comparable string."""
        git_changes = self.git_changes[self.baseline.find_origin(path).prefix]
        if path in git_changes.control:
            return git_changes.control[path]
        file = self._describe_changed_file(path) if path in self._changed else self._describe_baseline_file(path)
        index_entries = git_changes.staged.get(path, self.baseline.index_entries(path))
        nested = self.git_changes.get(f"{path}/")
        if nested is not None and nested.head != nested.origin.head:
            committed = nested.head
        else:
            committed = git_changes.committed.get(path, "")
        return f"{file}|{index_entries}|{committed}"

    def _describe_baseline_file(self, path: str) -> str:
        stamp = self.stamp_before(path)
        return f"{get_mode(stamp):o}:{self._get_baseline_blob_id(path)}" if stamp else ""

    def _describe_changed_file(self, path: str) -> str:
        stamp = self._stamps[path]
        if stamp is None:
            return ""
        try:
            return f"{get_mode(stamp):o}:{self._hash_file(path, stamp)}"
        except OSError:
            return f"unreadable:{stamp}"

    def _get_baseline_blob_id(self, path: str) -> str | None:
        if path in self.baseline.unreadable:
            return None
        return self.baseline.hashed.get(path) or self.baseline.indexed_blob(path)

    def _find_new_cache_files(self) -> set[str]:
        """Return the new files inside new folders that are marked as caches."""
        cache_folders = caches.find_new_cache_folders(self._cache_markers, self.baseline.listings)
        if not cache_folders:
            return set()
        return {
            path
            for path, change in self._changed.items()
            if change is ChangeKind.NEW and not cache_folders.isdisjoint(folders_above(path))
        }

    def _apply_walk(self, walk: WalkResult, outdated: list[str]) -> None:
        """Forget what was known about the `outdated` paths, and record what a walk has found."""
        previous_stamps = {path: self._stamps.pop(path) for path in outdated if path in self._stamps}
        for path in outdated:
            self._changed.pop(path, None)
            self._unknown.pop(path, None)
            self._ignored.discard(path)
            self._cache_markers.discard(path)
        stamps = {path: stamp for path, stamp in walk.stamps.items() if stamp != self.stamp_before(path)}
        self._stamps |= stamps
        self._ignored |= walk.unlisted
        self._unknown |= walk.unreadable
        self._classify_files(stamps)
        for path, stamp in stamps.items():
            if path in self._changed and (path not in previous_stamps or previous_stamps[path] != stamp):
                self.mutations += 1
                break

    def _classify_files(self, stamps: dict[str, Stamp | None]) -> None:
        """Decide whether each file with a new stamp is changed, unchanged, ignored or unknown."""
        untracked = {path for path in stamps if not self.baseline.index_entries(path)}
        self._rules.check_paths(untracked)
        maybe_converted: dict[str, ChangeKind] = {}
        for path, stamp in stamps.items():
            change = self._classify_untracked_file(path) if path in untracked else ChangeKind.FILE
            if change is None:
                continue
            try:
                differs = self._differs_from_baseline(path, stamp)
                if differs is None:
                    maybe_converted[path] = change
                elif differs:
                    self._changed[path] = change
                if change is ChangeKind.NEW and caches.is_marker(self.tree, path):
                    self._cache_markers.add(path)
            except OSError as error:
                self._unknown[path] = f"The file could not be read: {error.strerror}."
        self._classify_converted_files(maybe_converted)

    def _classify_untracked_file(self, path: str) -> ChangeKind | None:
        """Return the kind of change that a difference would be, or record the path as ignored or unknown."""
        if path == ".git":
            self._unknown[path] = "The repository's .git was created, removed or changed."
            return None
        is_cache = caches.is_in_well_known_cache(path)
        is_ignored = is_cache or self._rules.is_ignored(path)
        if is_ignored is None:
            self._unknown[path] = "git could not tell whether the path is ignored."
            return None
        if not is_ignored:
            return ChangeKind.FILE if self.stamp_before(path) else ChangeKind.NEW
        if not is_cache and self.baseline.protection.covers(path):
            return ChangeKind.PROTECTED
        self._ignored.add(path)
        return None

    def _differs_from_baseline(self, path: str, stamp: Stamp | None) -> bool | None:
        """Return whether a file differs, or None if a conversion may explain why its bytes are not the index's."""
        stamp_before = self.stamp_before(path)
        if stamp_before is None or stamp is None:
            return True
        mode = get_mode(stamp)
        if mode != get_mode(stamp_before) or get_size(stamp) != get_size(stamp_before):
            return True
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return False
        if self._hash_file(path, stamp) == self._get_baseline_blob_id(path):
            return False
        return True if path in self.baseline.hashed else None

    def _classify_converted_files(self, changes: dict[str, ChangeKind]) -> None:
        """Decide about files whose bytes are not the index's, allowing for the conversions that git makes."""
        blob_ids = {path: self._get_baseline_blob_id(path) for path in changes}
        blob_sizes = self._read_blob_sizes(blob_ids)
        for path, blob_id in blob_ids.items():
            differs = None
            stamp = self._stamps[path]
            if blob_id and stamp and blob_id in blob_sizes:
                algorithm = self.baseline.find_origin(path).repository.algorithm
                with suppress_and_log(OSError):
                    differs = conversions.differs_from_blob(
                        self.tree, path, get_size(stamp), algorithm, blob_id, blob_sizes[blob_id]
                    )
            if differs is None:
                self._unknown[path] = "The file was written to, and its earlier content is not known."
            elif differs:
                self._changed[path] = changes[path]

    def _read_blob_sizes(self, blob_ids: dict[str, str | None]) -> dict[str, int]:
        """Return the size of each path's blob, by blob id, asking each repository once."""
        sizes: dict[str, int] = {}
        for origin in self.baseline.origins:
            batch = {
                blob_id for path, blob_id in blob_ids.items() if blob_id and self.baseline.find_origin(path) is origin
            }
            if batch:
                with suppress_and_log(GitError):
                    sizes |= conversions.read_blob_sizes(origin.repository, batch)
        return sizes

    def _hash_file(self, path: str, stamp: Stamp) -> str:
        """Return a file's blob id, reusing the last result while the stamp is unchanged."""
        if path in self._hash_cache:
            cached_stamp, blob_id = self._hash_cache[path]
            if cached_stamp == stamp:
                return blob_id
        blob_id = self.tree.hash_file(path, self.baseline.find_origin(path).repository.algorithm)
        self._hash_cache[path] = (stamp, blob_id)
        return blob_id
