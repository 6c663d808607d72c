"""The rules that a chain of records must follow. This module does no I/O: `layout.read_chain` reads the files.

1. The head and every record name the same chain. The signer changes only at an `import` record.
2. Record N is in the file named for N and its step, and no record is left out.
3. Each record holds the digest of the previous record.
4. The head holds the number of records and the digest of the last record, and has that record's signer.
5. A record is stored before the head that counts it, so the head may be one record behind.
"""

import hashlib
from collections.abc import Iterable
from enum import StrEnum

from securesystemslib.signer import Key

from rollproof_evidence import envelope
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import IMPORT_STEP, ChainEntry, Head, Record
from rollproof_evidence.verdict import Verdict


class Damage(StrEnum):
    """The ways in which an evidence file can be damaged."""

    CHANGED = "changed"
    MISSING = "missing"
    REORDERED = "reordered"
    FOREIGN = "foreign"
    """The file does not belong to this chain."""


class DamagedEvidenceError(RollproofError):
    """A damaged evidence file. `path` is relative to the evidence folder."""

    verdict = Verdict.FAIL

    def __init__(self, damage: Damage, path: str, reason: str) -> None:
        super().__init__(f"EVIDENCE_{damage.name}", f"{path} is {damage}: {reason}.")
        self.damage = damage
        self.path = path


def verify_head(signed: bytes, key: Key) -> Head:
    """Check the signature of head.json, and return the head."""
    try:
        return envelope.verify_head(signed, key)
    except envelope.InvalidEnvelopeError as error:
        raise _envelope_error("head.json", error) from error


def verify_entry(name: str, signed: bytes, key: Key) -> ChainEntry:
    """Check the signature of the record file called `name`, and return its record and digest."""
    if not (name[0].isdigit() and name.endswith(".json")):
        raise DamagedEvidenceError(Damage.FOREIGN, f"records/{name}", "it is not a record")
    try:
        return ChainEntry(envelope.verify_record(signed, key), hashlib.sha256(signed).hexdigest(), key.keyid)
    except envelope.InvalidEnvelopeError as error:
        raise _envelope_error(f"records/{name}", error) from error


def check_entries(head: Head, files: Iterable[tuple[str, ChainEntry]]) -> list[ChainEntry]:
    """Check that the records form the chain that `head` describes. `files` holds (file name, entry) pairs in order."""
    entries: list[ChainEntry] = []
    for name, entry in files:
        if len(entries) > head.count:
            raise DamagedEvidenceError(Damage.CHANGED, "head.json", "it is older than the records")
        _check_next_record(head, entries, name, entry.record)
        if len(entries) + 1 == head.count and entry.digest != head.last:
            raise DamagedEvidenceError(
                Damage.FOREIGN, f"records/{name}", "head.json holds the digest of another record"
            )
        entries.append(entry)
    if len(entries) < head.count:
        raise _missing_record_error(len(entries) + 1)
    return entries


def check_signers(first_signer: str, head_signer: str, head: Head, entries: list[ChainEntry]) -> None:
    """Check that each signer took the chain over with a record that says so, and that the last one signed the head."""
    signer = first_signer
    for entry in entries:
        takes_over = entry.record.step == IMPORT_STEP and entry.record.sequence > 1
        if entry.signer != signer and not takes_over:
            path = f"records/{entry.record.file_name}"
            raise DamagedEvidenceError(Damage.FOREIGN, path, "it is not signed by this chain's key")
        signer = entry.signer
    if head_signer != (entries[head.count - 1].signer if head.count else first_signer):
        raise DamagedEvidenceError(Damage.FOREIGN, "head.json", "it is not signed by this chain's key")


def _check_next_record(head: Head, entries: list[ChainEntry], name: str, record: Record) -> None:
    path = f"records/{name}"
    sequence = len(entries) + 1
    previous_digest = entries[-1].digest if entries else None
    if record.chain != head.chain:
        raise DamagedEvidenceError(Damage.FOREIGN, path, "it belongs to another chain")
    if name != record.file_name:
        raise DamagedEvidenceError(Damage.REORDERED, path, f"it was recorded as {record.file_name}")
    if record.sequence > sequence:
        raise _missing_record_error(sequence)
    if record.sequence < sequence or record.previous != previous_digest:
        raise DamagedEvidenceError(Damage.FOREIGN, path, "it does not follow the previous record")


def _missing_record_error(sequence: int) -> DamagedEvidenceError:
    reason = "the chain includes this record, but there is no file for it"
    return DamagedEvidenceError(Damage.MISSING, f"records/{sequence:06d}-*.json", reason)


def _envelope_error(path: str, error: envelope.InvalidEnvelopeError) -> DamagedEvidenceError:
    return DamagedEvidenceError(Damage.FOREIGN if error.foreign else Damage.CHANGED, path, str(error))
