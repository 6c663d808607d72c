"""Read a rollout's status. Reading changes nothing and does not wait for a running rollout."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rollproof_evidence import durable, keys, layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record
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
    if not layout.is_started(paths.evidence):
        return from_records(file, paths, [])
    with durable.locked(paths.evidence, shared=True):
        chain = layout.read_chain(paths.evidence)
    if not keys.is_trusted(chain.key):
        raise UnobservableError("UNTRUSTED_KEY", f"{paths.evidence} is signed by a key that you have not trusted.")
    return from_records(file, paths, chain.records)


def from_evidence(evidence: "OpenedEvidence") -> RolloutStatus:
    """Judge evidence against the requirements that its newest record carries."""
    assert evidence.chain
    records = evidence.chain.records
    blob = next((blob for blob in records[-1].blobs if blob.name == requirements.BLOB_NAME), None)
    if blob is None:
        return compute_status(requirements.infer_from_records(records), records)
    name = f"{layout.BLOBS}/{blob.sha256}"
    return compute_status(Requirements.parse(layout.read_file(evidence.reader, name), name), records)
