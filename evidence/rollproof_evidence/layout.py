"""The files in an evidence folder or archive, and the functions that read its chain of records."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from securesystemslib.signer import SSlibKey

from rollproof_evidence import chain, durable, envelope, keys
from rollproof_evidence.chain import Damage, DamagedEvidenceError
from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.readers import EvidenceReader, FolderReader
from rollproof_evidence.record import ChainEntry, Head, Record

HEAD = "head.json"
KEY = "key.pub"
LATER_KEYS = "keys"
RECORDS = "records"
BLOBS = "blobs"
SCRATCH = "scratch"
PENDING = "scratch/pending.json"
MAX_RECORD_BYTES = 64 << 20
_BATCH_SIZE = 100


@dataclass(frozen=True)
class Chain:
    """A chain whose signatures and order have been checked against the keys that came with it."""

    signers: dict[str, SSlibKey]
    """Each key that has signed, by its id, starting with the first."""
    head: Head
    entries: list[ChainEntry]

    @property
    def key(self) -> SSlibKey:
        """The key that signed last."""
        return self.signers[self.entries[-1].signer] if self.entries else next(iter(self.signers.values()))

    @property
    def records(self) -> list[Record]:
        return [entry.record for entry in self.entries]

    def file_names(self) -> list[str]:
        """Return the path of every file that belongs to the chain."""
        _first_signer, *later_signers = self.signers
        records = [f"{RECORDS}/{record.file_name}" for record in self.records]
        blobs = dict.fromkeys(f"{BLOBS}/{blob.sha256}" for record in self.records for blob in record.blobs)
        return [HEAD, KEY, *map(later_key_name, later_signers), *records, *blobs]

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
    known_keys = _read_keys(reader)
    first_key = known_keys[0]
    head_key = _select_key(known_keys, signed_head)
    head = chain.verify_head(signed_head, head_key)
    # A longer sequence number sorts later, so the order also holds past six digits.
    file_names = sorted(reader.list_names(RECORDS), key=lambda name: (len(name.partition("-")[0]), name))
    entries = chain.check_entries(head, zip(file_names, _verify_entries(reader, known_keys, file_names), strict=True))
    chain.check_signers(first_key.keyid, head_key.keyid, head, entries)
    signer_ids = {first_key.keyid, *(entry.signer for entry in entries)}
    return Chain({key.keyid: key for key in known_keys if key.keyid in signer_ids}, head, entries)


def read_trusted_records(folder: Path) -> list[Record]:
    """Return the records in a folder, if it has any. Raise unless every signer is trusted."""
    if not is_started(folder):
        return []
    with durable.locked(folder, shared=True):
        found = read_chain(folder)
    refuse_untrusted(found, folder)
    return found.records


def refuse_untrusted(found: Chain, folder: Path) -> None:
    for index, key in enumerate(found.signers.values()):
        if not keys.is_trusted(key):
            path = folder / (later_key_name(key.keyid) if index else KEY)
            raise UnobservableError(
                "UNTRUSTED_KEY",
                f"{folder} is signed by a key that you have not trusted, {key.keyid[:16]}. If that key was yours, run "
                f"`rollproof evidence.trust --key {path}`.",
            )


def later_key_name(key_id: str) -> str:
    return f"{LATER_KEYS}/{key_id}.pub"


def read_pending(reader: EvidenceReader | Path) -> Record | None:
    """Return the record of an interrupted append, or None. That record's blobs may already be stored."""
    reader = _as_reader(reader)
    try:
        signed = read_file(reader, PENDING)
        return envelope.verify_record(signed, _select_key(_read_keys(reader), signed))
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


def _read_keys(reader: EvidenceReader) -> list[SSlibKey]:
    """Return the first signer's key, and then those of the signers who took the chain over."""
    found = []
    for name in (KEY, *(f"{LATER_KEYS}/{name}" for name in reader.list_names(LATER_KEYS))):
        pem = read_file(reader, name)
        try:
            found.append(keys.parse_public_key(pem, name))
        except RollproofError as error:
            raise DamagedEvidenceError(Damage.CHANGED, name, "it is not a public key") from error
    return found


def _select_key(known_keys: Sequence[SSlibKey], signed: bytes) -> SSlibKey:
    """Return the key that an envelope names. If it names none of them, any key will report that."""
    if len(known_keys) > 1:
        with suppress_and_log(envelope.InvalidEnvelopeError):
            key_id = envelope.read_key_id(signed)
            return next((key for key in known_keys if key.keyid == key_id), known_keys[0])
    return known_keys[0]


def _verify_entries(
    reader: EvidenceReader, known_keys: Sequence[SSlibKey], file_names: list[str]
) -> Iterator[ChainEntry]:
    """Yield the entries in order, and raise at the first damaged file.

    Batches run in parallel, because a signature check releases the GIL. A single batch needs no thread.
    """
    batches = [file_names[start : start + _BATCH_SIZE] for start in range(0, len(file_names), _BATCH_SIZE)]
    verify_batch = partial(_verify_batch, reader, known_keys)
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
    reader: EvidenceReader, known_keys: Sequence[SSlibKey], file_names: list[str]
) -> tuple[list[ChainEntry], RollproofError | None]:
    """Return the entries before the first damaged file, and that file's error if there is one."""
    entries = []
    try:
        for name in file_names:
            signed = read_file(reader, f"{RECORDS}/{name}")
            entries.append(chain.verify_entry(name, signed, _select_key(known_keys, signed)))
    except RollproofError as error:
        return entries, error
    return entries, None
