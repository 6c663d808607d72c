"""Append records and their blobs to a chain. A kill at any point leaves a chain that verifies."""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from rollproof_evidence import durable, envelope, keys, layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import IMPORT_STEP, Basis, Blob, ChainEntry, Claim, Head, Record, Subject
from rollproof_evidence.redaction import Redactor
from rollproof_evidence.verdict import Verdict

ORIGINAL_BLOB = "original.json"
"""The blob in which a copied record keeps the signed record that it was copied from."""
_COMMIT_OR_RANGE = re.compile(r"[0-9a-f]{40,64}(\.\.[0-9a-f]{40,64})?")


class BlobWriter:
    """A writer that redacts, hashes and stores a stream in constant memory."""

    def __init__(self, name: str, file: BinaryIO, redactor: Redactor) -> None:
        self._name = name
        self._file = file
        self._redactor = redactor
        self._hash = hashlib.sha256()
        self._unwritten = b""

    def write(self, data: bytes) -> bytes:
        """Add data to the blob, and return the part that has been redacted. The rest waits for more data."""
        clean, self._unwritten = self._redactor.split(self._unwritten + data)
        return self._write_clean(clean)

    def finish(self) -> Blob:
        """Stage the blob. The blob becomes evidence when a record that names it is appended."""
        self._write_clean(self._redactor.clean(self._unwritten))
        self._file.flush()
        os.fsync(self._file.fileno())
        blob = Blob(name=self._name, sha256=self._hash.hexdigest(), size=self._file.tell())
        path = Path(self._file.name)
        path.replace(path.with_name(blob.sha256))
        return blob

    def _write_clean(self, clean: bytes) -> bytes:
        self._file.write(clean)
        self._hash.update(clean)
        return clean


