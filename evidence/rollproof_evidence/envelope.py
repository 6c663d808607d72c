"""Records and heads as bytes: in-toto Statements in DSSE envelopes."""

import base64
import hashlib
import json
from contextlib import suppress
from typing import Any, Literal

from pydantic import Field
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error as SignatureError
from securesystemslib.signer import Key, Signature, Signer

from rollproof_evidence.errors import refuse_newer
from rollproof_evidence.model import Model
from rollproof_evidence.record import FORMAT_VERSION, Head, Record

_STATEMENT_TYPE = "application/vnd.in-toto+json"
_HEAD_TYPE = "application/vnd.rollproof.head+json"
_ENVELOPE_TEMPLATE = b'{"payload": "%b", "payloadType": "%b", "signatures": [{"keyid": "%b", "sig": "%b"}]}\n'
_QUOTE_COUNT = _ENVELOPE_TEMPLATE.count(b'"')
_UNEXPECTED_PAYLOAD = "it is signed, but is not what Rollproof writes"


class Resource(Model):
    name: str
    digest: dict[str, str]


class Statement(Model):
    """The payload of a record's DSSE envelope."""

    type: Literal["https://in-toto.io/Statement/v1"] = Field("https://in-toto.io/Statement/v1", alias="_type")
    subject: tuple[Resource, ...]
    predicate_type: Literal["urn:rollproof:record:v1"] = "urn:rollproof:record:v1"
    predicate: Record


class InvalidEnvelopeError(Exception):
    """The bytes are not what the key signed. `foreign` when they name another key."""

    def __init__(self, reason: str, *, foreign: bool = False) -> None:
        super().__init__(reason)
        self.foreign = foreign


def sign_record(record: Record, signer: Signer) -> bytes:
    digest = {"sha256": hashlib.sha256(record.subject.text()).hexdigest()}
    if record.subject.commit and record.subject.tree:
        digest |= {"gitCommit": record.subject.commit, "gitTree": record.subject.tree}
    statement = Statement(subject=(Resource(name=record.rollout, digest=digest),), predicate=record)
    return sign(statement.model_dump(mode="json"), _STATEMENT_TYPE, signer)


def sign_head(head: Head, signer: Signer) -> bytes:
    return sign(head.model_dump(mode="json"), _HEAD_TYPE, signer)


def verify_record(signed: bytes, key: Key) -> Record:
    payload = _verify_envelope(signed, _STATEMENT_TYPE, key)
    try:
        record = Statement.model_validate_json(payload).predicate
    except ValueError as error:
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            refuse_newer("A record", json.loads(payload)["predicate"]["version"], FORMAT_VERSION)
        raise InvalidEnvelopeError(_UNEXPECTED_PAYLOAD, foreign=True) from error
    refuse_newer("A record", record.version, FORMAT_VERSION)
    return record


def verify_head(signed: bytes, key: Key) -> Head:
    try:
        payload = verify_json(signed, _HEAD_TYPE, key)
        refuse_newer("This evidence", payload["version"], FORMAT_VERSION)
        return Head.model_validate(payload)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InvalidEnvelopeError(_UNEXPECTED_PAYLOAD, foreign=True) from error


def verify_json(signed: bytes, payload_type: str, key: Key) -> Any:
    return json.loads(_verify_envelope(signed, payload_type, key))


def read_key_id(signed: bytes) -> str:
    """Who it claims signed it."""
    return str(next(iter(_decode(signed).signatures), ""))


def normalize(saved: bytes) -> bytes:
    """An envelope that went through mail or an editor, as its signer wrote it."""
    return _encode(_decode(saved))


def sign(payload: object, payload_type: str, signer: Signer) -> bytes:
    envelope = Envelope(json.dumps(payload, separators=(",", ":")).encode(), payload_type, {})
    envelope.sign(signer)
    return _encode(envelope)


def _encode(envelope: Envelope) -> bytes:
    return json.dumps(envelope.to_dict(), sort_keys=True).encode() + b"\n"


def _decode(signed: bytes) -> Envelope:
    try:
        return Envelope.from_dict(json.loads(signed))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError, SignatureError) as error:
        raise InvalidEnvelopeError("it is not a DSSE envelope") from error


def _verify_envelope(signed: bytes, payload_type: str, key: Key) -> bytes:
    """A record's digest is that of its file, so only the very bytes that `_encode` gives will do."""
    parts = signed.split(b'"', _QUOTE_COUNT)
    try:
        kind, signer = parts[7].decode(), parts[13].decode()
        payload, signature = base64.b64decode(parts[3]), base64.b64decode(parts[17])
    except (IndexError, ValueError) as error:
        raise InvalidEnvelopeError("it is not a DSSE envelope") from error
    if signed != _ENVELOPE_TEMPLATE % (base64.b64encode(payload), parts[7], parts[13], base64.b64encode(signature)):
        raise InvalidEnvelopeError("its bytes were rewritten after it was signed")
    if signer != key.keyid:
        raise InvalidEnvelopeError("it is not signed by this chain's key", foreign=True)
    try:
        key.verify_signature(Signature(signer, signature.hex()), Envelope(payload, kind, {}).pae())
    except SignatureError as error:
        raise InvalidEnvelopeError("its signature does not match its content") from error
    if kind != payload_type:
        raise InvalidEnvelopeError(f"its type is not {payload_type}", foreign=True)
    return payload
