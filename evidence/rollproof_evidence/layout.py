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
from rollproof_evidence.readers import Folder, Place
from rollproof_evidence.record import Entry, Head, Record

HEAD = "head.json"
KEY = "key.pub"
RECORDS = "records"
BLOBS = "blobs"
SCRATCH = "scratch"
PENDING = "scratch/pending.json"
MAX_RECORD_BYTES = 64 << 20
_BATCH = 100


@dataclass(frozen=True)
class Chain:
    key: SSlibKey
    head: Head
    entries: list[Entry]

    @property
    def records(self) -> list[Record]:
        return [entry.record for entry in self.entries]

    def blob_digests(self) -> set[str]:
        return {blob.sha256 for entry in self.entries for blob in entry.record.blobs}


def is_started(place: Place | Path) -> bool:
    return HEAD in _as_place(place).names("") or bool(_as_place(place).names(RECORDS))


def read_chain(place: Place | Path) -> Chain:
    """Read the records and check them against the key that came with them. Blobs are not read."""
    place = _as_place(place)
    sealed_head, pem = read(place, HEAD), read(place, KEY)
    try:
        key = keys.parse_public(pem, KEY)
    except RollproofError as error:
        raise DamagedEvidenceError(Damage.CHANGED, KEY, "it is not a public key") from error
    head = chain.open_head(sealed_head, key)
    in_order = sorted(place.names(RECORDS), key=lambda name: (len(name.partition("-")[0]), name))
    return Chain(key, head, chain.follow(head, zip(in_order, _opened(place, key, in_order), strict=True)))


def read_pending(place: Place | Path, key: SSlibKey) -> Record | None:
    """The record of an append that was cut short. Its blobs may be in place already."""
    try:
        return envelope.open_record(read(_as_place(place), PENDING), key)
    except (DamagedEvidenceError, envelope.BrokenSealError):
        return None


def read(place: Place, name: str) -> bytes:
    with place.opened(name) as (file, size):
        if size > MAX_RECORD_BYTES:
            raise DamagedEvidenceError(Damage.CHANGED, name, "it is larger than any record")
        return file.read(size)


def names(folder: Path) -> list[str]:
    return Folder(folder).names("")


def _as_place(place: Place | Path) -> Place:
    return Folder(place) if isinstance(place, Path) else place


def _opened(place: Place, key: SSlibKey, names: list[str]) -> Iterator[Entry]:
    """In order, up to the first that is damaged. Signature checks run side by side, since they release the GIL."""
    batches = [names[start : start + _BATCH] for start in range(0, len(names), _BATCH)]
    pool = ThreadPoolExecutor(2)
    try:
        for entries, damage in (pool.map if batches[1:] else map)(partial(_open_batch, place, key), batches):
            yield from entries
            if damage:
                raise damage
    finally:
        pool.shutdown(cancel_futures=True)


def _open_batch(place: Place, key: SSlibKey, names: list[str]) -> tuple[list[Entry], RollproofError | None]:
    entries = []
    try:
        for name in names:
            entries.append(chain.open_entry(name, read(place, f"{RECORDS}/{name}"), key))
    except RollproofError as error:
        return entries, error
    return entries, None
