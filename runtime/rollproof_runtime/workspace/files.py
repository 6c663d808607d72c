"""Reading a file tree without ever following a link or opening a FIFO or a device.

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
"""A file's mode, size, change time and inode. Every write changes the stamp, and a writer cannot set it back.

It is a plain tuple because a walk creates one for every file. Read its parts with `get_mode` and `get_size`.
"""

_stamp_from_stat = attrgetter("st_mode", "st_size", "st_ctime_ns", "st_ino")
_PACKED_STAMP = struct.Struct("<IqqQ")
_OPEN_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MISSING_PATH_ERRORS = (FileNotFoundError, NotADirectoryError)
_CHUNK_BYTES = 1 << 20
_IS_FOLDER_TABLE = bytes(stat.S_ISDIR(high_byte << 8) for high_byte in range(256))
"""A `bytes.translate` table for the second byte of a packed stamp, which holds the file type."""


class Listing(NamedTuple):
    """A folder's entries, packed so that they take little memory and compare quickly.

    The order of the fields is a stored format: see `storage`.
    """

    names: str = ""
    """The entries' names, joined by "/"."""
    stamps: bytes = b""
    """The entries' packed stamps, in the same order."""
    folders: tuple[str, ...] = ()
    """The names of the entries that are folders."""

    def entries(self) -> dict[str, Stamp]:
        return dict(zip(self.names.split("/"), _PACKED_STAMP.iter_unpack(self.stamps), strict=False))

    def has(self, name: str) -> bool:
        return f"/{name}/" in f"/{self.names}/"


def get_mode(stamp: Stamp) -> int:
    mode, _, _, _ = stamp
    return mode


def get_size(stamp: Stamp) -> int:
    _, size, _, _ = stamp
    return size


def is_folder(stamp: Stamp | None) -> bool:
    if stamp is None:
        return False
    mode, _, _, _ = stamp  # This runs for every file, so it saves the call to get_mode.
    return stat.S_ISDIR(mode)


def parent_folder(path: str) -> str:
    """Return the folder that contains a file or a folder."""
    return path[: path.rfind("/", 0, -1) + 1]


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that contain a path, innermost first. The top is left out."""
    while path := parent_folder(path):
        yield path


def hash_blob(algorithm: str, content: bytes) -> str:
    """Return the id that git gives to a blob with this content."""
    return hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest()


def read_stamp(path: str) -> Stamp | None:
    """Return the stamp at an absolute path, such as one of git's own files, or None if it cannot be read."""
    try:
        stamp: Stamp = _stamp_from_stat(os.stat(path))
    except OSError:
        return None
    return stamp


