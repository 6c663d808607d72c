"""Checking a whole evidence folder: integrity, then origin."""

import hashlib
from pathlib import Path

from rollproof_evidence import durable, keys, layout
from rollproof_evidence.chain import Damage, DamagedEvidenceError
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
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


def verify(folder: Path, key_file: Path | None = None, expect_head: str | None = None) -> Verification:
    """With `key_file`, only that key will do. Without it, the signer must be trusted."""
    if not layout.is_started(folder):
        raise RollproofError("NO_EVIDENCE", f"{folder} holds no evidence: expected head.json and records/.")
    wanted = keys.read_public(key_file) if key_file else None
    try:
        with durable.locked(folder, shared=True):
            chain = layout.read_chain(folder)
            _check_blobs(folder, chain)
    except DamagedEvidenceError as error:
        return Verification(verdict=Verdict.FAIL, code=error.code, summary=error.message, path=error.path)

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
        summary = (
            f"{intact}, but you have not trusted their key, {signer[:16]}. "
            "Get the public key from its owner, and pass it to --key or evidence.trust."
        )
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


def _check_blobs(folder: Path, chain: layout.Chain) -> None:
    seen: set[str] = set()
    for entry in chain.entries:
        for blob in entry.record.blobs:
            if blob.sha256 in seen:
                continue
            seen.add(blob.sha256)
            path = f"{layout.BLOBS}/{blob.sha256}"
            with layout.opened(folder, path) as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
            if found != blob.sha256:
                reason = f"it is not the {blob.name} that {entry.record.file_name} recorded"
                raise DamagedEvidenceError(Damage.CHANGED, path, reason)
    pending = layout.read_pending(folder, chain.key)
    if pending and (pending.chain, pending.sequence) == (chain.head.chain, len(chain.entries) + 1):
        seen.update(blob.sha256 for blob in pending.blobs)
    if strays := set(layout.names(folder / layout.BLOBS)) - seen:
        raise DamagedEvidenceError(Damage.FOREIGN, f"{layout.BLOBS}/{min(strays)}", "no record names it")
