"""A second person's approval of exported evidence, signed with their own key."""

from datetime import datetime
from pathlib import Path

from rollproof_evidence import envelope, keys
from rollproof_evidence.errors import RollproofError, UnobservableError, refuse_newer
from rollproof_evidence.model import Model
from rollproof_evidence.record import Sha256, Subject

_PAYLOAD_TYPE = "application/vnd.rollproof.approval+json"
_VERSION = 1
_MAX_FILE_BYTES = 1 << 16


class Approval(Model):
    version: int = _VERSION
    approver: str
    subject: Subject
    definition_digest: Sha256
    evidence_digest: Sha256
    approved_at: datetime

    def signed(self) -> bytes:
        return envelope.sign(self.model_dump(mode="json"), _PAYLOAD_TYPE, keys.signer())


def read(path: Path) -> tuple[Approval, str, bytes]:
    """The approval, the id of the trusted key that signed it, and its envelope."""
    with path.open("rb") as file:
        signed = file.read(_MAX_FILE_BYTES)
    try:
        signed = envelope.normalize(signed)
        key_id = envelope.read_key_id(signed)
        if (key := keys.find_trusted_key(key_id)) is None:
            advice = keys.HOW_TO_TRUST
            raise UnobservableError("UNTRUSTED_KEY", f"{path} is signed by key {key_id[:16]}, not trusted. {advice}")
        payload = envelope.verify_json(signed, _PAYLOAD_TYPE, key)
        refuse_newer(str(path), payload["version"], _VERSION)
        return Approval.model_validate(payload), key_id, signed
    except (envelope.InvalidEnvelopeError, KeyError, TypeError, ValueError) as error:
        why = error if isinstance(error, envelope.InvalidEnvelopeError) else "it is signed, but holds something else"
        raise RollproofError("BAD_APPROVAL", f"{path} is not what `approve --out` wrote: {why}.") from error
