"""Reading where a rollout stands. It changes nothing, and waits for no run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rollproof_evidence import durable, keys, layout
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout import requirements, status
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.rollout.requirements import Requirements
from rollproof_playbooks.rollout.status import RolloutStatus

if TYPE_CHECKING:
    from rollproof_evidence.verification import OpenedEvidence


def source_now(file: PlaybookFile) -> str | None:
    try:
        return str(user_repo.resolve_source(file.repository, file.playbook.change.source))
    except RollproofError:
        return None  # `port` says what is wrong with it. After a merge, its branch may well be gone.


def from_records(file: PlaybookFile, paths: RolloutPaths, records: Sequence[Record]) -> RolloutStatus:
    return status.compute_status(
        requirements.from_playbook(file.playbook, source_now(file), rehearsal=paths.rehearsal is not None), records
    )


def from_disk(file: PlaybookFile, paths: RolloutPaths) -> RolloutStatus:
    if not layout.is_started(paths.evidence):
        return from_records(file, paths, [])
    with durable.locked(paths.evidence, shared=True):
        chain = layout.read_chain(paths.evidence)
    if not keys.is_trusted(chain.key):
        raise UnobservableError("UNTRUSTED_KEY", f"{paths.evidence} is signed by a key that you have not trusted.")
    return from_records(file, paths, chain.records)


def from_evidence(found: "OpenedEvidence") -> RolloutStatus:
    """On the terms of its newest record."""
    assert found.chain
    records = found.chain.records
    blob = next((blob for blob in records[-1].blobs if blob.name == requirements.BLOB_NAME), None)
    if blob is None:
        return status.compute_status(requirements.infer_from_records(records), records)
    name = f"{layout.BLOBS}/{blob.sha256}"
    return status.compute_status(Requirements.parse(layout.read(found.reader, name), name), records)
