"""Finding the files whose stamps differ from a baseline's."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from rollproof_runtime.workspace.baseline import IGNORED_FOLDER_LIMIT, Baseline
from rollproof_runtime.workspace.files import Listing, Stamp, Tree, is_folder, parent
from rollproof_runtime.workspace.ignore_rules import IgnoreRules

_NESTED_REPOSITORY: Stamp = (0o40000, 0, 0, 0)
"""A .git folder is not entered. It stands as one file, whose only changes are to come and to go."""


@dataclass
class WalkResult:
    stamps: dict[str, Stamp | None] = field(default_factory=dict)
    entered: set[str] = field(default_factory=set)
    unopened: set[str] = field(default_factory=set)
    """Ignored folders that changed and are not listed."""
    unreadable: dict[str, str] = field(default_factory=dict)


class Walker:
    def __init__(self, baseline: Baseline, rules: IgnoreRules, on_folder: Callable[[str], None] | None) -> None:
        self._baseline = baseline
        self._tree = Tree(baseline.top)
        self._rules = rules
        self._on_folder = on_folder

        @lru_cache(maxsize=64)
        def entries(folder: str) -> dict[str, Stamp]:
            return baseline.listings.get(folder, Listing()).entries()

        self._entries = entries

    def top_is_there(self) -> bool:
        try:
            return os.lstat(self._baseline.top).st_ino == self._baseline.top_inode
        except OSError:
            return False

    def file_before(self, path: str) -> Stamp | None:
        return _as_file(path, self._before(path))

    def everything(self) -> WalkResult:
        try:
            with self._tree.walking():
                return self._descend(WalkResult(), [""] if self.top_is_there() else [])
        except OSError as error:
            return WalkResult(unreadable={"": f"It could not be listed: {error.strerror}."})

    def at(self, paths: Iterable[str]) -> WalkResult:
        found, folders, baseline = WalkResult(), [], self._baseline
        for path in paths:
            if parent(path) in baseline.ignored_folders and parent(path) not in baseline.listings:
                found.unopened.add(parent(path))
                continue
            try:
                folders += self._note(found, path, self._before(path), self._tree.stamp(path))
            except OSError as error:
                found.unreadable[path] = f"It could not be read: {error.strerror}."
        return self._descend(found, folders)

    def _before(self, path: str) -> Stamp | None:
        folder = parent(path)
        return self._entries(folder).get(path[len(folder) :])

    def _note(self, found: WalkResult, path: str, before: Stamp | None, now: Stamp | None) -> list[str]:
        """Note one entry, and return it if it is a folder to enter."""
        found.stamps[path] = _as_file(path, now)
        folder = f"{path}/"
        if _is_git_folder(path) or not (is_folder(before) or is_folder(now)):
            return []
        if folder in self._baseline.listings or not is_folder(before):
            return [folder]
        if before != now and folder not in self._baseline.unreadable:
            found.unopened.add(folder)
        return []

    def _descend(self, found: WalkResult, level: list[str]) -> WalkResult:
        """Level by level, so that git is asked about new folders once for each."""
        while level:
            self._rules.learn(level)
            level = [below for folder in level for below in self._enter(found, folder)]
        return found

    def _enter(self, found: WalkResult, folder: str) -> list[str]:
        baseline, limit = self._baseline, None
        if folder in found.entered:
            return []
        found.entered.add(folder)
        before = baseline.listings.get(folder)
        if before is None and self._rules.ignores(folder) and not baseline.protection.reaches_into(folder):
            if self._rules.ignores(parent(folder)):
                found.unopened.add(folder)
                return []
            limit = IGNORED_FOLDER_LIMIT
        if self._on_folder:  # A known folder too: it may have been removed and made again.
            self._on_folder(os.path.join(baseline.top, folder))
        try:
            now = self._tree.listing(folder, limit)
        except OSError as error:
            if not self._rules.ignores(folder) or baseline.protection.reaches_into(folder):
                found.unreadable[folder] = f"It could not be listed: {error.strerror}."
            return []
        if now is None:
            found.unopened.add(folder)
            return []
        if now == before:
            return [below for name in now.folders if (below := f"{folder}{name}/") in baseline.listings]
        old, new = self._entries(folder), now.entries()
        names = [name for name in old | new if old.get(name) != new.get(name) or is_folder(new[name])]
        return [below for name in names for below in self._note(found, folder + name, old.get(name), new.get(name))]


def _is_git_folder(path: str) -> bool:
    return path == ".git" or path.endswith("/.git")


def _as_file(path: str, stamp: Stamp | None) -> Stamp | None:
    if not is_folder(stamp):
        return stamp
    return _NESTED_REPOSITORY if _is_git_folder(path) else None
