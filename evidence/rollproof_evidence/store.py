"""Appending records and their blobs. A kill at any point leaves a chain that verifies."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rollproof_evidence import durable, envelope, keys, layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import FORMAT_VERSION, Blob, ChainEntry, Claim, Head, Record
from rollproof_evidence.redaction import Redactor

_COMMIT_OR_RANGE = re.compile(r"[0-9a-f]{40,64}(\.\.[0-9a-f]{40,64})?")


class BlobWriter:
    """Redacts, hashes and stores a stream in constant memory."""

    def __init__(self, name: str, file: BinaryIO, redactor: Redactor) -> None:
        self._name = name
        self._file = file
        self._redactor = redactor
        self._hash = hashlib.sha256()
        self._unwritten = b""

    def write(self, data: bytes) -> bytes:
        """Returns the part that is now known to be clean."""
        clean, self._unwritten = self._redactor.split(self._unwritten + data)
        return self._write_clean(clean)

    def finish(self) -> Blob:
        """Stage the blob. It enters the evidence with the record that names it."""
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
    """One chain. Its owner keeps other writers out, as a rollout's lock does."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.redactor = Redactor(os.environ)
        self._signer = keys.signer()
        self._scratch = folder / layout.SCRATCH
        for name in (layout.RECORDS, layout.BLOBS, layout.SCRATCH):
            (folder / name).mkdir(parents=True, exist_ok=True)
        with durable.locked(folder):
            self._recover()

    @property
    def key_id(self) -> str:
        return self._signer.public_key.keyid

    @contextmanager
    def writer(self, name: str) -> Iterator[BlobWriter]:
        path = self._scratch / f".{os.urandom(8).hex()}.tmp"
        try:
            with path.open("xb") as file:
                yield BlobWriter(name, file, self.redactor)
        finally:
            path.unlink(missing_ok=True)

    def put(self, name: str, content: bytes) -> Blob:
        with self.writer(name) as writer:
            writer.write(content)
            return writer.finish()

    def path(self, blob: Blob) -> Path:
        """Where a blob is now: staged, or stored."""
        staged = self._scratch / blob.sha256
        return staged if staged.exists() else self.folder / layout.BLOBS / blob.sha256

    def append(self, claim: Claim) -> ChainEntry:
        fields = claim.model_dump(mode="json")
        fields |= {name: self.redactor.clean_json(fields[name]) for name in ("summary", "commands", "details")}
        # A variable such as CACHE_KEY may hold a commit's id. Where a step names that commit, it is no secret.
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
            # The pending record vouches for blobs that are in place before it is.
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
        """Names the chain as it stands."""
        return self.entries[-1].digest if self.entries else None

    def _recover(self) -> None:
        """Start the chain, or finish or undo an append that was cut short."""
        if not layout.is_started(self.folder):
            self._chain = os.urandom(16).hex()
            self.entries: list[ChainEntry] = []
            durable.write(self.folder / layout.KEY, keys.public_pem(self._signer), self._scratch)
            self._write_head()
            return
        found = layout.read_chain(self.folder)
        if found.key != self._signer.public_key:
            raise RollproofError(
                "OTHER_KEY",
                f"{self.folder} was signed by key {found.key.keyid[:16]}, not by {keys.signing_key_path()}. "
                f"Name that key in {keys.KEY_VARIABLE}, or give the rollout a new name.",
            )
        self._chain, self.entries = found.head.chain, found.entries
        if pending := layout.read_pending(self.folder, found.key):
            for digest in {blob.sha256 for blob in pending.blobs} - found.blob_digests():
                (self.folder / layout.BLOBS / digest).unlink(missing_ok=True)
        for name in layout.names(self._scratch):
            (self._scratch / name).unlink()
        if found.head.count < len(self.entries):
            self._write_head()

    def _write_head(self) -> None:
        head = Head(version=FORMAT_VERSION, chain=self._chain, count=len(self.entries), last=self.digest)
        durable.write(self.folder / layout.HEAD, envelope.sign_head(head, self._signer), self._scratch)
