import base64
import hashlib
import json
import shutil
import stat
from pathlib import Path

import jsonschema
import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from securesystemslib.signer import CryptoSigner

from rollproof_evidence import durable, envelope, keys, layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.store import Store
from rollproof_evidence.verification import verify
from tests.support.projects import rollproof
from tests.support.records import HEAD, append_records, claim

pytestmark = pytest.mark.quick


STATEMENT_TYPE = "application/vnd.in-toto+json"


@pytest.fixture
def evidence(tmp_path):
    return append_records(tmp_path / "evidence").folder


def test_an_untouched_chain_verifies(evidence):
    result = verify(evidence)
    assert result.verdict == "PASS"
    assert result.records == 4
    assert result.blobs == 5
    assert result.digest == hashlib.sha256((evidence / "records/000004-review.json").read_bytes()).hexdigest()
    assert stat.S_IMODE(keys.signing_key_path().stat().st_mode) == 0o600


def test_a_record_is_a_dsse_statement_that_plain_ecdsa_verifies(evidence):
    stored = json.loads((evidence / "records/000001-port.json").read_text())
    payload = base64.b64decode(stored["payload"])
    kind = stored["payloadType"].encode()
    signed = b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)
    key = serialization.load_pem_public_key((evidence / "key.pub").read_bytes())
    key.verify(base64.b64decode(stored["signatures"][0]["sig"]), signed, ec.ECDSA(hashes.SHA256()))
    statement = json.loads(payload)
    digest = statement["subject"][0]["digest"]
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert digest["gitCommit"] == HEAD.commit
    assert (evidence / "blobs" / digest["sha256"]).read_bytes() == HEAD.text()


@settings(max_examples=150)
@given(data=st.data())
def test_any_changed_cut_or_dropped_file_is_named(evidence, data):
    path = data.draw(
        st.sampled_from(sorted([*evidence.glob("records/*"), *evidence.glob("blobs/*"), evidence / "head.json"]))
    )
    original = path.read_bytes()
    offset = int(data.draw(st.floats(0, 1, exclude_max=True)) * len(original))
    flipped = original[:offset] + bytes([original[offset] ^ data.draw(st.integers(1, 255))]) + original[offset + 1 :]
    damaged = data.draw(st.sampled_from([flipped, original[:offset], original + b" ", None]))
    try:
        if damaged is None:
            path.unlink()
        else:
            path.write_bytes(damaged)
        result = verify(evidence)
    finally:
        path.write_bytes(original)
    assert result.verdict == "FAIL"
    assert path.match(result.path)


@pytest.fixture
def other_evidence(tmp_path):
    return append_records(tmp_path / "other", ("port", "check", "pr", "review")).folder


@settings(max_examples=150)
@given(data=st.data())
def test_any_swap_within_or_between_rollouts_is_named(evidence, other_evidence, data):
    own, theirs = (
        sorted([*folder.glob("records/*"), *folder.glob("blobs/*"), folder / "head.json"])
        for folder in (evidence, other_evidence)
    )
    first = data.draw(st.sampled_from(own))
    second = data.draw(st.sampled_from(own + theirs))
    first_content = first.read_bytes()
    second_content = second.read_bytes()
    assume(first_content != second_content)
    try:
        first.write_bytes(second_content)
        second.write_bytes(first_content)
        result = verify(evidence)
    finally:
        first.write_bytes(first_content)
        second.write_bytes(second_content)
    # With another chain's head, it is the first record that does not belong.
    blamed = [first, second]
    if first.name == second.name == "head.json":
        blamed.append(evidence / "records/000001-port.json")
    assert result.verdict == "FAIL"
    assert evidence / result.path in blamed


def test_the_first_damage_in_a_long_chain_is_the_one_named(tmp_path):
    records = sorted((append_records(tmp_path / "long", ["check"] * 250).folder / "records").iterdir())
    assert verify(tmp_path / "long").records == 250
    records[240].write_text("changed")
    records[120].write_text("changed")
    records[110].unlink()
    assert verify(tmp_path / "long").path == "records/000111-*.json"


def test_a_record_fits_the_published_schema(evidence):
    published = json.loads((Path(__file__).parents[2] / "docs/record.schema.json").read_text())
    assert published == envelope.Statement.model_json_schema(mode="serialization"), "run ./dev schemas"
    stored = json.loads((evidence / "records/000001-port.json").read_text())
    jsonschema.validate(json.loads(base64.b64decode(stored["payload"])), published)


@pytest.mark.parametrize("generate", [CryptoSigner.generate_ed25519, CryptoSigner.generate_rsa])
def test_a_users_own_key_signs(tmp_path, monkeypatch, generate):
    (tmp_path / "own.pem").write_bytes(generate().private_bytes)
    monkeypatch.setenv("ROLLPROOF_KEY", str(tmp_path / "own.pem"))
    evidence = append_records(tmp_path / "evidence").folder
    (tmp_path / "own.pub").write_text(rollproof("evidence.key")["publicKey"])
    monkeypatch.delenv("ROLLPROOF_KEY")
    assert verify(evidence).verdict == "UNKNOWN"
    assert verify(evidence, tmp_path / "own.pub").verdict == "PASS"


