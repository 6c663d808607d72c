"""A chain that more than one key has signed."""

import pytest

from rollproof_evidence import envelope, keys, layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.store import Store
from rollproof_evidence.verification import verify
from tests.support.records import append_records, claim

pytestmark = pytest.mark.quick


@pytest.fixture
def evidence(tmp_path, monkeypatch):
    """A chain of another user's. The current user has not trusted their key yet."""
    folder = append_records(tmp_path / "evidence").folder
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "second"))
    return folder


def take_over(evidence):
    keys.trust_key(evidence / "key.pub")
    store = Store(evidence, takes_over=True)
    store.append(claim())
    return store


def test_only_a_trusted_keys_chain_is_taken_over(evidence):
    with pytest.raises(RollproofError, match="not trusted"):
        Store(evidence, takes_over=True)
    store = take_over(evidence)

    result = verify(evidence)

    assert result.verdict == "PASS"
    assert [(signed.first, signed.last) for signed in result.signers] == [(1, 4), (5, 6)]
    assert [record.version for record in store.records] == [1, 1, 1, 1, 2, 1]
    assert layout.read_chain(evidence).head.version == 2


def test_a_reader_must_trust_every_signer(evidence, tmp_path, monkeypatch):
    second_key = evidence / layout.later_key_name(take_over(evidence).key_id)
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "reader"))

    assert verify(evidence, second_key).code == "UNTRUSTED_KEY"
    assert verify(evidence, evidence / "key.pub").code == "OTHER_SIGNER"
    keys.trust_key(evidence / "key.pub")
    assert verify(evidence).code == "UNTRUSTED_KEY"
    assert verify(evidence, second_key).code == "VERIFIED"


@pytest.mark.parametrize("name", ["records/000004-review.json", "head.json"])
def test_a_later_key_cannot_sign_for_the_time_before_its_takeover(evidence, name):
    before = layout.read_chain(evidence)
    (evidence / "keys").mkdir()
    signer = keys.load_signer()
    (evidence / layout.later_key_name(signer.public_key.keyid)).write_bytes(keys.public_pem(signer))
    signed = (
        envelope.sign_head(before.head, signer)
        if name == "head.json"
        else envelope.sign_record(before.records[-1], signer)
    )
    (evidence / name).write_bytes(signed)

    assert verify(evidence).code == "EVIDENCE_FOREIGN"
