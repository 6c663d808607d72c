"""Export evidence as one zip archive, which can be verified and rendered on any machine."""

import shutil
import zipfile
from pathlib import Path

from rollproof_evidence import durable, readers
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verification import OpenedEvidence


def write_archive(evidence: OpenedEvidence, target: Path) -> None:
    """Write an archive of the files that the chain names. The same evidence always gives the same bytes."""
    assert evidence.chain
    blob_sizes = {blob.sha256: blob.size for record in evidence.chain.records for blob in record.blobs}
    names = evidence.chain.file_names()
    if len(names) > readers.MAX_MEMBERS or sum(blob_sizes.values()) > readers.MAX_ARCHIVE_BYTES:
        limit = f"{readers.MAX_MEMBERS:,} files or {readers.MAX_ARCHIVE_BYTES >> 30} GiB"
        raise RollproofError("EVIDENCE_TOO_LARGE", f"The evidence is over an archive's limit of {limit}.")
    with (
        durable.open_replacement(target) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name in names:
            with (
                evidence.reader.open_file(name) as (source, size),
                archive.open(name, "w", force_zip64=size >= 1 << 30) as sink,
            ):
                shutil.copyfileobj(source, sink, 1 << 20)
