"""Put exported evidence in the place of a local chain, so that this user can continue it."""

import os
import shutil
from pathlib import Path

from rollproof_evidence import durable, layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import IMPORT_STEP
from rollproof_evidence.store import Store
from rollproof_evidence.verification import OpenedEvidence


def count_new_records(incoming: layout.Chain, folder: Path) -> int:
    """Return how many records the chain in `folder` lacks. Raise unless the incoming chain contains all of it."""
    theirs = _list_digests(incoming)
    ours = _list_digests(layout.read_chain(folder)) if layout.is_started(folder) else []
    if ours == theirs[: len(ours)]:
        return len(theirs) - len(ours)
    if theirs == ours[: len(theirs)]:
        message = f"This evidence is older than the evidence in {folder}, which continues it. Nothing was changed."
        raise RollproofError("OLDER_HISTORY", message)
    raise RollproofError(
        "DIVERGED_HISTORY",
        f"This evidence and the evidence in {folder} each have records that the other lacks. Nothing was changed. "
        "To give up the local records, move that folder away and import again.",
    )


def replace_chain(evidence: OpenedEvidence, folder: Path) -> None:
    """Copy verified evidence to `folder`, and take it over. The caller must keep other writers out."""
    assert evidence.chain
    draft = folder.with_name(f"{folder.name}.draft")
    replaced = folder.with_name(f"{folder.name}.replaced")
    for leftover in (draft, replaced):
        shutil.rmtree(leftover, ignore_errors=True)
    for name in evidence.chain.file_names():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        with evidence.reader.open_file(name) as (source, _size), (draft / name).open("wb") as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fsync(copy.fileno())
    Store(draft, takes_over=True)
    if folder.exists():
        folder.rename(replaced)
    durable.move(draft, folder)
    shutil.rmtree(replaced, ignore_errors=True)


def _list_digests(chain: layout.Chain) -> list[str]:
    """Return the records' digests. A takeover that nothing has followed is no reason to refuse an import."""
    entries = list(chain.entries)
    while entries and entries[-1].record.step == IMPORT_STEP:
        entries.pop()
    return [entry.digest for entry in entries]
