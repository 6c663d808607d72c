"""Finding the files whose stamps differ from a baseline's."""

import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from rollproof_evidence.diagnostics import debug
from rollproof_runtime.workspace.baseline import MAX_IGNORED_FOLDER_ENTRIES, Baseline
from rollproof_runtime.workspace.files import FileTree, Listing, Stamp, is_folder, parent_folder
from rollproof_runtime.workspace.ignore_rules import IgnoreRules

_GIT_FOLDER_STAMP: Stamp = (stat.S_IFDIR, 0, 0, 0)
"""A .git folder is not entered. It counts as one file with this fixed stamp, so it can only appear or disappear."""


@dataclass
class WalkResult:
    stamps: dict[str, Stamp | None] = field(default_factory=dict)
    """The current stamp of each path that may have changed, or None where there is no file."""
    entered: set[str] = field(default_factory=set)
    """The folders that the walk visited."""
    unlisted: set[str] = field(default_factory=set)
    """Ignored folders that changed, and whose entries are not listed."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Paths that could not be read, with the reason."""


class Walker:
    """A walk of a work tree that compares each folder with its listing in the baseline."""

    def __init__(self, baseline: Baseline, rules: IgnoreRules, on_folder: Callable[[str], None] | None) -> None:
        self._baseline = baseline
        self._tree = FileTree(baseline.top)
        self._rules = rules
        self._on_folder = on_folder

        @lru_cache(maxsize=64)
        def unpack_baseline_entries(folder: str) -> dict[str, Stamp]:
            return baseline.listings.get(folder, Listing()).entries()

        self._unpack_baseline_entries = unpack_baseline_entries

    def is_top_in_place(self) -> bool:
        """Return whether the top folder is still the same folder, and has not been moved, deleted or replaced."""
        try:
            return os.lstat(self._baseline.top).st_ino == self._baseline.top_inode
        except OSError as error:
            debug(f"The top of the work tree could not be read: {error}")
            return False

    def get_baseline_file_stamp(self, path: str) -> Stamp | None:
        return _to_file_stamp(path, self._get_baseline_stamp(path))

    def walk_all(self) -> WalkResult:
        try:
            with self._tree.keep_parent_open():
                return self._descend(WalkResult(), [""] if self.is_top_in_place() else [])
        except OSError as error:
            return WalkResult(unreadable={"": f"The folder could not be listed: {error.strerror}."})

    def walk_paths(self, paths: Iterable[str]) -> WalkResult:
        """Visit these paths and everything under them."""
        baseline = self._baseline
        result = WalkResult()
        folders = []
        for path in paths:
            folder = parent_folder(path)
            if folder in baseline.ignored_folders and folder not in baseline.listings:
                result.unlisted.add(folder)
                continue
            try:
                folders += self._record_entry(result, path, self._get_baseline_stamp(path), self._tree.stamp(path))
            except OSError as error:
                result.unreadable[path] = f"The file could not be read: {error.strerror}."
        return self._descend(result, folders)

    def _get_baseline_stamp(self, path: str) -> Stamp | None:
        folder = parent_folder(path)
        return self._unpack_baseline_entries(folder).get(path[len(folder) :])

    def _record_entry(self, result: WalkResult, path: str, before: Stamp | None, now: Stamp | None) -> list[str]:
        """Record one entry, and return the folders to enter next: the entry itself, or none."""
        result.stamps[path] = _to_file_stamp(path, now)
        folder = f"{path}/"
        if _is_git_folder(path) or not (is_folder(before) or is_folder(now)):
            return []
        if folder in self._baseline.listings or not is_folder(before):
            return [folder]
        if before != now and folder not in self._baseline.unreadable:
            result.unlisted.add(folder)
        return []

    def _descend(self, result: WalkResult, level: list[str]) -> WalkResult:
        """Walk down level by level, so that git is asked about new folders once for each level."""
        while level:
            self._rules.check_paths(level)
            level = [subfolder for folder in level for subfolder in self._enter_folder(result, folder)]
        return result

    def _enter_folder(self, result: WalkResult, folder: str) -> list[str]:
        """Record a folder's differing entries, and return its subfolders to enter next."""
        if folder in result.entered:
            return []
        result.entered.add(folder)
        baseline = self._baseline
        listing_before = baseline.listings.get(folder)
        max_entries = None
        if listing_before is None and self._is_ignored_and_unprotected(folder):
            if self._rules.is_ignored(parent_folder(folder)):
                result.unlisted.add(folder)
                return []
            max_entries = MAX_IGNORED_FOLDER_ENTRIES
        if self._on_folder:  # A known folder is reported too, since it may have been removed and created again.
            self._on_folder(os.path.join(baseline.top, folder))
        try:
            listing = self._tree.list_folder(folder, max_entries)
        except OSError as error:
            debug(f"The folder {folder} could not be listed: {error}")
            if not self._is_ignored_and_unprotected(folder):
                result.unreadable[folder] = f"The folder could not be listed: {error.strerror}."
            return []
        if listing is None:
            result.unlisted.add(folder)
            return []
        if listing == listing_before:
            subfolders = [f"{folder}{name}/" for name in listing.folders]
            return [subfolder for subfolder in subfolders if subfolder in baseline.listings]
        old = self._unpack_baseline_entries(folder)
        new = listing.entries()
        subfolders = []
        for name in old | new:
            if old.get(name) != new.get(name) or is_folder(new[name]):
                subfolders += self._record_entry(result, folder + name, old.get(name), new.get(name))
        return subfolders

    def _is_ignored_and_unprotected(self, folder: str) -> bool:
        return bool(self._rules.is_ignored(folder)) and not self._baseline.protection.reaches_into(folder)


def _is_git_folder(path: str) -> bool:
    return path == ".git" or path.endswith("/.git")


def _to_file_stamp(path: str, stamp: Stamp | None) -> Stamp | None:
    """Return the stamp of an entry that counts as a file, or None for an ordinary folder."""
    if not is_folder(stamp):
        return stamp
    return _GIT_FOLDER_STAMP if _is_git_folder(path) else None
