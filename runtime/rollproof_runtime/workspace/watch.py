"""File events, which say where to look. They come from inotify; without it, the sentry scans."""

import os
import sys
from dataclasses import dataclass, field

if sys.platform == "linux":
    from inotify_simple import INotify, flags

    _MASK = (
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
class Events:
    """Paths are absolute."""

    finished: set[str] = field(default_factory=set)
    writing: set[str] = field(default_factory=set)
    """Written to, and not closed since."""
    removed: set[str] = field(default_factory=set)
    in_git: bool = False
    lost: bool = False


class Watch:
    def __init__(self, *, enabled: bool = True) -> None:
        self._folders: dict[int, str] = {}
        self._git_folders: set[int] = set()
        self._inotify = None
        if enabled and sys.platform == "linux":
            try:
                self._inotify = INotify()
            except OSError:
                self._inotify = None

    @property
    def descriptor(self) -> int | None:
        """None when there are no events to be had, or some folder would go unwatched."""
        return self._inotify.fileno() if self._inotify else None

    def add(self, folder: str) -> None:
        if (watch := self._add(folder)) is not None:
            self._folders[watch] = folder

    def add_git(self, folder: str) -> None:
        if (watch := self._add(os.path.realpath(folder))) is not None:
            self._git_folders.add(watch)

    def read(self) -> Events:
        events = Events()
        for watch, mask, _, name in self._inotify.read(timeout=0) if self._inotify else ():
            events.lost |= bool(mask & (flags.Q_OVERFLOW | flags.UNMOUNT))
            events.in_git |= watch in self._git_folders and not name.endswith(".lock")
            if name and watch in self._folders:
                path = self._folders[watch] + name
                if mask & flags.MODIFY:
                    events.writing.add(path)
                    events.finished.discard(path)
                else:
                    events.finished.add(path)
                    events.writing.discard(path)
                if mask & (flags.DELETE | flags.MOVED_FROM):
                    events.removed.add(path)
        return events

    def _add(self, folder: str) -> int | None:
        if self._inotify is None:
            return None
        try:
            # With a slash at its end, a link would be followed.
            return int(self._inotify.add_watch(folder.rstrip("/") or "/", _MASK))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        except OSError:
            self._inotify.close()
            self._inotify = None
            return None
