"""Load the surfaces that a server is compared with: those in the evidence, and the one that the playbook names."""

import hashlib
import posixpath
from pathlib import Path

from rollproof_evidence import layout
from rollproof_evidence.chain import Damage, DamagedEvidenceError
from rollproof_evidence.readers import FolderReader
from rollproof_evidence.record import Record
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.project import Project
from rollproof_playbooks.step_specs import Step

BLOB_NAME = "surface.json"


def read_recorded(evidence: Path, record: Record | None) -> Snapshot | None:
    """Return the surface that a record holds, if it holds one."""
    blob = next((blob for blob in record.blobs if blob.name == BLOB_NAME), None) if record else None
    if record is None or blob is None:
        return None
    name = f"{layout.BLOBS}/{blob.sha256}"
    content = layout.read_file(FolderReader(evidence), name)
    if hashlib.sha256(content).hexdigest() != blob.sha256:
        raise DamagedEvidenceError(Damage.CHANGED, str(evidence / name), f"it is not what {record.file_name} recorded")
    return Snapshot.from_json(content, str(evidence / name))


def read_proved(evidence: Path, deployment: DeploymentStatus | None) -> Snapshot | None:
    """Return the surface with which a deployment last passed `schema`."""
    if deployment is None:
        return None
    results = (record for record in reversed(deployment.records) if record != deployment.baseline)
    return read_recorded(
        evidence,
        next((found for found in results if found.step == Step.SCHEMA and found.verdict is Verdict.PASS), None),
    )


def read_saved(project: Project, playbook: Playbook, base: str) -> Snapshot | None:
    """Load schema.against from the base, because the change may have updated that file to hide its own break."""
    if not (playbook.surface and playbook.surface.against):
        return None
    path = posixpath.normpath(posixpath.join(playbook.cwd, playbook.surface.against))
    content = project.clone.git.try_run("show", f"{base}:{path}").output
    return Snapshot.from_json(
        project.redactor.sparing(project.names).clean(content), f"schema.against: {path} at {base[:12]}"
    )
