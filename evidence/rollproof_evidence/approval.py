"""A second person's approval of exported evidence, signed with their own key."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rollproof_evidence import envelope, keys
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Sha256, Subject

_PAYLOAD_TYPE = "application/vnd.rollproof.approval+json"
_VERSION = 1
_MAX_FILE_BYTES = 1 << 16


class Approval(Model):
    """A person's approval of one head, with the digests of the definition and the evidence that they reviewed."""

    version: int = _VERSION
    approver: str
    subject: Subject
    definition_digest: Sha256
    evidence_digest: Sha256
    approved_at: datetime

    def sign(self) -> bytes:
        """Return the approval in an envelope, signed with this user's key."""
        return envelope.sign(self.model_dump(mode="json"), _PAYLOAD_TYPE, keys.load_signer())


class VerifiedApproval(NamedTuple):
    """An approval whose signature has been checked."""

    approval: Approval
    key_id: str
    """The id of the trusted key that signed the approval."""
    signed: bytes
    """The envelope, exactly as its signer wrote it."""


def read_approval(path: Path) -> VerifiedApproval:
    """Read an approval file, and check that a trusted key signed it."""
    with path.open("rb") as file:
        signed = file.read(_MAX_FILE_BYTES)
    try:
        signed = envelope.normalize(signed)
        key_id = envelope.read_key_id(signed)
        key = keys.find_trusted_key(key_id)
        if key is None:
            message = f"{path} is signed by key {key_id[:16]}, which is not trusted. {keys.HOW_TO_TRUST}"
            raise UnobservableError("UNTRUSTED_KEY", message)
        approval = envelope.verify_document(signed, _PAYLOAD_TYPE, key, Approval, name=str(path), max_version=_VERSION)
    except envelope.InvalidEnvelopeError as error:
        message = f"{path} is not an approval that `approve --out` wrote: {error}."
        raise RollproofError("BAD_APPROVAL", message) from error
    return VerifiedApproval(approval, key_id, signed)