def test_swapped_records_are_reordered(evidence):
    second = evidence / "records/000002-check.json"
    third = evidence / "records/000003-witness.json"
    second_content = second.read_bytes()
    second.write_bytes(third.read_bytes())
    third.write_bytes(second_content)
    result = verify(evidence)
    assert result.code == "EVIDENCE_REORDERED"
    assert result.path == "records/000002-check.json"


@pytest.mark.parametrize("name", ["records/000002-check.json", "records/000005-merge.json"])
def test_a_record_of_another_rollout_is_foreign(evidence, tmp_path, name):
    other_evidence = append_records(tmp_path / "other", ("port", "check", "witness", "review", "merge")).folder
    shutil.copy(other_evidence / name, evidence / name)
    result = verify(evidence)
    assert result.code == "EVIDENCE_FOREIGN"
    assert result.path == name


def test_a_blob_that_no_record_names_is_foreign(evidence):
    (evidence / "blobs" / ("0" * 64)).write_text("planted")
    assert verify(evidence).code == "EVIDENCE_FOREIGN"


def test_a_key_that_came_with_the_evidence_proves_no_origin(evidence, tmp_path):
    elsewhere = {"ROLLPROOF_HOME": str(tmp_path / "reviewer")}
    assert rollproof("evidence.verify", "--dir", evidence, **elsewhere).outcome == (3, "UNTRUSTED_KEY")
    assert not (tmp_path / "reviewer").exists()
    assert rollproof("evidence.verify", "--dir", evidence, "--key", evidence / "key.pub", **elsewhere).exit_code == 0
    assert rollproof("evidence.trust", "--key", evidence / "key.pub", **elsewhere).exit_code == 0
    assert rollproof("evidence.verify", "--dir", evidence, **elsewhere).exit_code == 0


def test_another_signer_than_the_named_one_fails_and_cannot_append(evidence, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "other-user"))
    theirs = append_records(tmp_path / "theirs").folder
    assert verify(theirs, evidence / "key.pub").code == "OTHER_SIGNER"
    with pytest.raises(RollproofError, match="was signed by key"):
        Store(evidence)


def test_a_published_digest_shows_a_chain_swapped_for_an_older_one(evidence, tmp_path):
    shutil.copytree(evidence, tmp_path / "older")
    published = append_records(evidence, ["ready"]).digest
    append_records(evidence, ["merge"])
    assert verify(evidence, expect_head=published).later_records == ("000006-merge.json",)
    assert verify(tmp_path / "older", expect_head=published).code == "DIGEST_NOT_IN_CHAIN"
    assert verify(evidence, expect_head="").code == "DIGEST_NOT_IN_CHAIN"


def test_no_records_prove_nothing(tmp_path):
    assert verify(Store(tmp_path / "new").folder).verdict == "UNKNOWN"
    assert rollproof("evidence.verify", "--dir", tmp_path / "nowhere").outcome == (2, "NO_EVIDENCE")


@pytest.mark.parametrize("moves", range(5))
def test_an_interrupted_append_leaves_a_chain_that_verifies_and_can_be_extended(evidence, monkeypatch, moves):
    allowed = iter(range(moves))
    move = durable.move

    def move_until_full(source, target):
        if next(allowed, None) is None:
            raise OSError("No space left on device")
        move(source, target)

    store = Store(evidence)
    with monkeypatch.context() as patch:
        patch.setattr(durable, "move", move_until_full)
        with pytest.raises(OSError, match="No space"):
            store.append(claim("ci", blobs=(store.put("log", b"new"),)))
    kept = verify(evidence)
    assert kept.verdict == "PASS"
    assert kept.records == (5 if moves == 4 else 4)
    append_records(evidence, ["merge"])
    assert verify(evidence).verdict == "PASS"
    assert verify(evidence).records == kept.records + 1


@pytest.mark.parametrize("payload", [None, [], {}, {"version": 1}, {"predicate": 1}, {"predicate": {"version": 1}}])
@pytest.mark.parametrize(
    ("name", "payload_type"),
    [("head.json", "application/vnd.rollproof.head+json"), ("records/000001-port.json", STATEMENT_TYPE)],
)
def test_a_signed_file_with_other_content_is_foreign(evidence, name, payload_type, payload):
    (evidence / name).write_bytes(envelope.sign(payload, payload_type, keys.load_signer()))
    result = verify(evidence)
    assert result.code == "EVIDENCE_FOREIGN"
    assert result.path == name


def test_a_newer_record_that_does_not_fit_the_model_is_refused_by_name(evidence):
    signed = envelope.sign({"predicate": {"version": 3}}, STATEMENT_TYPE, keys.load_signer())
    (evidence / "records/000001-port.json").write_bytes(signed)
    with pytest.raises(RollproofError, match="format version 3"):
        verify(evidence)


def test_a_newer_format_is_refused_by_name(evidence):
    head = layout.read_chain(evidence).head.model_copy(update={"version": 3})
    (evidence / "head.json").write_bytes(envelope.sign_head(head, keys.load_signer()))
    with pytest.raises(RollproofError, match="format version 3"):
        verify(evidence)
