"""Append records and their blobs to a chain. A kill at any point leaves a chain that verifies."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rollproof_evidence import durable, envelope, keys, layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import FORMAT_VERSION, Blob, ChainEntry, Claim, Head, Record
from rollproof_evidence.redaction import Redactor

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

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.redactor = Redactor(os.environ)
        self.names: Collection[str] = ()
        """Names that records must keep whole, because a later verdict looks them up. Logs are redacted regardless."""
        self._signer = keys.load_signer()
        self._scratch = folder / layout.SCRATCH
        for name in (layout.RECORDS, layout.BLOBS, layout.SCRATCH):
            (folder / name).mkdir(parents=True, exist_ok=True)
        with durable.locked(folder):
            self._recover()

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
        record = Record.model_validate(
            fields
            | {
                "blobs": [*claim.blobs, self.put("subject.txt", claim.subject.text())],
                "version": FORMAT_VERSION,
                "chain": self._chain,
                "sequence": len(self.entries) + 1,
                "previous": self.digest,
            }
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
            self.entries.append(ChainEntry(record, hashlib.sha256(signed).hexdigest()))
            self._write_head()
        return self.entries[-1]

    @property
    def digest(self) -> str | None:
        """The digest of the last record, which identifies the whole chain."""
        return self.entries[-1].digest if self.entries else None

    def _recover(self) -> None:
        """Start the chain, or finish or undo an interrupted append."""
        if not layout.is_started(self.folder):
            self._chain = os.urandom(16).hex()
            self.entries: list[ChainEntry] = []
            durable.write(self.folder / layout.KEY, keys.public_pem(self._signer), self._scratch)
            self._write_head()
            return
        chain = layout.read_chain(self.folder)
        if chain.key != self._signer.public_key:
            raise RollproofError(
                "OTHER_KEY",
                f"{self.folder} was signed by key {chain.key.keyid[:16]}, not by {keys.signing_key_path()}. "
                f"Set {keys.KEY_VARIABLE} to that key's file, or give the rollout a new name.",
            )
        self._chain = chain.head.chain
        self.entries = chain.entries
        if pending := layout.read_pending(self.folder, chain.key):
            for digest in {blob.sha256 for blob in pending.blobs} - chain.blob_digests():
                (self.folder / layout.BLOBS / digest).unlink(missing_ok=True)
        for name in layout.list_folder(self._scratch):
            (self._scratch / name).unlink()
        if chain.head.count < len(self.entries):
            self._write_head()

    def _write_head(self) -> None:
        head = Head(version=FORMAT_VERSION, chain=self._chain, count=len(self.entries), last=self.digest)
        durable.write(self.folder / layout.HEAD, envelope.sign_head(head, self._signer), self._scratch)
