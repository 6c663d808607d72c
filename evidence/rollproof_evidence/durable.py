"""File writes that a kill or a full disk cannot leave half done, and locks that die with their holder."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def write(path: Path, content: bytes, scratch: Path | None = None) -> None:
    """Replace `path` in one step. `scratch` is a folder on the same file system for the temporary file."""
    with _temporary_file(scratch or path.parent, content) as staged:
        move(staged, path)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """For a file that the user asked for: it gets their usual mode, and is never left half written."""
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def read_or_create(path: Path, make: Callable[[], bytes]) -> bytes:
    """Read a secret that is made on first use. Of two racing makers, both get the winner's."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _temporary_file(path.parent, make()) as staged, suppress(FileExistsError):
            os.link(staged, path)
    return path.read_bytes()


def move(source: Path, target: Path) -> None:
    source.replace(target)
    with _open_folder(target.parent) as folder:
        os.fsync(folder)


@contextmanager
def locked(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold a lock on a folder. Without `wait`, a lock that is taken raises BlockingIOError."""
    with _open_folder(folder) as descriptor:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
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
    path = folder / f".{os.urandom(8).hex()}.tmp"
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield path
    finally:
        path.unlink(missing_ok=True)
