import stat
import struct
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollproof_evidence import export, readers
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.store import Store
from rollproof_evidence.verification import open_evidence, verify
from tests.support.records import claim

pytestmark = pytest.mark.quick


@pytest.fixture
def archive(tmp_path):
    store = Store(tmp_path / "evidence")
    for step in ("port", "check"):
        store.append(claim(step, blobs=(store.put("log", step.encode() * 100),)))
    with open_evidence(store.folder) as evidence:
        export.write_archive(evidence, tmp_path / "evidence.zip")
    return tmp_path / "evidence.zip"


def verification_code(archive):
    try:
        return verify(archive).code
    except RollproofError as error:
        return error.code


def test_an_archive_verifies_as_its_folder_does_and_is_the_same_each_time(archive, tmp_path):
    assert verify(archive) == verify(tmp_path / "evidence")
    with open_evidence(archive) as evidence:
        export.write_archive(evidence, tmp_path / "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == archive.read_bytes()


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    "name", ["../outside", "/outside", "blobs/../../outside", "blobs\\a", "notes.txt", "head.json"]
)
def test_a_member_that_is_not_an_evidence_file_is_refused(archive, name):
    with zipfile.ZipFile(archive, "a") as zip_file:
        zip_file.writestr(name, "planted")
    assert verification_code(archive) == "BAD_ARCHIVE"


def test_a_link_is_refused(archive):
    link = zipfile.ZipInfo("blobs/" + "0" * 64)
    link.external_attr = stat.S_IFLNK << 16
    with zipfile.ZipFile(archive, "a") as zip_file:
        zip_file.writestr(link, "../../outside")
    assert verification_code(archive) == "BAD_ARCHIVE"


def test_an_oversized_archive_is_refused_before_it_is_read(archive, monkeypatch):
    with zipfile.ZipFile(archive, "a") as zip_file:
        zip_file.writestr("blobs/" + "0" * 64, "")
        zip_file.infolist()[-1].file_size = readers.MAX_ARCHIVE_BYTES
    assert verification_code(archive) == "BAD_ARCHIVE"
    with archive.open("wb") as file:  # A directory of 1 GiB, in a sparse file.
        file.seek(1 << 30)
        file.write(struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, 1 << 30, 0, 0))
    with pytest.raises(RollproofError, match="over the limit"):
        verify(archive)


@settings(max_examples=400)
@given(data=st.data())
def test_a_damaged_archive_is_refused_or_verifies_with_the_same_result(archive, tmp_path, data):
    original = archive.read_bytes()
    offset = int(data.draw(st.floats(0, 1, exclude_max=True)) * len(original))
    changed = original[:offset] + bytes([original[offset] ^ data.draw(st.integers(1, 255))]) + original[offset + 1 :]
    (tmp_path / "damaged.zip").write_bytes(data.draw(st.sampled_from([changed, original[:offset], original[offset:]])))
    if verification_code(tmp_path / "damaged.zip") == "VERIFIED":
        assert verify(tmp_path / "damaged.zip") == verify(archive)
