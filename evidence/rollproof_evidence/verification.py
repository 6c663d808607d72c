"""Verify an evidence folder or archive: first that it is intact, then who signed it."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from securesystemslib.signer import SSlibKey

from rollproof_evidence import keys, layout, readers
from rollproof_evidence.chain import Damage, DamagedEvidenceError
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.readers import EvidenceReader
from rollproof_evidence.record import Basis
from rollproof_evidence.text import count_of, list_some
from rollproof_evidence.verdict import Verdict


class SignedRange(Model):
    """Consecutive records that one key signed."""

    signer: str
    first: int
    last: int

    def describe(self) -> str:
        return f"{self.signer[:16]} (records {self.first} to {self.last})"


class Verification(Model):
    """The result of verifying evidence. It says nothing about whether the recorded steps passed."""

    verdict: Verdict
    code: str
    summary: str
    path: str | None = None
    """The first damaged file."""
    records: int = 0
    blobs: int = 0
    digest: str | None = None
    signer: str | None = None
    """The key that signed last."""
    signers: tuple[SignedRange, ...] = ()
    rehearsal: bool = False
    later_records: tuple[str, ...] = ()
    """The file names of the records that follow the expected head."""


@dataclass(frozen=True)
class OpenedEvidence:
    """Evidence that is open for reading, with the result of verifying it."""

    verification: Verification
    reader: EvidenceReader
    chain: layout.Chain | None
    """None if there are no records or verification failed. The signer is not necessarily trusted."""


def verify(path: Path, key_file: Path | None = None, expect_head: str | None = None) -> Verification:
    with open_evidence(path, key_file, expect_head) as evidence:
        return evidence.verification


@contextmanager
def open_evidence(path: Path, key_file: Path | None = None, expect_head: str | None = None) -> Iterator[OpenedEvidence]:
    """Open and verify a folder or an archive.

    With `key_file`, the signer must be that key. Without it, the signer must be a trusted key.
    With `expect_head`, some record in the chain must have that digest.
    """
    required_key = keys.read_public_key(key_file) if key_file else None
    with readers.open_reader(path) as reader:
        if not layout.is_started(reader):
            raise RollproofError("NO_EVIDENCE", f"{path} holds no evidence: expected head.json and records/.")
        try:
            chain = layout.read_chain(reader)
            if required_key in (None, chain.key):
                _check_blobs(reader, chain)
        except DamagedEvidenceError as error:
            result = Verification(verdict=Verdict.FAIL, code=error.code, summary=error.message, path=error.path)
        else:
            result = _judge_chain(chain, required_key, expect_head)
        is_usable = result.records > 0 and result.verdict is not Verdict.FAIL
        yield OpenedEvidence(result, reader, chain if is_usable else None)


def _judge_chain(chain: layout.Chain, required_key: SSlibKey | None, expect_head: str | None) -> Verification:
    digests = [entry.digest for entry in chain.entries]
    expected = None if expect_head is None else expect_head.strip().lower().removeprefix("sha256:")
    later = chain.entries[digests.index(expected) + 1 :] if expected in digests else []
    signer = chain.key.keyid
    blob_count = len(chain.blob_digests())
    intact = f"{count_of(len(digests), 'record')} and {count_of(blob_count, 'blob')} are intact"
    ranges = _list_signed_ranges(chain)
    untrusted = [key.keyid for key in chain.signers.values() if key != required_key and not keys.is_trusted(key)]
    if required_key and required_key != chain.key:
        verdict = Verdict.FAIL
        code = "OTHER_SIGNER"
        summary = f"Expected key {required_key.keyid[:16]}, but key {signer[:16]} signed this evidence."
    elif expected is not None and expected not in digests:
        verdict = Verdict.FAIL
        code = "DIGEST_NOT_IN_CHAIN"
        summary = f"No record has the digest {expected}."
    elif not digests:
        verdict = Verdict.UNKNOWN
        code = "NO_RECORDS"
        summary = "The chain has no records yet."
    elif untrusted:
        verdict = Verdict.UNKNOWN
        code = "UNTRUSTED_KEY"
        summary = f"{intact}, but you have not trusted their key, {untrusted[0][:16]}. {keys.HOW_TO_TRUST}"
    else:
        verdict = Verdict.PASS
        code = "VERIFIED"
        summary = f"{intact}, signed by trusted key {signer[:16]}."
        if len(ranges) > 1:
            summary = f"{intact}, signed by trusted keys {list_some(signed.describe() for signed in ranges)}."
    return Verification(
        verdict=verdict,
        code=code,
        summary=summary,
        records=len(digests),
        blobs=blob_count,
        digest=digests[-1] if digests else None,
        signer=signer,
        signers=ranges,
        rehearsal=any(entry.record.basis is Basis.REHEARSAL for entry in chain.entries),
        later_records=tuple(entry.record.file_name for entry in later),
    )


def _list_signed_ranges(chain: layout.Chain) -> tuple[SignedRange, ...]:
    ranges = []
    for signer, entries in itertools.groupby(chain.entries, lambda entry: entry.signer):
        sequences = [entry.record.sequence for entry in entries]
        ranges.append(SignedRange(signer=signer, first=sequences[0], last=sequences[-1]))
    return tuple(ranges)


def _check_blobs(reader: EvidenceReader, chain: layout.Chain) -> None:
    """Check that every blob has its recorded content, and that the folder holds no other blobs."""
    seen: set[str] = set()
    for entry in chain.entries:
        for blob in entry.record.blobs:
            if blob.sha256 in seen:
                continue
            seen.add(blob.sha256)
            path = f"{layout.BLOBS}/{blob.sha256}"
            with reader.open_file(path) as (file, size):
                digest = _hash_file(file) if size == blob.size else None
            if digest != blob.sha256:
                reason = f"it is not the {blob.name} that {entry.record.file_name} recorded"
                raise DamagedEvidenceError(Damage.CHANGED, path, reason)
    pending = layout.read_pending(reader)
    if pending and pending.chain == chain.head.chain and pending.sequence == len(chain.entries) + 1:
        seen.update(blob.sha256 for blob in pending.blobs)
    if strays := set(reader.list_names(layout.BLOBS)) - seen:
        raise DamagedEvidenceError(Damage.FOREIGN, f"{layout.BLOBS}/{min(strays)}", "no record names it")


def _hash_file(file: IO[bytes]) -> str:
    """Return a file's SHA-256. hashlib.file_digest is slower on small blobs: it clears a large buffer each time."""
    digest = hashlib.sha256()
    while data := file.read(1 << 16):
        digest.update(data)
    return digest.hexdigest()
