"""Sign and verify DSSE envelopes, the stored form of records (as in-toto Statements), heads and approvals."""

import base64
import hashlib
import json
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError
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
# Where each value is, when an envelope of that form is split at its quotes.
_PAYLOAD_INDEX = 3
_TYPE_INDEX = 7
_KEY_ID_INDEX = 13
_SIGNATURE_INDEX = 17
_UNEXPECTED_PAYLOAD = "it is signed, but its content is not in the format that Rollproof writes"

_Document = TypeVar("_Document", bound=Model)


class Resource(Model):
    """The subject of a statement: a rollout's name, and the digests of the code that the record is about."""

    name: str
    digest: dict[str, str]


class Statement(Model):
    """The payload of a record's DSSE envelope."""

    type: Literal["https://in-toto.io/Statement/v1"] = Field("https://in-toto.io/Statement/v1", alias="_type")
    subject: tuple[Resource, ...]
    predicate_type: Literal["urn:rollproof:record:v1"] = "urn:rollproof:record:v1"
    predicate: Record


class InvalidEnvelopeError(Exception):
    """An envelope that does not verify. `foreign` is set if it has another signer or another kind of payload."""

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
    """Check that `key` signed the envelope, and return the record in it."""
    payload = _verify_envelope(signed, _STATEMENT_TYPE, key)
    try:
        record = Statement.model_validate_json(payload).predicate
    except ValidationError as error:
        # A record from a later release may not fit the model. It is refused by its version, and not called damaged.
        predicate = _parse_object(payload).get("predicate")
        if isinstance(predicate, dict):
            refuse_newer("A record", predicate.get("version"), FORMAT_VERSION)
        raise InvalidEnvelopeError(_UNEXPECTED_PAYLOAD, foreign=True) from error
    refuse_newer("A record", record.version, FORMAT_VERSION)
    return record


def verify_head(signed: bytes, key: Key) -> Head:
    """Check that `key` signed the envelope, and return the head in it."""
    return verify_document(signed, _HEAD_TYPE, key, Head, name="This evidence", max_version=FORMAT_VERSION)


def verify_document(
    signed: bytes, payload_type: str, key: Key, model: type[_Document], *, name: str, max_version: int
) -> _Document:
    """Check that `key` signed the envelope, and parse its payload as `model`.

    The payload must state its version. A version above `max_version` is refused with an error that starts with `name`.
    """
    document = _parse_object(_verify_envelope(signed, payload_type, key))
    if "version" not in document:
        raise InvalidEnvelopeError(_UNEXPECTED_PAYLOAD, foreign=True)
    refuse_newer(name, document["version"], max_version)
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise InvalidEnvelopeError(_UNEXPECTED_PAYLOAD, foreign=True) from error


def read_key_id(signed: bytes) -> str:
    """Return the id of the key that the envelope names as its signer. The signature is not checked."""
    return str(next(iter(_decode(signed).signatures), ""))


def normalize(saved: bytes) -> bytes:
    """Return an envelope's bytes as its signer wrote them, undoing any reformatting by mail or an editor."""
    return _encode(_decode(saved))


def sign(payload: object, payload_type: str, signer: Signer) -> bytes:
    """Return a signed envelope that holds `payload` as JSON."""
    envelope = Envelope(json.dumps(payload, separators=(",", ":")).encode(), payload_type, {})
    envelope.sign(signer)
    return _encode(envelope)


def _encode(envelope: Envelope) -> bytes:
    return json.dumps(envelope.to_dict(), sort_keys=True).encode() + b"\n"


def _parse_object(payload: bytes) -> dict[str, Any]:
    try:
        document = json.loads(payload)
    except (ValueError, RecursionError) as error:
        raise InvalidEnvelopeError(_UNEXPECTED_PAYLOAD, foreign=True) from error
    if not isinstance(document, dict):
        raise InvalidEnvelopeError(_UNEXPECTED_PAYLOAD, foreign=True)
    return document


def _decode(signed: bytes) -> Envelope:
    # Only library code runs in this block. from_dict does not validate, so bad input can raise any of these errors.
    try:
        return Envelope.from_dict(json.loads(signed))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError, SignatureError) as error:
        raise InvalidEnvelopeError("it is not a DSSE envelope") from error


def _verify_envelope(signed: bytes, payload_type: str, key: Key) -> bytes:
    """Check an envelope's form, signer, signature and type, and return its payload.

    A record's digest is the digest of its file, so only the exact bytes that `_encode` produces are accepted.
    """
    parts = signed.split(b'"', _QUOTE_COUNT)
    try:
        signed_type = parts[_TYPE_INDEX].decode()
        key_id = parts[_KEY_ID_INDEX].decode()
        payload = base64.b64decode(parts[_PAYLOAD_INDEX])
        signature = base64.b64decode(parts[_SIGNATURE_INDEX])
    except (IndexError, ValueError) as error:
        raise InvalidEnvelopeError("it is not a DSSE envelope") from error
    values = (base64.b64encode(payload), parts[_TYPE_INDEX], parts[_KEY_ID_INDEX], base64.b64encode(signature))
    if signed != _ENVELOPE_TEMPLATE % values:
        raise InvalidEnvelopeError("its bytes were rewritten after it was signed")
    if key_id != key.keyid:
        raise InvalidEnvelopeError("it is not signed by this chain's key", foreign=True)
    try:
        key.verify_signature(Signature(key_id, signature.hex()), Envelope(payload, signed_type, {}).pae())
    except SignatureError as error:
        raise InvalidEnvelopeError("its signature does not match its content") from error
    if signed_type != payload_type:
        raise InvalidEnvelopeError(f"its type is not {payload_type}", foreign=True)
    return payload
