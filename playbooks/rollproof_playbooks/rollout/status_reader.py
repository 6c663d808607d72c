"""Reading where a rollout stands. It changes nothing, and waits for no run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rollproof_evidence import durable, keys, layout
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout import requirements, status
from rollproof_playbooks.rollout.paths import Folders
from rollproof_playbooks.rollout.requirements import Terms
from rollproof_playbooks.rollout.status import Plan

if TYPE_CHECKING:
    from rollproof_evidence.verification import Examined


def source_now(file: PlaybookFile) -> str | None:
    try:
        return str(user_repo.resolve_source(file.repository, file.playbook.change.source))
    except RollproofError:
        return None  # `port` says what is wrong with it. After a merge, its branch may well be gone.


def from_records(file: PlaybookFile, folders: Folders, records: Sequence[Record]) -> Plan:
    return status.work_out(
        requirements.of(file.playbook, source_now(file), rehearsal=folders.rehearsal is not None), records
    )


def from_disk(file: PlaybookFile, folders: Folders) -> Plan:
    if not layout.is_started(folders.evidence):
        return from_records(file, folders, [])
    with durable.locked(folders.evidence, shared=True):
        chain = layout.read_chain(folders.evidence)
    if not keys.is_trusted(chain.key):
        raise UnobservableError("UNTRUSTED_KEY", f"{folders.evidence} is signed by a key that you have not trusted.")
    return from_records(file, folders, chain.records)


def from_evidence(found: "Examined") -> Plan:
    """On the terms of its newest record."""
    assert found.chain
    records = found.chain.records
    blob = next((blob for blob in records[-1].blobs if blob.name == requirements.BLOB), None)
    if blob is None:
        return status.work_out(requirements.surmised(records), records)
    name = f"{layout.BLOBS}/{blob.sha256}"
    return status.work_out(Terms.parse(layout.read(found.place, name), name), records)
