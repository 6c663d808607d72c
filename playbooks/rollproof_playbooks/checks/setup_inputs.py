"""Decide whether a change of commit can affect a setup command, from what the command read. No I/O.

1. If the command's reads could not be observed, or it read .git, any other commit affects it.
2. A file that it read affects it. So does a path that its command line names.
3. A new path affects it in a folder that it listed, and in any folder on the way to what it read, where it could
   take that file's place.
4. A test for a file's existence or mode, or the read of a link, does not show as a read. So a deletion, a new mode,
   and a change to a link or a submodule affect it anywhere. So do attributes, which change how files are checked out.
"""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass

from rollproof_evidence.model import Model
from rollproof_runtime.workspace.files import folders_above, parent_folder

_NO_MODE = "000000"
_REGULAR_MODES = ("100644", "100755")


class ObservedReads(Model):
    files: tuple[str, ...]
    folders: tuple[str, ...]
    """The folders that the command listed. Each ends in "/", and the top is ""."""


@dataclass(frozen=True)
class PathChange:
    """A path that differs between two commits. A new folder is a change too, and so is everything in it."""

    path: str
    old_mode: str
    new_mode: str


def find_cause(reads: ObservedReads | None, command: str, changes: Iterable[PathChange], cwd: str = "") -> str | None:
    """Return why the command must run again on another commit, or None if it need not."""
    if reads is None:
        return "its reads could not be observed"
    if ".git" in reads.files:
        return "it read .git"
    files = set(reads.files)
    folders = {*reads.folders, *(folder for path in (*files, *reads.folders) for folder in folders_above(path))}
    if files or folders:
        folders.add("")
    named = {posixpath.normpath(posixpath.join(cwd, word)) for word in re.findall(r"[\w./@+-]+", command)}
    for change in changes:
        path = change.path
        if change.old_mode == _NO_MODE:
            is_cause = parent_folder(path) in folders or path in named
        elif change.old_mode == change.new_mode == "040000":
            is_cause = False
        else:
            is_plain_edit = change.old_mode == change.new_mode and change.new_mode in _REGULAR_MODES
            is_cause = not is_plain_edit or path in files or path in named
        if is_cause or posixpath.basename(path) == ".gitattributes":
            return f"{path} has changed"
    return None


def overlaps(outputs: Iterable[str], changes: Iterable[PathChange]) -> bool:
    """Return whether the new commit tracks a path that the setup created, or a path inside one."""
    created = {path.rstrip("/") for path in outputs}
    return any(path.rstrip("/") in created for change in changes for path in (change.path, *folders_above(change.path)))
