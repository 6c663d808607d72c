"""Checking a whole evidence folder: integrity, then origin."""

import hashlib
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
from rollproof_evidence.verdict import Verdict


class Verification(Model):
    verdict: Verdict
    code: str
    summary: str
    path: str | None = None
    """The first part that is damaged."""
    records: int = 0
    blobs: int = 0
    digest: str | None = None
    signer: str | None = None
    rehearsal: bool = False
    later_records: tuple[str, ...] = ()


@dataclass(frozen=True)
class OpenedEvidence:
    verification: Verification
    reader: EvidenceReader
    chain: layout.Chain | None
    """None unless there are records, and nothing speaks against them. Their signer may not be trusted."""


def verify(path: Path, key_file: Path | None = None, expect_head: str | None = None) -> Verification:
    with open_evidence(path, key_file, expect_head) as found:
        return found.verification


@contextmanager
def open_evidence(path: Path, key_file: Path | None = None, expect_head: str | None = None) -> Iterator[OpenedEvidence]:
    """A folder or an archive. With `key_file`, only that key will do. Without it, the signer must be trusted."""
    wanted = keys.read_public_key(key_file) if key_file else None
    with readers.open_reader(path) as reader:
        if not layout.is_started(reader):
            raise RollproofError("NO_EVIDENCE", f"{path} holds no evidence: expected head.json and records/.")
        try:
            chain = layout.read_chain(reader)
            if wanted in (None, chain.key):
                _check_blobs(reader, chain)
        except DamagedEvidenceError as error:
            found = Verification(verdict=Verdict.FAIL, code=error.code, summary=error.message, path=error.path)
        else:
            found = _judge(chain, wanted, expect_head)
        yield OpenedEvidence(found, reader, chain if found.records and found.verdict is not Verdict.FAIL else None)


def _judge(chain: layout.Chain, wanted: SSlibKey | None, expect_head: str | None) -> Verification:
    digests = [entry.digest for entry in chain.entries]
    expected = expect_head and expect_head.strip().lower().removeprefix("sha256:")
    later = chain.entries[digests.index(expected) + 1 :] if expected in digests else []
    signer, blobs = chain.key.keyid, len(chain.blob_digests())
    intact = f"{len(digests)} records and {blobs} blobs are intact"
    if wanted and wanted != chain.key:
        verdict, code = Verdict.FAIL, "OTHER_SIGNER"
        summary = f"Expected key {wanted.keyid[:16]}, but key {signer[:16]} signed this evidence."
    elif expected is not None and expected not in digests:
        verdict, code, summary = Verdict.FAIL, "DIGEST_NOT_IN_CHAIN", f"No record has the digest {expected}."
    elif not digests:
        verdict, code, summary = Verdict.UNKNOWN, "NO_RECORDS", "The chain has no records yet."
    elif not wanted and not keys.is_trusted(chain.key):
        verdict, code = Verdict.UNKNOWN, "UNTRUSTED_KEY"
        summary = f"{intact}, but you have not trusted their key, {signer[:16]}. {keys.HOW_TO_TRUST}"
    else:
        verdict, code, summary = Verdict.PASS, "VERIFIED", f"{intact}, signed by trusted key {signer[:16]}."
    return Verification(
        verdict=verdict,
        code=code,
        summary=summary,
        records=len(digests),
        blobs=blobs,
        digest=digests[-1] if digests else None,
        signer=signer,
        rehearsal=any(entry.record.basis is Basis.REHEARSAL for entry in chain.entries),
        later_records=tuple(entry.record.file_name for entry in later),
    )


def _check_blobs(reader: EvidenceReader, chain: layout.Chain) -> None:
    seen: set[str] = set()
    for entry in chain.entries:
        for blob in entry.record.blobs:
            if blob.sha256 in seen:
                continue
            seen.add(blob.sha256)
            path = f"{layout.BLOBS}/{blob.sha256}"
            with reader.opened(path) as (file, size):
                found = _hash_file(file) if size == blob.size else None
            if found != blob.sha256:
                reason = f"it is not the {blob.name} that {entry.record.file_name} recorded"
                raise DamagedEvidenceError(Damage.CHANGED, path, reason)
    pending = layout.read_pending(reader, chain.key)
    if pending and (pending.chain, pending.sequence) == (chain.head.chain, len(chain.entries) + 1):
        seen.update(blob.sha256 for blob in pending.blobs)
    if strays := set(reader.names(layout.BLOBS)) - seen:
        raise DamagedEvidenceError(Damage.FOREIGN, f"{layout.BLOBS}/{min(strays)}", "no record names it")


def _hash_file(file: IO[bytes]) -> str:
    """hashlib.file_digest clears a large buffer for each file, which costs more than most blobs do."""
    digest = hashlib.sha256()
    while data := file.read(1 << 16):
        digest.update(data)
    return digest.hexdigest()
