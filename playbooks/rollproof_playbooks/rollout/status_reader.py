"""Read a rollout's status. Reading changes nothing and does not wait for a running rollout."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rollproof_evidence import layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.readers import EvidenceReader
from rollproof_evidence.record import IMPORT_STEP, Record
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout import requirements
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.rollout.requirements import Requirements
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.rollout.status_rules import compute_status

if TYPE_CHECKING:
    from rollproof_evidence.verification import OpenedEvidence


def current_source(file: PlaybookFile) -> str | None:
    """Return what change.source resolves to, or None if it does not resolve."""
    # `port` reports the error. After a merge it is normal for the source branch to be gone.
    with suppress_and_log(RollproofError):
        return str(user_repo.resolve_source(file.repository, file.playbook.change.source))
    return None


def from_records(file: PlaybookFile, paths: RolloutPaths, records: Sequence[Record]) -> RolloutStatus:
    """Judge records against the playbook and the source as they are now."""
    required = requirements.from_playbook(file.playbook, current_source(file), rehearsal=paths.rehearsal is not None)
    return compute_status(required, records)


def from_disk(file: PlaybookFile, paths: RolloutPaths) -> RolloutStatus:
    return from_records(file, paths, layout.read_trusted_records(paths.evidence))


def from_evidence(evidence: "OpenedEvidence") -> RolloutStatus:
    """Judge evidence against the requirements that it carries."""
    assert evidence.chain
    records = evidence.chain.records
    return compute_status(read_requirements(evidence.reader, records), records)


def read_requirements(reader: EvidenceReader, records: Sequence[Record]) -> Requirements:
    """Return the requirements that the newest of a rollout's records carries."""
    newest = next((record for record in reversed(records) if record.step != IMPORT_STEP), None)
    blob = next((blob for blob in newest.blobs if blob.name == requirements.BLOB_NAME), None) if newest else None
    if blob is None:
        return requirements.infer_from_records(records)
    name = f"{layout.BLOBS}/{blob.sha256}"
    return Requirements.parse(layout.read_file(reader, name), name)
