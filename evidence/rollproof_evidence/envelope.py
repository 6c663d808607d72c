"""Records and heads as bytes: in-toto Statements in DSSE envelopes."""

import hashlib
import json
from typing import Any

from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error as SignatureError
from securesystemslib.signer import Key, Signer

from rollproof_evidence.errors import refuse_newer
from rollproof_evidence.record import FORMAT_VERSION, Head, Record

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:rollproof:record:v1"
_STATEMENT = "application/vnd.in-toto+json"
_HEAD = "application/vnd.rollproof.head+json"


class BrokenSealError(Exception):
    """The bytes are not what the key signed. `foreign` when they name another key."""

    def __init__(self, reason: str, *, foreign: bool = False) -> None:
        super().__init__(reason)
        self.foreign = foreign


def seal_record(record: Record, signer: Signer) -> bytes:
    digest = {"sha256": hashlib.sha256(record.subject.text()).hexdigest()}
    if record.subject.commit and record.subject.tree:
        digest |= {"gitCommit": record.subject.commit, "gitTree": record.subject.tree}
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": record.rollout, "digest": digest}],
        "predicateType": PREDICATE_TYPE,
        "predicate": record.model_dump(mode="json"),
    }
    return _seal(statement, _STATEMENT, signer)


def seal_head(head: Head, signer: Signer) -> bytes:
    return _seal(head.model_dump(mode="json"), _HEAD, signer)


def open_record(sealed: bytes, key: Key) -> Record:
    try:
        predicate = _open(sealed, _STATEMENT, key)["predicate"]
        refuse_newer("A record", predicate["version"], FORMAT_VERSION)
        return Record.model_validate(predicate)
    except (KeyError, TypeError, ValueError) as error:
        raise BrokenSealError("it is signed, but is not a Rollproof record", foreign=True) from error


def open_head(sealed: bytes, key: Key) -> Head:
    payload = _open(sealed, _HEAD, key)
    refuse_newer("This evidence", payload["version"], FORMAT_VERSION)
    return Head.model_validate(payload)


def _seal(payload: object, payload_type: str, signer: Signer) -> bytes:
    envelope = Envelope(json.dumps(payload, separators=(",", ":")).encode(), payload_type, {})
    envelope.sign(signer)
    return _encode(envelope)


def _encode(envelope: Envelope) -> bytes:
    return json.dumps(envelope.to_dict(), sort_keys=True).encode() + b"\n"


def _open(sealed: bytes, payload_type: str, key: Key) -> Any:
    try:
        envelope = Envelope.from_dict(json.loads(sealed))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError, SignatureError) as error:
        raise BrokenSealError("it is not a DSSE envelope") from error
    if key.keyid not in envelope.signatures:
        raise BrokenSealError("it is not signed by this chain's key", foreign=True)
    try:
        envelope.verify([key], 1)
    except SignatureError as error:
        raise BrokenSealError("its signature does not match its content") from error
    if envelope.payload_type != payload_type:
        raise BrokenSealError(f"its type is not {payload_type}", foreign=True)
    if _encode(envelope) != sealed:
        raise BrokenSealError("its bytes were rewritten after it was signed")
    return json.loads(envelope.payload)
