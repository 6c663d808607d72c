"""File events from inotify, which say which paths to scan. Without inotify, the scope monitor scans everything."""

import os
import sys
from dataclasses import dataclass, field

from rollproof_evidence.diagnostics import debug, suppress_and_log

if sys.platform == "linux":
    from inotify_simple import INotify, flags

    _EVENT_MASK = (
        flags.ATTRIB
        | flags.CLOSE_WRITE
        | flags.CREATE
        | flags.DELETE
        | flags.MODIFY
        | flags.MOVED_FROM
        | flags.MOVED_TO
        | flags.DONT_FOLLOW
        | flags.EXCL_UNLINK
        | flags.ONLYDIR
    ).real


@dataclass
class FileEvents:
    """The file events since the last read. Paths are absolute."""

    finished: set[str] = field(default_factory=set)
    """Paths whose last event was anything but a write, such as a close, a rename or a removal."""
    writing: set[str] = field(default_factory=set)
    """Files that were written to and have not been closed since."""
    removed: set[str] = field(default_factory=set)
    in_git: bool = False
    """Whether anything but a lock file changed in a watched git folder."""
    lost: bool = False
    """Whether events were lost, so that a full scan is needed."""


class FileWatcher:
    """A set of watched folders. It reports no events if inotify is unavailable or disabled."""

    def __init__(self, *, enabled: bool = True) -> None:
        self._folders_by_watch_id: dict[int, str] = {}
        self._git_watch_ids: set[int] = set()
        self._inotify = None
        if enabled and sys.platform == "linux":
            with suppress_and_log(OSError):
                self._inotify = INotify()

    @property
    def descriptor(self) -> int | None:
        """The descriptor to wait on, or None if events are unavailable or would miss a folder."""
        return self._inotify.fileno() if self._inotify else None

    def add(self, folder: str) -> None:
        """Watch a folder of the work tree. Its path is absolute and ends in "/"."""
        watch_id = self._add_watch(folder)
        if watch_id is not None:
            self._folders_by_watch_id[watch_id] = folder

    def add_git(self, folder: str) -> None:
        """Watch one of git's own folders. Its events only set `Events.in_git`."""
        watch_id = self._add_watch(os.path.realpath(folder))
        if watch_id is not None:
            self._git_watch_ids.add(watch_id)

    def read(self) -> FileEvents:
        """Return the events that have arrived, without waiting."""
        events = FileEvents()
        if self._inotify is None:
            return events
        for watch_id, mask, _, name in self._inotify.read(timeout=0):
            if mask & (flags.Q_OVERFLOW | flags.UNMOUNT):
                events.lost = True
            if watch_id in self._git_watch_ids and not name.endswith(".lock"):
                events.in_git = True
            if name and watch_id in self._folders_by_watch_id:
                path = self._folders_by_watch_id[watch_id] + name
                if mask & flags.MODIFY:
                    events.writing.add(path)
                    events.finished.discard(path)
                else:
                    events.finished.add(path)
                    events.writing.discard(path)
                if mask & (flags.DELETE | flags.MOVED_FROM):
                    events.removed.add(path)
        return events

    def _add_watch(self, folder: str) -> int | None:
        if self._inotify is None:
            return None
        try:
            # With a trailing slash, inotify would follow a link.
            return int(self._inotify.add_watch(folder.rstrip("/") or "/", _EVENT_MASK))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None  # The folder is gone or unreadable, which a scan reports.
        except OSError as error:
            debug(f"File events are off, because {folder} could not be watched: {error}")
            self._inotify.close()
            self._inotify = None
            return None
