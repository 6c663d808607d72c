"""The rules of a chain, with no I/O. `layout.read_chain` feeds it.

1. The head and every record are signed by one key, and name one chain.
2. Record N is in the file named for N and its step, and none is left out.
3. Each record holds the digest of the one before it.
4. The head holds the count and the last digest.
5. A record is stored before the head that counts it, so the head may be one record behind.
"""

import hashlib
from collections.abc import Iterable
from enum import StrEnum

from securesystemslib.signer import Key

from rollproof_evidence import envelope
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import ChainEntry, Head, Record
from rollproof_evidence.verdict import Verdict


class Damage(StrEnum):
    CHANGED = "changed"
    MISSING = "missing"
    REORDERED = "reordered"
    FOREIGN = "foreign"


class DamagedEvidenceError(RollproofError):
    verdict = Verdict.FAIL

    def __init__(self, damage: Damage, path: str, reason: str) -> None:
        super().__init__(f"EVIDENCE_{damage.name}", f"{path} is {damage}: {reason}.")
        self.damage = damage
        self.path = path


def verify_head(signed: bytes, key: Key) -> Head:
    try:
        return envelope.verify_head(signed, key)
    except envelope.InvalidEnvelopeError as error:
        raise _envelope_error("head.json", error) from error


def verify_entry(name: str, signed: bytes, key: Key) -> ChainEntry:
    if not (name[0].isdigit() and name.endswith(".json")):
        raise DamagedEvidenceError(Damage.FOREIGN, f"records/{name}", "it is not a record")
    try:
        return ChainEntry(envelope.verify_record(signed, key), hashlib.sha256(signed).hexdigest())
    except envelope.InvalidEnvelopeError as error:
        raise _envelope_error(f"records/{name}", error) from error


def check_entries(head: Head, files: Iterable[tuple[str, ChainEntry]]) -> list[ChainEntry]:
    """Check the entries of the named record files, in order."""
    entries: list[ChainEntry] = []
    for name, entry in files:
        if len(entries) > head.count:
            raise DamagedEvidenceError(Damage.CHANGED, "head.json", "it is older than the records")
        _check_next_record(head, entries, name, entry.record)
        if len(entries) + 1 == head.count and entry.digest != head.last:
            raise DamagedEvidenceError(Damage.FOREIGN, f"records/{name}", "head.json names another record")
        entries.append(entry)
    if len(entries) < head.count:
        raise _missing_record_error(len(entries) + 1)
    return entries


def _check_next_record(head: Head, entries: list[ChainEntry], name: str, record: Record) -> None:
    path, sequence = f"records/{name}", len(entries) + 1
    if record.chain != head.chain:
        raise DamagedEvidenceError(Damage.FOREIGN, path, "it belongs to another chain")
    if name != record.file_name:
        raise DamagedEvidenceError(Damage.REORDERED, path, f"it was recorded as {record.file_name}")
    if record.sequence > sequence:
        raise _missing_record_error(sequence)
    if record.sequence < sequence or record.previous != (entries[-1].digest if entries else None):
        raise DamagedEvidenceError(Damage.FOREIGN, path, "it does not follow the record before it")


def _missing_record_error(sequence: int) -> DamagedEvidenceError:
    return DamagedEvidenceError(Damage.MISSING, f"records/{sequence:06d}-*.json", "the chain counts it")


def _envelope_error(path: str, error: envelope.InvalidEnvelopeError) -> DamagedEvidenceError:
    return DamagedEvidenceError(Damage.FOREIGN if error.foreign else Damage.CHANGED, path, str(error))
