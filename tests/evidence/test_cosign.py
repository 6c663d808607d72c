import base64
import json
import shutil
import subprocess

import pytest

from tests.support.programs import search_path
from tests.support.records import HEAD, append_records


def test_cosign_verifies_a_record_and_rejects_a_changed_one(tmp_path):
    if not (cosign := shutil.which("cosign", path=search_path())):
        pytest.skip("cosign is not installed: see tests/programs/install")
    evidence = append_records(tmp_path / "evidence").folder

    def is_accepted(record, subject=HEAD.text()):  # noqa: B008
        flags = ["--key", evidence / "key.pub", "--signature", record, "--type", "urn:rollproof:record:v1"]
        (tmp_path / "subject.txt").write_bytes(subject)
        argv = [
            cosign,
            "verify-blob-attestation",
            *flags,
            "--insecure-ignore-tlog",
            "--offline",
            tmp_path / "subject.txt",
        ]
        return subprocess.run(argv, capture_output=True, check=False).returncode == 0

    records = sorted((evidence / "records").iterdir())
    assert all(map(is_accepted, records))
    assert is_accepted(records[0], b"another commit") is False
    stored = json.loads(records[0].read_text())
    stored["payload"] = base64.b64encode(base64.b64decode(stored["payload"]).replace(b"PASS", b"FAIL")).decode()
    records[0].write_text(json.dumps(stored))
    assert not is_accepted(records[0])
