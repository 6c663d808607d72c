"""The files in an evidence folder or archive, and the functions that read its chain of records."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from securesystemslib.signer import SSlibKey

from rollproof_evidence import chain, envelope, keys
from rollproof_evidence.chain import Damage, DamagedEvidenceError
from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.readers import EvidenceReader, FolderReader
from rollproof_evidence.record import ChainEntry, Head, Record

HEAD = "head.json"
KEY = "key.pub"
RECORDS = "records"
BLOBS = "blobs"
SCRATCH = "scratch"
PENDING = "scratch/pending.json"
MAX_RECORD_BYTES = 64 << 20
_BATCH_SIZE = 100


@dataclass(frozen=True)
class Chain:
    """A chain whose signatures and order have been checked against `key`."""

    key: SSlibKey
    head: Head
    entries: list[ChainEntry]

    @property
    def records(self) -> list[Record]:
        return [entry.record for entry in self.entries]

    def blob_digests(self) -> set[str]:
        return {blob.sha256 for entry in self.entries for blob in entry.record.blobs}


def is_started(reader: EvidenceReader | Path) -> bool:
    """Return whether there is a head or at least one record."""
    reader = _as_reader(reader)
    return HEAD in reader.list_names("") or bool(reader.list_names(RECORDS))


def read_chain(reader: EvidenceReader | Path) -> Chain:
    """Read the records and check them against the key that came with them. Blobs are not read."""
    reader = _as_reader(reader)
    signed_head = read_file(reader, HEAD)
    pem = read_file(reader, KEY)
    try:
        key = keys.parse_public_key(pem, KEY)
    except RollproofError as error:
        raise DamagedEvidenceError(Damage.CHANGED, KEY, "it is not a public key") from error
    head = chain.verify_head(signed_head, key)
    # A longer sequence number sorts later, so the order also holds past six digits.
    file_names = sorted(reader.list_names(RECORDS), key=lambda name: (len(name.partition("-")[0]), name))
    entries = _verify_entries(reader, key, file_names)
    return Chain(key, head, chain.check_entries(head, zip(file_names, entries, strict=True)))


def read_pending(reader: EvidenceReader | Path, key: SSlibKey) -> Record | None:
    """Return the record of an interrupted append, or None. That record's blobs may already be stored."""
    try:
        return envelope.verify_record(read_file(_as_reader(reader), PENDING), key)
    except (DamagedEvidenceError, envelope.InvalidEnvelopeError) as error:
        debug(f"There is no usable pending record: {error}")
        return None


def read_file(reader: EvidenceReader, name: str) -> bytes:
    """Return a file's content. A file that is larger than a record may be counts as damaged."""
    with reader.open_file(name) as (file, size):
        if size > MAX_RECORD_BYTES:
            raise DamagedEvidenceError(Damage.CHANGED, name, "it is over the size limit for a record")
        return file.read(size)


def list_folder(folder: Path) -> list[str]:
    """List the names in a folder. A folder that does not exist has none."""
    return FolderReader(folder).list_names("")


def _as_reader(reader: EvidenceReader | Path) -> EvidenceReader:
    return FolderReader(reader) if isinstance(reader, Path) else reader


def _verify_entries(reader: EvidenceReader, key: SSlibKey, file_names: list[str]) -> Iterator[ChainEntry]:
    """Yield the entries in order, and raise at the first damaged file.

    Batches run in parallel, because a signature check releases the GIL. A single batch needs no thread.
    """
    batches = [file_names[start : start + _BATCH_SIZE] for start in range(0, len(file_names), _BATCH_SIZE)]
    verify_batch = partial(_verify_batch, reader, key)
    pool = ThreadPoolExecutor(2)
    try:
        results = pool.map(verify_batch, batches) if len(batches) > 1 else map(verify_batch, batches)
        for entries, damage in results:
            yield from entries
            if damage:
                raise damage
    finally:
        pool.shutdown(cancel_futures=True)


def _verify_batch(
    reader: EvidenceReader, key: SSlibKey, file_names: list[str]
) -> tuple[list[ChainEntry], RollproofError | None]:
    """Return the entries before the first damaged file, and that file's error if there is one."""
    entries = []
    try:
        for name in file_names:
            entries.append(chain.verify_entry(name, read_file(reader, f"{RECORDS}/{name}"), key))
    except RollproofError as error:
        return entries, error
    return entries, None
