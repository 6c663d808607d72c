"""One archive of a body of evidence, which verifies and renders anywhere."""

import shutil
import zipfile
from pathlib import Path

from rollproof_evidence import durable, layout, readers
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verification import OpenedEvidence


def write(found: OpenedEvidence, target: Path) -> None:
    """It holds only what the chain names, and the same evidence gives the same bytes."""
    assert found.chain
    records = (f"{layout.RECORDS}/{record.file_name}" for record in found.chain.records)
    blobs = {f"{layout.BLOBS}/{blob.sha256}": blob.size for record in found.chain.records for blob in record.blobs}
    names = [layout.HEAD, layout.KEY, *records, *blobs]
    if len(names) > readers.MAX_MEMBERS or sum(blobs.values()) > readers.MAX_ARCHIVE_BYTES:
        limit = f"{readers.MAX_MEMBERS:,} files or {readers.MAX_ARCHIVE_BYTES >> 30} GiB"
        raise RollproofError("EVIDENCE_TOO_LARGE", f"The evidence is over an archive's limit of {limit}.")
    with (
        durable.replacing(target) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name in names:
            with (
                found.reader.opened(name) as (source, size),
                archive.open(name, "w", force_zip64=size >= 1 << 30) as sink,
            ):
                shutil.copyfileobj(source, sink, 1 << 20)
