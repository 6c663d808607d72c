import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollproof_evidence.redaction import Redactor
from rollproof_evidence.store import Store
from tests.support.records import claim

pytestmark = pytest.mark.quick


SECRET = "s3cr3t-value-0123"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"a {SECRET} b", "a [redacted] b"),
        ("ghp_" + "x" * 36, "[redacted]"),
        ("https://user:hunter2@example.test/x", "https://[redacted]@example.test/x"),
        ("second line of a key", "[redacted]"),
        ("/run/token-file false http://127.0.0.1:80/a@b", "/run/token-file false http://127.0.0.1:80/a@b"),
    ],
)
def test_secrets_are_masked_and_other_text_is_kept(text, expected):
    variables = {
        "NPM_TOKEN": SECRET,
        "DEPLOY_KEY": "first line of a key\nsecond line of a key",
        "TOKEN_FILE": "/run/token-file",
        "USE_TOKEN": "false",
    }
    assert Redactor(variables).clean(text.encode()).decode() == expected


@given(padding=st.sampled_from([0, 10, 67_590, 70_000]), cuts=st.lists(st.integers(0, 60), max_size=6))
def test_a_secret_split_across_reads_is_removed(tmp_path, monkeypatch, padding, cuts):
    monkeypatch.setenv("API_KEY", SECRET)
    store = Store(tmp_path / "evidence")
    text = b"x" * padding + f"{SECRET} and {SECRET}\nend".encode()
    edges = [0, *sorted(padding + cut for cut in cuts), len(text)]
    with store.writer("log") as writer:
        for start, end in pairwise(edges):
            writer.write(text[start:end])
        blob = writer.finish()
    assert store.path(blob).read_bytes() == text.replace(SECRET.encode(), b"[redacted]")


def test_a_records_own_text_is_redacted(tmp_path, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", SECRET)
    claim_with_secrets = claim(summary=SECRET, commands=(f"curl {SECRET}",), details={"deep": [{"text": SECRET}]})
    assert SECRET not in Store(tmp_path / "evidence").append(claim_with_secrets).record.model_dump_json()


def test_a_secret_is_found_through_colour_codes_and_json_escapes():
    redactor = Redactor({"DB_PASSWORD": 'Grüße"12345678'})
    coloured = '\033[1mkept\033[m\nis Grü\033[01;31m\033[Kße"1234\033[m5678\n'.encode()
    assert redactor.clean(coloured) == b"\033[1mkept\033[m\nis [redacted]\n"
    assert redactor.clean(json.dumps(['Grüße"12345678']).encode()) == b'["[redacted]"]'