class FileTree:
    """The files and folders under `top`."""

    def __init__(self, top: str) -> None:
        self.top = top
        self._parent_folder = ""
        self._parent_descriptor: int | None = None
        """The open descriptor of `_parent_folder`, inside `keep_parent_open`."""

    def list_folder(self, folder: str, max_entries: int | None = None) -> Listing | None:
        """List a folder, or return None if it has more than `max_entries`. A missing folder has an empty listing."""
        try:
            descriptor = self._open_folder(folder)
        except _MISSING_PATH_ERRORS:
            return Listing()
        try:
            if max_entries is None:
                names = os.listdir(descriptor)
            else:
                with os.scandir(descriptor) as entries:
                    names = [entry.name for entry in islice(entries, max_entries + 1)]
                if len(names) > max_entries:
                    return None
            lstat = os.lstat
            try:
                stamps = [_stamp_from_stat(lstat(name, dir_fd=descriptor)) for name in names]
            except FileNotFoundError:  # An entry has just been removed, so take the slower way that skips it.
                remaining = {name: stamp for name in names if (stamp := _read_entry_stamp(name, descriptor))}
                names = list(remaining)
                stamps = list(remaining.values())
        finally:
            os.close(descriptor)
        packed = b"".join(starmap(_PACKED_STAMP.pack, stamps))
        folders = compress(names, packed[1 :: _PACKED_STAMP.size].translate(_IS_FOLDER_TABLE))
        return Listing("/".join(names), packed, tuple(folders))

    def stamp(self, path: str) -> Stamp | None:
        """Return a path's stamp, or None if the path does not exist."""
        try:
            with self._open_parent(path) as (folder_descriptor, name):
                return _read_entry_stamp(name, folder_descriptor)
        except _MISSING_PATH_ERRORS:
            return None

    def read(self, path: str, limit: int) -> bytes | None:
        """Return a file's bytes or a link's target, or None if there are more than `limit` bytes."""
        with self._open_content(path) as (size, chunks):
            return b"".join(chunks) if size <= limit else None

    def hash_file(self, path: str, algorithm: str) -> str:
        """Return the blob id of a file's exact bytes, with no filter or line-ending conversion."""
        with self._open_content(path) as (size, chunks):
            digest = hashlib.new(algorithm, b"blob %d\0" % size)
            for chunk in chunks:
                digest.update(chunk)
        return digest.hexdigest()

    def chunks(self, path: str) -> Iterator[bytes]:
        """Yield a file's bytes or a link's target in chunks."""
        with self._open_content(path) as (_, chunks):
            yield from chunks

    @contextmanager
    def keep_parent_open(self) -> Iterator[None]:
        """Speed up a walk by keeping the last folder's parent open, since the next folder is usually a sibling."""
        self._parent_folder = ""
        self._parent_descriptor = os.open(self.top, _OPEN_FOLDER_FLAGS)
        try:
            yield
        finally:
            os.close(self._parent_descriptor)
            self._parent_descriptor = None

    @contextmanager
    def _open_content(self, path: str) -> Iterator[tuple[int, Iterator[bytes]]]:
        """Yield the size and the chunks of a path's content. Anything but a file or a link has no content."""
        with self._open_parent(path) as (folder_descriptor, name):
            mode = os.lstat(name, dir_fd=folder_descriptor).st_mode
            if not stat.S_ISREG(mode):
                target = os.readlink(os.fsencode(name), dir_fd=folder_descriptor) if stat.S_ISLNK(mode) else b""
                yield len(target), iter([target])
                return
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder_descriptor)
        with open(descriptor, "rb", buffering=0) as file:
            status = os.fstat(descriptor)
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            yield size, _read_chunks(file, size)

    @contextmanager
    def _open_parent(self, path: str) -> Iterator[tuple[int, str]]:
        """Yield a descriptor of the folder that contains a path, and the path's name in that folder."""
        folder = parent_folder(path)
        descriptor = self._open_folder(folder)
        try:
            yield descriptor, path[len(folder) :]
        finally:
            os.close(descriptor)

    def _open_folder(self, folder: str) -> int:
        if self._parent_descriptor is None or not folder:
            return self._open_from_top(folder)
        containing_folder = parent_folder(folder)
        if containing_folder != self._parent_folder:
            previous_descriptor = self._parent_descriptor
            self._parent_descriptor = self._open_from_top(containing_folder)
            self._parent_folder = containing_folder
            os.close(previous_descriptor)
        return os.open(folder[len(containing_folder) : -1], _OPEN_FOLDER_FLAGS, dir_fd=self._parent_descriptor)

    def _open_from_top(self, folder: str) -> int:
        """Open a folder one name at a time, since O_NOFOLLOW guards only the last name of a path."""
        descriptor = os.open(self.top, _OPEN_FOLDER_FLAGS)
        for name in folder.split("/")[:-1]:
            parent_descriptor = descriptor
            try:
                descriptor = os.open(name, _OPEN_FOLDER_FLAGS, dir_fd=parent_descriptor)
            finally:
                os.close(parent_descriptor)
        return descriptor


def _read_entry_stamp(name: str, folder_descriptor: int) -> Stamp | None:
    try:
        stamp: Stamp = _stamp_from_stat(os.lstat(name, dir_fd=folder_descriptor))
    except FileNotFoundError:
        return None
    return stamp


def _read_chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    """Yield at most `size` bytes, even if the file keeps growing."""
    while size > 0:
        chunk = file.read(min(size, _CHUNK_BYTES))
        if not chunk:
            return
        size -= len(chunk)
        yield chunk