class Store:
    """The writer of one chain. The caller must keep other writers out, for example with the rollout's lock."""

    def __init__(self, folder: Path, *, takes_over: bool = False) -> None:
        """With `takes_over`, a chain that another trusted key has signed is continued. Otherwise it is refused."""
        self.folder = folder
        self.redactor = Redactor(os.environ)
        self.names: Collection[str] = ()
        """Names that records must keep whole, because a later verdict looks them up. Logs are redacted regardless."""
        self._signer = keys.load_signer()
        self._scratch = folder / layout.SCRATCH
        for name in (layout.RECORDS, layout.BLOBS, layout.SCRATCH):
            (folder / name).mkdir(parents=True, exist_ok=True)
        with durable.locked(folder):
            self._recover(takes_over=takes_over)
        if self.entries and self.entries[-1].signer != self.key_id:
            self._take_over()

    @property
    def records(self) -> list[Record]:
        return [entry.record for entry in self.entries]

    @property
    def key_id(self) -> str:
        return self._signer.public_key.keyid

    @contextmanager
    def writer(self, name: str, *, keep_names: bool = False) -> Iterator[BlobWriter]:
        """Open a new blob for streaming. The blob is discarded unless `finish` is called inside the block."""
        path = self._scratch / f".{os.urandom(8).hex()}.tmp"
        try:
            with path.open("xb") as file:
                yield BlobWriter(name, file, self.redactor.sparing(self.names) if keep_names else self.redactor)
        finally:
            path.unlink(missing_ok=True)

    def put(self, name: str, content: bytes, *, keep_names: bool = False) -> Blob:
        """Redact `content`, and stage it as a blob. Pass `keep_names` for data that a later verdict reads."""
        with self.writer(name, keep_names=keep_names) as writer:
            writer.write(content)
            return writer.finish()

    def path(self, blob: Blob) -> Path:
        """Return a blob's current path, whether the blob is staged or already stored."""
        staged = self._scratch / blob.sha256
        return staged if staged.exists() else self.folder / layout.BLOBS / blob.sha256

    def append(self, claim: Claim) -> ChainEntry:
        """Redact and sign a claim, and store it with its blobs as the chain's next record."""
        fields = claim.model_dump(mode="json")
        redactor = self.redactor.sparing(self.names)
        fields |= {name: redactor.clean_json(fields[name]) for name in ("summary", "commands", "details")}
        # A variable such as CACHE_KEY may hold a commit's id. A detail that names a commit is not a secret.
        fields["details"] |= {
            name: value for name, value in claim.details.items() if _COMMIT_OR_RANGE.fullmatch(str(value))
        }
        blobs = [*claim.blobs, self.put("subject.txt", claim.subject.text())]
        return self._sign_and_store(Claim.model_validate(fields | {"blobs": blobs}))

    def append_copy(self, record: Record, folder: Path, **changes: object) -> ChainEntry:
        """Append a record of the chain in `folder`, with its blobs. The signed original is kept as one more blob."""
        signed = (folder / layout.RECORDS / record.file_name).read_bytes()
        original = Blob(name=ORIGINAL_BLOB, sha256=hashlib.sha256(signed).hexdigest(), size=len(signed))
        durable.write(self._scratch / original.sha256, signed)
        claim = Claim.model_validate(record.model_dump(include=set(Claim.model_fields))).model_copy(update=changes)
        for blob in record.blobs:
            if not self.path(blob).exists():
                with durable.open_replacement(self._scratch / blob.sha256) as copy:
                    with (folder / layout.BLOBS / blob.sha256).open("rb") as source:
                        shutil.copyfileobj(source, copy)
                    copy.flush()
                    os.fsync(copy.fileno())
        return self._sign_and_store(claim.model_copy(update={"blobs": (original, *claim.blobs)}))

    def _sign_and_store(self, claim: Claim) -> ChainEntry:
        record = Record(
            **dict(claim),
            version=claim.needed_version,
            chain=self._chain,
            sequence=len(self.entries) + 1,
            previous=self.digest,
        )
        signed = envelope.sign_record(record, self._signer)
        if len(signed) > layout.MAX_RECORD_BYTES:
            raise RollproofError("RECORD_TOO_LARGE", f"The {claim.step} record is over the limit of 64 MiB.")
        with durable.locked(self.folder):
            # The blobs are stored before their record. Until then, the pending record accounts for them.
            durable.write(self.folder / layout.PENDING, signed)
            for blob in record.blobs:
                if (staged := self._scratch / blob.sha256).exists():
                    durable.move(staged, self.folder / layout.BLOBS / blob.sha256)
            durable.move(self.folder / layout.PENDING, self.folder / layout.RECORDS / record.file_name)
            self.entries.append(ChainEntry(record, hashlib.sha256(signed).hexdigest(), self.key_id))
            self._write_head()
        return self.entries[-1]

    @property
    def digest(self) -> str | None:
        """The digest of the last record, which identifies the whole chain."""
        return self.entries[-1].digest if self.entries else None

    def _recover(self, *, takes_over: bool) -> None:
        """Start the chain, or finish or undo an interrupted append."""
        chain = layout.read_chain(self.folder) if layout.is_started(self.folder) else None
        if chain is None or not chain.entries:
            self._chain = os.urandom(16).hex()
            self.entries: list[ChainEntry] = []
            (self.folder / layout.HEAD).unlink(missing_ok=True)
            self._undo_interrupted_append(set())
            durable.write(self.folder / layout.KEY, keys.public_pem(self._signer), self._scratch)
            self._write_head()
            return
        is_ours = chain.key == self._signer.public_key
        if not (is_ours or takes_over):
            raise RollproofError(
                "OTHER_KEY",
                f"{self.folder} was signed by key {chain.key.keyid[:16]}, not by {keys.signing_key_path()}. "
                f"Set {keys.KEY_VARIABLE} to that key's file, or continue it with `rollproof evidence.import`.",
            )
        layout.refuse_untrusted(chain, self.folder)
        self._chain = chain.head.chain
        self.entries = chain.entries
        self._undo_interrupted_append(chain.blob_digests())
        if chain.head.count < len(self.entries) and is_ours:
            self._write_head()

    def _undo_interrupted_append(self, stored_blobs: set[str]) -> None:
        if pending := layout.read_pending(self.folder):
            for digest in {blob.sha256 for blob in pending.blobs} - stored_blobs:
                (self.folder / layout.BLOBS / digest).unlink(missing_ok=True)
        for name in layout.list_folder(self._scratch):
            (self._scratch / name).unlink()

    def _take_over(self) -> None:
        """Append the record after which this user's key signs the chain."""
        last = self.entries[-1]
        (self.folder / layout.LATER_KEYS).mkdir(exist_ok=True)
        durable.write(self.folder / layout.later_key_name(self.key_id), keys.public_pem(self._signer), self._scratch)
        now = datetime.now(UTC)
        claim = Claim(
            rollout=last.record.rollout,
            step=IMPORT_STEP,
            verdict=Verdict.PASS,
            code="TAKEN_OVER",
            summary=f"Key {self.key_id[:16]} continues the evidence of key {last.signer[:16]}.",
            basis=Basis.OBSERVED,
            subject=Subject(),
            playbook_digest=last.record.playbook_digest,
            definition_digest=last.digest,
            started_at=now,
            finished_at=now,
        )
        self.append(claim)

    def _write_head(self) -> None:
        version = max((entry.record.version for entry in self.entries), default=1)
        head = Head(version=version, chain=self._chain, count=len(self.entries), last=self.digest)
        durable.write(self.folder / layout.HEAD, envelope.sign_head(head, self._signer), self._scratch)
