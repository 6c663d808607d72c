"""Table tests for the numbered rules in chain.py. Everything is in memory."""

import hashlib

import pytest
from securesystemslib.signer import CryptoSigner

from rollproof_evidence import chain, envelope
from rollproof_evidence.chain import DamagedEvidenceError
from rollproof_evidence.record import FORMAT_VERSION, Head, Record
from tests.support.records import claim

pytestmark = pytest.mark.quick


SIGNER = CryptoSigner.generate_ed25519()
OTHER_SIGNER = CryptoSigner.generate_ed25519()
OTHER_DIGEST = "0" * 64


class RecordFile:
    """A signed record with its file name. By default it correctly follows `after`, or starts the chain."""

    def __init__(self, after=None, *, name=None, signer=SIGNER, **changes):
        position = {
            "version": FORMAT_VERSION,
            "chain": "ours",
            "sequence": after.record.sequence + 1 if after else 1,
            "previous": after.digest if after else None,
        }
        self.record = Record(**dict(claim("check")) | position | changes)
        self.name = name or self.record.file_name
        self.content = envelope.sign_record(self.record, signer)
        self.digest = hashlib.sha256(self.content).hexdigest()


def head_at(last_file, *, signer=SIGNER, **changes):
    """Return the signed head of a chain that ends at `last_file`, or of an empty chain."""
    fields = {
        "version": FORMAT_VERSION,
        "chain": "ours",
        "count": last_file.record.sequence if last_file else 0,
        "last": last_file.digest if last_file else None,
    }
    return envelope.sign_head(Head(**fields | changes), signer)


def verify(signed_head, files):
    key = SIGNER.public_key
    head = chain.verify_head(signed_head, key)
    return chain.check_entries(head, [(file.name, chain.verify_entry(file.name, file.content, key)) for file in files])


FIRST = RecordFile()
SECOND = RecordFile(FIRST)
THIRD = RecordFile(SECOND)

VALID = {
    "rule 4: an empty chain": (head_at(None), []),
    "rule 4: one record": (head_at(FIRST), [FIRST]),
    "rule 4: three records": (head_at(THIRD), [FIRST, SECOND, THIRD]),
    "rule 5: the head is one record behind": (head_at(SECOND), [FIRST, SECOND, THIRD]),
    "rule 5: an empty head is one record behind": (head_at(None), [FIRST]),
}


@pytest.mark.parametrize(("signed_head", "files"), VALID.values(), ids=VALID)
def test_a_chain_that_follows_the_rules_gives_all_its_entries(signed_head, files):
    entries = verify(signed_head, files)
    assert [entry.record for entry in entries] == [file.record for file in files]
    assert [entry.digest for entry in entries] == [file.digest for file in files]


# Most bad records come just after the head's last record. No digest covers them there, so only one rule can object.
# Each row is: the head, the record files, the kind of damage, and the file that is named.
DAMAGED = {
    "rule 1: another key signed the head": (head_at(FIRST, signer=OTHER_SIGNER), [FIRST], "foreign", "head.json"),
    "rule 1: another key signed a record": (
        head_at(FIRST),
        [FIRST, RecordFile(FIRST, signer=OTHER_SIGNER)],
        "foreign",
        "records/000002-check.json",
    ),
    "rule 1: the head changed after it was signed": (head_at(FIRST) + b" ", [FIRST], "changed", "head.json"),
    "rule 1: a record takes the head's place": (FIRST.content, [FIRST], "foreign", "head.json"),
    "rule 1: the head names another chain": (
        head_at(FIRST, chain="theirs"),
        [FIRST],
        "foreign",
        "records/000001-check.json",
    ),
    "rule 1: a later record names another chain": (
        head_at(FIRST),
        [FIRST, RecordFile(FIRST, chain="theirs")],
        "foreign",
        "records/000002-check.json",
    ),
    "rule 2: a file is named for another number": (
        head_at(None),
        [RecordFile(name="000002-check.json")],
        "reordered",
        "records/000002-check.json",
    ),
    "rule 2: a file is named for another step": (
        head_at(None),
        [RecordFile(name="000001-port.json")],
        "reordered",
        "records/000001-port.json",
    ),
    "rule 2: a file's name has no number": (
        head_at(None),
        [RecordFile(name="notes.json")],
        "foreign",
        "records/notes.json",
    ),
    "rule 2: a file's name has another extension": (
        head_at(None),
        [RecordFile(name="000001-check.txt")],
        "foreign",
        "records/000001-check.txt",
    ),
    "rule 2: the first record is left out": (head_at(THIRD), [SECOND, THIRD], "missing", "records/000001-*.json"),
    "rule 2: a middle record is left out": (head_at(THIRD), [FIRST, THIRD], "missing", "records/000002-*.json"),
    "rule 2: a number is used twice": (
        head_at(FIRST),
        [FIRST, RecordFile(FIRST, sequence=1, step="port")],
        "foreign",
        "records/000001-port.json",
    ),
    "rule 3: the first record holds a digest": (
        head_at(None),
        [RecordFile(previous=OTHER_DIGEST)],
        "foreign",
        "records/000001-check.json",
    ),
    "rule 3: a later record holds no digest": (
        head_at(FIRST),
        [FIRST, RecordFile(FIRST, previous=None)],
        "foreign",
        "records/000002-check.json",
    ),
    "rule 3: a record holds the digest of an older record": (
        head_at(SECOND),
        [FIRST, SECOND, RecordFile(SECOND, previous=FIRST.digest)],
        "foreign",
        "records/000003-check.json",
    ),
    "rule 4: the last record is missing": (head_at(THIRD), [FIRST, SECOND], "missing", "records/000003-*.json"),
    "rule 4: every record is missing": (head_at(FIRST), [], "missing", "records/000001-*.json"),
    "rule 4: the head holds another digest": (
        head_at(SECOND, last=OTHER_DIGEST),
        [FIRST, SECOND],
        "foreign",
        "records/000002-check.json",
    ),
    "rule 4: the head holds no digest": (head_at(FIRST, last=None), [FIRST], "foreign", "records/000001-check.json"),
    "rule 5: the head is one record behind and holds another digest": (
        head_at(FIRST, last=OTHER_DIGEST),
        [FIRST, SECOND],
        "foreign",
        "records/000001-check.json",
    ),
    "rule 5: the head is two records behind": (head_at(FIRST), [FIRST, SECOND, THIRD], "changed", "head.json"),
    "rule 5: an empty head is two records behind": (head_at(None), [FIRST, SECOND], "changed", "head.json"),
}


@pytest.mark.parametrize(("signed_head", "files", "damage", "path"), DAMAGED.values(), ids=DAMAGED)
def test_a_broken_rule_names_the_damage_and_the_file(signed_head, files, damage, path):
    with pytest.raises(DamagedEvidenceError) as raised:
        verify(signed_head, files)
    assert raised.value.damage == damage
    assert raised.value.path == path
