"""The parts of a body of evidence, and reading its records."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from securesystemslib.signer import SSlibKey

from rollproof_evidence import chain, envelope, keys
from rollproof_evidence.chain import Damage, DamagedEvidenceError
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
    key: SSlibKey
    head: Head
    entries: list[ChainEntry]

    @property
    def records(self) -> list[Record]:
        return [entry.record for entry in self.entries]

    def blob_digests(self) -> set[str]:
        return {blob.sha256 for entry in self.entries for blob in entry.record.blobs}


def is_started(reader: EvidenceReader | Path) -> bool:
    return HEAD in _as_reader(reader).names("") or bool(_as_reader(reader).names(RECORDS))


def read_chain(reader: EvidenceReader | Path) -> Chain:
    """Read the records and check them against the key that came with them. Blobs are not read."""
    reader = _as_reader(reader)
    signed_head, pem = read(reader, HEAD), read(reader, KEY)
    try:
        key = keys.parse_public_key(pem, KEY)
    except RollproofError as error:
        raise DamagedEvidenceError(Damage.CHANGED, KEY, "it is not a public key") from error
    head = chain.verify_head(signed_head, key)
    in_order = sorted(reader.names(RECORDS), key=lambda name: (len(name.partition("-")[0]), name))
    return Chain(
        key, head, chain.check_entries(head, zip(in_order, _verify_entries(reader, key, in_order), strict=True))
    )


def read_pending(reader: EvidenceReader | Path, key: SSlibKey) -> Record | None:
    """The record of an append that was cut short. Its blobs may be in place already."""
    try:
        return envelope.verify_record(read(_as_reader(reader), PENDING), key)
    except (DamagedEvidenceError, envelope.InvalidEnvelopeError):
        return None


def read(reader: EvidenceReader, name: str) -> bytes:
    with reader.opened(name) as (file, size):
        if size > MAX_RECORD_BYTES:
            raise DamagedEvidenceError(Damage.CHANGED, name, "it is larger than any record")
        return file.read(size)


def names(folder: Path) -> list[str]:
    return FolderReader(folder).names("")


def _as_reader(reader: EvidenceReader | Path) -> EvidenceReader:
    return FolderReader(reader) if isinstance(reader, Path) else reader


def _verify_entries(reader: EvidenceReader, key: SSlibKey, names: list[str]) -> Iterator[ChainEntry]:
    """In order, up to the first that is damaged. Signature checks run side by side, since they release the GIL."""
    batches = [names[start : start + _BATCH_SIZE] for start in range(0, len(names), _BATCH_SIZE)]
    pool = ThreadPoolExecutor(2)
    try:
        for entries, damage in (pool.map if batches[1:] else map)(partial(_verify_batch, reader, key), batches):
            yield from entries
            if damage:
                raise damage
    finally:
        pool.shutdown(cancel_futures=True)


def _verify_batch(
    reader: EvidenceReader, key: SSlibKey, names: list[str]
) -> tuple[list[ChainEntry], RollproofError | None]:
    entries = []
    try:
        for name in names:
            entries.append(chain.verify_entry(name, read(reader, f"{RECORDS}/{name}"), key))
    except RollproofError as error:
        return entries, error
    return entries, None
