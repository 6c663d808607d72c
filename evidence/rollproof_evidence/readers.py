"""Readers for an evidence folder and for an exported archive. An archive is read in place, and never unpacked."""

import errno
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from io import BufferedReader, FileIO
from pathlib import Path
from typing import IO, Protocol

from rollproof_evidence import durable
from rollproof_evidence.chain import Damage, DamagedEvidenceError
from rollproof_evidence.errors import RollproofError

MAX_MEMBERS = 200_000
MAX_ARCHIVE_BYTES = 64 << 30
MAX_TOTAL_RECORD_BYTES = 128 << 20
_MAX_READ_BYTES = 80 << 20
_MEMBER_NAME = re.compile(
    r"head\.json|key\.pub|keys/([0-9a-f]{64}\.pub)?|records/([0-9]+-[a-z0-9]+\.json)?|blobs/([0-9a-f]{64})?"
)


class EvidenceReader(Protocol):
    """Read access to the files of one chain."""

    def list_names(self, folder: str) -> list[str]:
        """List the names in a subfolder, or at the top level if `folder` is empty."""

    def open_file(self, name: str) -> AbstractContextManager[tuple[IO[bytes], int]]:
        """Open a file, and yield it with its size. Raise DamagedEvidenceError if it is missing or unusable."""


@dataclass(frozen=True)
class FolderReader:
    path: Path

    def list_names(self, folder: str) -> list[str]:
        return os.listdir(self.path / folder) if (self.path / folder).is_dir() else []

    @contextmanager
    def open_file(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        """Open a regular file. Anything else is refused, because a link could point outside the evidence."""
        try:
            descriptor = os.open(f"{self.path}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise _missing_file_error(name) from error
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENXIO):
                raise _irregular_file_error(name) from error
            raise
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise _irregular_file_error(name)
            yield FileIO(descriptor, closefd=False), status.st_size
        finally:
            os.close(descriptor)


class ArchiveReader:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        members = archive.infolist()
        _check_archive_size(path, members)
        for member in members:
            _check_member(path, member)
        self._members = {member.filename: member for member in members}
        if len(self._members) < len(members):
            raise _bad_archive_error(path, "it has two files with the same name")
        self._archive = archive

    def list_names(self, folder: str) -> list[str]:
        split_paths = (path.rpartition("/") for path in self._members)
        return [name for parent, _, name in split_paths if parent == folder and name]

    @contextmanager
    def open_file(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        if name not in self._members:
            raise _missing_file_error(name)
        try:
            with self._archive.open(self._members[name]) as file:
                yield file, self._members[name].file_size
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
            raise DamagedEvidenceError(Damage.CHANGED, name, "it cannot be unpacked") from error


class _BoundedReader(BufferedReader):
    """A file that refuses huge reads. zipfile reads an archive's directory in one call, whatever size it claims."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_READ_BYTES:
            raise zipfile.BadZipFile(f"it is over the limit of {MAX_MEMBERS:,} files")
        return super().read(size)


@contextmanager
def open_reader(path: Path) -> Iterator[EvidenceReader]:
    """Open an evidence folder or archive. A folder is locked against writers until the block ends."""
    if path.is_dir():
        with durable.locked(path, shared=True):
            yield FolderReader(path)
        return
    if not path.is_file():
        raise RollproofError("NO_EVIDENCE", f"{path} holds no evidence: there is no such folder or archive.")
    with _BoundedReader(FileIO(path)) as file:
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
            reason = str(error).removeprefix("File ").replace("is not a zip", "it is not a complete zip")
            raise _bad_archive_error(path, reason) from error
        yield ArchiveReader(path, archive)


def _check_archive_size(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_ARCHIVE_BYTES:
        raise _bad_archive_error(
            path, f"it is over the limit of {MAX_MEMBERS:,} files or {MAX_ARCHIVE_BYTES >> 30} GiB"
        )
    record_bytes = sum(member.file_size for member in members if not member.filename.startswith("blobs/"))
    if record_bytes > MAX_TOTAL_RECORD_BYTES:
        raise _bad_archive_error(path, f"its records are over the limit of {MAX_TOTAL_RECORD_BYTES >> 20} MiB")


def _check_member(path: Path, member: zipfile.ZipInfo) -> None:
    if not _MEMBER_NAME.fullmatch(member.orig_filename):
        raise _bad_archive_error(path, f"{member.orig_filename[:200]!r} is not the name of an evidence file")
    is_truncated = member.header_offset < 0
    is_special_file = stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR)
    is_encrypted = member.flag_bits & 1
    has_other_compression = member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if is_truncated or is_special_file or is_encrypted or has_other_compression:
        reason = f"{member.filename} is truncated, is a link, is encrypted, or uses an unsupported compression method"
        raise _bad_archive_error(path, reason)


def _bad_archive_error(path: Path, reason: str) -> RollproofError:
    return RollproofError("BAD_ARCHIVE", f"{path} is not an archive that `evidence.export` wrote: {reason}.")


def _missing_file_error(name: str) -> DamagedEvidenceError:
    return DamagedEvidenceError(Damage.MISSING, name, "there is no such file")


def _irregular_file_error(name: str) -> DamagedEvidenceError:
    return DamagedEvidenceError(Damage.FOREIGN, name, "it is not a regular file")
