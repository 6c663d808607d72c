"""File writes that a kill or a full disk cannot leave half done, and locks that end when their holder exits."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def write(path: Path, content: bytes, scratch: Path | None = None) -> None:
    """Replace `path` atomically. `scratch` is a folder on the same file system for the temporary file."""
    with _temporary_file(scratch or path.parent, content) as staged:
        move(staged, path)


@contextmanager
def open_replacement(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block ends, so `path` is never left half written.

    Use this for a file that the user asked for. Unlike `write`, it gives the file the user's default mode.
    """
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def read_or_create(path: Path, generate: Callable[[], bytes]) -> bytes:
    """Read a secret file, and create it first if it is missing. If two processes race, both get the same content."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _temporary_file(path.parent, generate()) as staged, suppress(FileExistsError):
            os.link(staged, path)
    return path.read_bytes()


def move(source: Path, target: Path) -> None:
    """Rename a file, and flush the rename to disk."""
    source.replace(target)
    with _open_folder(target.parent) as folder:
        os.fsync(folder)


@contextmanager
def locked(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold a lock on a folder. Without `wait`, raise BlockingIOError if the lock is already held."""
    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not wait:
        operation |= fcntl.LOCK_NB
    with _open_folder(folder) as descriptor:
        fcntl.flock(descriptor, operation)
        yield


@contextmanager
def _open_folder(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _temporary_file(folder: Path, content: bytes) -> Iterator[Path]:
    """Write `content` to a private file in `folder`, flush it to disk, and remove the file when the block ends."""
    path = folder / f".{os.urandom(8).hex()}.tmp"
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield path
    finally:
        path.unlink(missing_ok=True)
