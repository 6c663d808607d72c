"""Comparing a workspace with its baseline: all of it, or just the paths that events point to.

A stamp that differs says where to look. Type, mode, size and then content decide.
"""

import stat
from collections.abc import Callable, Collection
from contextlib import suppress

from rollproof_runtime.git import GitError
from rollproof_runtime.workspace import caches, conversions
from rollproof_runtime.workspace.baseline import Baseline
from rollproof_runtime.workspace.files import Stamp, Tree, folders_above
from rollproof_runtime.workspace.git_changes import GitChanges
from rollproof_runtime.workspace.ignore_rules import IgnoreRules
from rollproof_runtime.workspace.observation import ChangeKind, Observation
from rollproof_runtime.workspace.walk import WalkResult
from rollproof_runtime.workspace.walk import Walker


class WorkspaceScanner:
    """Holds the differences found so far. `scratch` is a folder for it to work in."""

    def __init__(self, baseline: Baseline, scratch: str, on_folder: Callable[[str], None] | None = None) -> None:
        self.baseline = baseline
        self.tree = Tree(baseline.top)
        self.sides = {origin.prefix: GitChanges(origin) for origin in baseline.origins}
        self.mutations = 0
        """Grows whenever a changed file is found to have changed again."""
        self._rules = IgnoreRules(baseline, scratch)
        self._walker = Walker(baseline, self._rules, on_folder)
        self._stamps: dict[str, Stamp | None] = {}
        self._changed: dict[str, ChangeKind] = {}
        self._ignored: set[str] = set()
        self._unknown: dict[str, str] = {}
        self._cache_markers: set[str] = set()
        self._hashes: dict[str, tuple[Stamp, str]] = {}

    @property
    def head(self) -> str | None:
        return self.sides[""].head

    def scan(self) -> Observation:
        """Look at everything."""
        self._take_in(self._walker.everything(), [*self._stamps, *self._unknown, *self._ignored])
        self.read_git()
        return self.observation()

    def look(self, paths: Collection[str]) -> None:
        """Look at these paths, and at all that is or was under them."""
        found = self._walker.at(paths)
        folders = {f"{path}/" for path in paths if not found.stamps.get(path) or f"{path}/" in found.entered}
        known = (*self._stamps, *self._unknown) if folders else ()
        self._take_in(found, [*paths, *folders, *(p for p in known if not folders.isdisjoint(folders_above(p)))])

    def read_git(self) -> None:
        for side in self.sides.values():
            side.read()

    def observation(self) -> Observation:
        if not self._walker.top_is_there():
            return Observation(unknown={self.baseline.workspace: "The workspace was moved or deleted."})
        made = caches.folders(self._cache_markers, self.baseline.listings)
        cached = {
            path
            for path, change in (self._changed.items() if made else ())
            if change is ChangeKind.NEW and not made.isdisjoint(folders_above(path))
        }
        changed = {path: change for path, change in self._changed.items() if path not in cached}
        unknown = dict.fromkeys(self.baseline.unreadable, "It could not be read before the start.") | self._unknown
        for prefix, side in self.sides.items():
            moved = [prefix[:-1]] if prefix and side.head != side.origin.head else []
            for path in (*side.staged, *side.committed, *moved):
                changed[path] = ChangeKind.PROTECTED if changed.get(path) is ChangeKind.PROTECTED else ChangeKind.FILE
            changed |= dict.fromkeys(side.control, ChangeKind.CONTROL)
            unknown |= side.unknown
        return Observation(changed, frozenset((self._ignored | cached) - changed.keys()), unknown)

    def stamp_before(self, path: str) -> Stamp | None:
        return self._walker.file_before(path)

    def stamp_now(self, path: str) -> Stamp | None:
        return self._stamps[path] if path in self._changed else self.stamp_before(path)

    def has_other_content(self, path: str) -> bool:
        """Whether the file itself differs, and not only what git holds for it."""
        return path in self._changed

    def identity_before(self, path: str) -> str:
        return f"{self._file_before(path)}|{self.baseline.index_entries(path)}|"

    def identity_now(self, path: str) -> str:
        """Type, mode, content and index entries, as one comparable text."""
        side = self.sides[self.baseline.origin_of(path).prefix]
        if path in side.control:
            return side.control[path]
        file = self._file_before(path)
        if path in self._changed:
            stamp = self._stamps[path]
            try:
                file = f"{stamp[0]:o}:{self._hash(path, stamp)}" if stamp else ""
            except OSError:
                file = f"unreadable:{stamp}"
        inner = self.sides.get(f"{path}/")
        commit = side.committed.get(path, "") if inner is None or inner.head == inner.origin.head else inner.head
        return f"{file}|{side.staged.get(path, self.baseline.index_entries(path))}|{commit}"

    def _file_before(self, path: str) -> str:
        stamp = self.stamp_before(path)
        return f"{stamp[0]:o}:{self._content_before(path)}" if stamp else ""

    def _content_before(self, path: str) -> str | None:
        if path in self.baseline.unreadable:
            return None
        return self.baseline.hashed.get(path) or self.baseline.indexed_blob(path)

    def _take_in(self, found: WalkResult, outdated: list[str]) -> None:
        earlier = {path: self._stamps.pop(path) for path in outdated if path in self._stamps}
        for path in outdated:
            self._changed.pop(path, None)
            self._unknown.pop(path, None)
            self._ignored.discard(path)
            self._cache_markers.discard(path)
        differing = {path: now for path, now in found.stamps.items() if now != self.stamp_before(path)}
        self._stamps |= differing
        self._ignored |= found.unopened
        self._unknown |= found.unreadable
        untracked = {path for path in differing if not self.baseline.index_entries(path)}
        self._rules.learn(untracked)
        doubtful: dict[str, ChangeKind] = {}
        for path, now in differing.items():
            change = self._change_if_untracked(path) if path in untracked else ChangeKind.FILE
            try:
                if change and (differs := self._differs(path, now)) is not False:
                    (self._changed if differs else doubtful)[path] = change
                if change is ChangeKind.NEW and caches.is_marker(self.tree, path):
                    self._cache_markers.add(path)
            except OSError as error:
                self._unknown[path] = f"It could not be read: {error.strerror}."
        self._weigh_conversions(doubtful)
        self.mutations += any(path in self._changed and earlier.get(path, ()) != differing[path] for path in differing)

    def _change_if_untracked(self, path: str) -> ChangeKind | None:
        """What a difference here would be. None where that is settled already: ignored, or unknown."""
        ignored = caches.is_well_known(path) or self._rules.ignores(path)
        if path == ".git" or ignored is None:
            self._unknown[path] = "git could not say whether it is ignored." if path != ".git" else "It changed."
        elif not ignored:
            return ChangeKind.FILE if self.stamp_before(path) else ChangeKind.NEW
        elif self.baseline.protection.covers(path) and not caches.is_well_known(path):
            return ChangeKind.PROTECTED
        else:
            self._ignored.add(path)
        return None

    def _differs(self, path: str, now: Stamp | None) -> bool | None:
        """None when the bytes are not the index's, which a conversion may explain."""
        before = self.stamp_before(path)
        if before is None or now is None or before[:2] != now[:2]:
            return True
        if not (stat.S_ISREG(now[0]) or stat.S_ISLNK(now[0])):
            return False
        if self._hash(path, now) == self._content_before(path):
            return False
        return True if path in self.baseline.hashed else None

    def _weigh_conversions(self, doubtful: dict[str, ChangeKind]) -> None:
        blobs = {path: self._content_before(path) for path in doubtful}
        sizes: dict[str, int] = {}
        for origin in self.baseline.origins:
            if own := {blob for path, blob in blobs.items() if blob and self.baseline.origin_of(path) is origin}:
                with suppress(GitError):
                    sizes |= conversions.stored_sizes(origin.repository, own)
        for path, blob in blobs.items():
            differs, stamp = None, self._stamps[path]
            if blob and stamp and blob in sizes:
                algorithm = self.baseline.origin_of(path).repository.algorithm
                with suppress(OSError):
                    differs = conversions.differs(self.tree, path, stamp[1], algorithm, blob, sizes[blob])
            if differs is None:
                self._unknown[path] = "It was written to, and its earlier content is not known."
            elif differs:
                self._changed[path] = doubtful[path]

    def _hash(self, path: str, stamp: Stamp) -> str:
        known = self._hashes.get(path)
        if known is None or known[0] != stamp:
            known = stamp, self.tree.blob_id(path, self.baseline.origin_of(path).repository.algorithm)
            self._hashes[path] = known
        return known[1]
