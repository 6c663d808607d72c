"""Reading a tree without ever following a link or opening a FIFO or a device.

Paths are relative to the top of the tree. A folder's path ends in "/", and the top is "".
"""

import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress, islice, starmap
from operator import attrgetter
from typing import BinaryIO, NamedTuple

Stamp = tuple[int, int, int, int]
"""Mode, size, change time and inode. No write leaves all four as they were, and none can be set back."""

_stamp = attrgetter("st_mode", "st_size", "st_ctime_ns", "st_ino")
_PACKED = struct.Struct("<IqqQ")
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ABSENT = (FileNotFoundError, NotADirectoryError)
_IS_FOLDER = bytes(stat.S_ISDIR(high << 8) for high in range(256))
"""By the second byte of a packed stamp, which holds the type."""


class Listing(NamedTuple):
    """A folder's entries, packed: small to keep, and quick to compare."""

    names: str = ""
    stamps: bytes = b""
    folders: tuple[str, ...] = ()

    def entries(self) -> dict[str, Stamp]:
        return dict(zip(self.names.split("/"), _PACKED.iter_unpack(self.stamps), strict=False))

    def has(self, name: str) -> bool:
        return f"/{name}/" in f"/{self.names}/"


def is_folder(stamp: Stamp | None) -> bool:
    return stamp is not None and stat.S_ISDIR(stamp[0])


def parent(path: str) -> str:
    """The folder that holds a file or a folder."""
    return path[: path.rfind("/", 0, -1) + 1]


def folders_above(path: str) -> Iterator[str]:
    while path := parent(path):
        yield path


def blob_id(algorithm: str, content: bytes) -> str:
    return hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest()


def stamp_of(path: str) -> Stamp | None:
    """For git's own files, which are named by absolute paths."""
    try:
        stamp: Stamp = _stamp(os.stat(path))
    except OSError:
        return None
    return stamp


class Tree:
    def __init__(self, top: str) -> None:
        self.top = top
        self._near: tuple[str, int] | None = None

    def listing(self, folder: str, limit: int | None = None) -> Listing | None:
        """Empty if no such folder is there. None if it has more entries than the limit."""
        try:
            descriptor = self._open(folder)
        except _ABSENT:
            return Listing()
        try:
            if limit is None:
                names = os.listdir(descriptor)
            else:
                with os.scandir(descriptor) as entries:
                    names = [entry.name for entry in islice(entries, limit + 1)]
                if len(names) > limit:
                    return None
            lstat = os.lstat
            try:
                stamps = [_stamp(lstat(name, dir_fd=descriptor)) for name in names]
            except FileNotFoundError:
                found = {name: stamp for name in names if (stamp := _lstat(name, descriptor))}
                names, stamps = list(found), list(found.values())
        finally:
            os.close(descriptor)
        packed = b"".join(starmap(_PACKED.pack, stamps))
        folders = compress(names, packed[1 :: _PACKED.size].translate(_IS_FOLDER))
        return Listing("/".join(names), packed, tuple(folders))

    def stamp(self, path: str) -> Stamp | None:
        try:
            with self._beside(path) as (folder, name):
                return _lstat(name, folder)
        except _ABSENT:
            return None

    def read(self, path: str, limit: int) -> bytes | None:
        """A file's bytes or a link's text. None if it is larger than the limit."""
        with self._content(path) as (size, chunks):
            return b"".join(chunks) if size <= limit else None

    def blob_id(self, path: str, algorithm: str) -> str:
        """The id that git gives these exact bytes, with no filter or line-end conversion."""
        with self._content(path) as (size, chunks):
            digest = hashlib.new(algorithm, b"blob %d\0" % size)
            for chunk in chunks:
                digest.update(chunk)
        return digest.hexdigest()

    def chunks(self, path: str) -> Iterator[bytes]:
        with self._content(path) as (_, chunks):
            yield from chunks

    @contextmanager
    def _content(self, path: str) -> Iterator[tuple[int, Iterator[bytes]]]:
        with self._beside(path) as (folder, name):
            mode = os.lstat(name, dir_fd=folder).st_mode
            if not stat.S_ISREG(mode):
                text = os.readlink(os.fsencode(name), dir_fd=folder) if stat.S_ISLNK(mode) else b""
                yield len(text), iter([text])
                return
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with open(descriptor, "rb", buffering=0) as file:
            opened = os.fstat(descriptor)
            size = opened.st_size if stat.S_ISREG(opened.st_mode) else 0
            yield size, _chunks(file, size)

    @contextmanager
    def _beside(self, path: str) -> Iterator[tuple[int, str]]:
        folder = parent(path)
        descriptor = self._open(folder)
        try:
            yield descriptor, path[len(folder) :]
        finally:
            os.close(descriptor)

    @contextmanager
    def walking(self) -> Iterator[None]:
        """Meanwhile the folder above the last one stays open, as the next is most often beside it."""
        self._near = ("", os.open(self.top, _FOLDER))
        try:
            yield
        finally:
            os.close(self._near[1])
            self._near = None

    def _open(self, folder: str) -> int:
        if not (self._near and folder):
            return self._open_from_top(folder)
        above = parent(folder)
        if above != self._near[0]:
            self._near, (_, earlier) = (above, self._open_from_top(above)), self._near
            os.close(earlier)
        return os.open(folder[len(above) : -1], _FOLDER, dir_fd=self._near[1])

    def _open_from_top(self, folder: str) -> int:
        """One name at a time, since O_NOFOLLOW guards only the last."""
        descriptor = os.open(self.top, _FOLDER)
        for name in folder.split("/")[:-1]:
            above = descriptor
            try:
                descriptor = os.open(name, _FOLDER, dir_fd=above)
            finally:
                os.close(above)
        return descriptor


def _lstat(name: str, folder: int) -> Stamp | None:
    try:
        stamp: Stamp = _stamp(os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return None
    return stamp


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    """No more than `size` bytes, even of a file that keeps growing."""
    while size > 0 and (chunk := file.read(min(size, 1 << 20))):
        size -= len(chunk)
        yield chunk
