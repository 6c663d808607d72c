"""Observe which of a checkout's files and folders a command opens.

inotify reports every open, on any local file system and whatever its access-time settings. Where there is no inotify,
the reads stay unknown.
"""

import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rollproof_evidence.diagnostics import debug
from rollproof_runtime.polling import wait_readable

if sys.platform == "linux":
    from inotify_simple import INotify, flags

_CANARY_PREFIX = ".rollproof-canary-"


@dataclass
class FileReads:
    """Paths are relative to the checkout. A folder's path ends in "/", and the top is ""."""

    files: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    is_complete: bool = False
    """Whether every read is known to have been seen."""


@contextmanager
def observe(top: Path, folders: Iterable[str]) -> Iterator[FileReads]:
    """Yield the reads in these folders. They are filled in when the block ends."""
    reads = FileReads()
    observer = _start_observer(top, folders, reads)
    if observer is None:
        yield reads
        return
    stop_fd, stop_write_fd = os.pipe()
    thread = threading.Thread(target=observer.read_until, args=(stop_fd,), daemon=True)
    thread.start()
    try:
        yield reads
    finally:
        os.close(stop_write_fd)
        thread.join()
        os.close(stop_fd)
        observer.close()


def _start_observer(top: Path, folders: Iterable[str], reads: FileReads) -> "_Observer | None":
    if sys.platform != "linux":
        return None
    observer = None
    try:
        observer = _Observer(reads)
        if observer.watch(top, folders):
            return observer
        debug(f"Reads in {top} cannot be observed: the read of a canary file did not show.")
    except OSError as error:
        debug(f"Reads in {top} cannot be observed: {error}")
    if observer:
        observer.close()
    return None


class _Observer:
    def __init__(self, reads: FileReads) -> None:
        self._reads = reads
        self._inotify = INotify()
        self._folders_by_watch_id: dict[int, str] = {}
        self._has_lost_events = False

    def watch(self, top: Path, folders: Iterable[str]) -> bool:
        """Watch the folders, and return whether the read of a canary file shows."""
        mask = flags.OPEN | flags.DONT_FOLLOW | flags.ONLYDIR
        for folder in folders:
            self._folders_by_watch_id[self._inotify.add_watch(top / folder, mask)] = folder
        with tempfile.NamedTemporaryFile(dir=top, prefix=_CANARY_PREFIX) as canary:
            self._inotify.read(timeout=0)
            Path(canary.name).read_bytes()
            return any(event.name.startswith(_CANARY_PREFIX) for event in self._inotify.read(timeout=0))

    def read_until(self, stop_fd: int) -> None:
        while stop_fd not in wait_readable([stop_fd, self._inotify.fileno()], None):
            self._read_events()
        self._read_events()
        self._reads.is_complete = not self._has_lost_events

    def close(self) -> None:
        self._inotify.close()

    def _read_events(self) -> None:
        for watch_id, mask, _, name in self._inotify.read(timeout=0):
            if not mask & flags.OPEN:  # The queue overflowed, or a watched folder was removed.
                self._has_lost_events = True
            elif not name:
                self._reads.folders.add(self._folders_by_watch_id[watch_id])
            elif not mask & flags.ISDIR:
                self._reads.files.add(self._folders_by_watch_id[watch_id] + name)
