"""An evidence folder on disk, and reading it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from securesystemslib.signer import SSlibKey

from rollproof_evidence import chain, envelope, keys
from rollproof_evidence.chain import Damage, DamagedEvidenceError
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Entry, Head, Record

HEAD = "head.json"
KEY = "key.pub"
RECORDS = "records"
BLOBS = "blobs"
SCRATCH = "scratch"
PENDING = "scratch/pending.json"
MAX_RECORD_BYTES = 64 << 20


@dataclass(frozen=True)
class Chain:
    key: SSlibKey
    head: Head
    entries: list[Entry]

    def blob_digests(self) -> set[str]:
        return {blob.sha256 for entry in self.entries for blob in entry.record.blobs}


def is_started(folder: Path) -> bool:
    return (folder / HEAD).exists() or bool(names(folder / RECORDS))


def read_chain(folder: Path) -> Chain:
    """Read the records and check them against the key that came with them. Blobs are not read."""
    sealed_head = _read(folder, HEAD)
    _read(folder, KEY)
    try:
        key = keys.read_public(folder / KEY)
    except RollproofError as error:
        raise DamagedEvidenceError(Damage.CHANGED, KEY, "it is not a public key") from error
    head = chain.open_head(sealed_head, key)
    in_order = sorted(names(folder / RECORDS), key=lambda name: (len(name.partition("-")[0]), name))
    files = ((name, _read(folder, f"{RECORDS}/{name}")) for name in in_order)
    return Chain(key, head, chain.follow(head, files, key))


def read_pending(folder: Path, key: SSlibKey) -> Record | None:
    """The record of an append that was cut short. Its blobs may be in place already."""
    try:
        return envelope.open_record(_read(folder, PENDING), key)
    except (DamagedEvidenceError, envelope.BrokenSealError):
        return None


def names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


@contextmanager
def opened(folder: Path, name: str) -> Iterator[BufferedReader]:
    """Open a part of the evidence. Only a regular file will do: a link could lead anywhere."""
    try:
        mode = (folder / name).lstat().st_mode
    except (FileNotFoundError, NotADirectoryError) as error:
        raise DamagedEvidenceError(Damage.MISSING, name, "there is no such file") from error
    if not stat.S_ISREG(mode):
        raise DamagedEvidenceError(Damage.FOREIGN, name, "it is not a regular file")
    with (folder / name).open("rb") as file:
        yield file


def _read(folder: Path, name: str) -> bytes:
    with opened(folder, name) as file:
        if os.fstat(file.fileno()).st_size > MAX_RECORD_BYTES:
            raise DamagedEvidenceError(Damage.CHANGED, name, "it is larger than any record")
        return file.read()
