import base64
import html
import json
from itertools import pairwise
from urllib.parse import quote, quote_plus
from xml.sax import saxutils

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollproof_evidence import secret_rules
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


@pytest.mark.parametrize(
    "name",
    [
        *("MYSQL_PWD", "DB_PW", "PGPASSWORD", "SMTP_PASS", "API_KEYS", "APIKEY2", "SECRET_KEY_BASE", "SENTRY_DSN"),
        *("AUTHORIZATION", "NPM_CONFIG__AUTH", "REDISCLI_AUTH", "SESSION_COOKIE", "SLACK_WEBHOOK_URL"),
    ],
)
def test_the_names_that_people_give_secrets_are_known(name):
    assert Redactor({name: SECRET}).clean(SECRET.encode()) == b"[redacted]"


@pytest.mark.parametrize(
    "name", ["PWD", "OLDPWD", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "KEYBOARD", "TOKEN_URL", "BYPASS"]
)
def test_other_variables_are_not_secrets(name):
    assert Redactor({name: SECRET}).clean(SECRET.encode()) == SECRET.encode()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AUTHORIZATION", f"Bearer {SECRET}"),
        ("API_KEYS", f"first-key-000,{SECRET}"),
        ("DATABASE_URL", f"postgres://app:{SECRET}@db/app"),
        ("DATABASE_URL", f"postgres://db/app?user=app&password={SECRET}"),
        ("STORAGE", f"AccountName=a;AccountKey={SECRET};Other=b"),
    ],
)
def test_a_secret_inside_a_variable_is_masked_by_itself(name, value):
    assert Redactor({name: value}).clean(SECRET.encode()) == b"[redacted]"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GET /x?user=a&access_token=sunshine&b=1", "GET /x?user=a&access_token=[redacted]&b=1"),
        ("Server=db;Password=sunshine;", "Server=db;Password=[redacted];"),
        ("host=db password=k3y9Zq77x", "host=db password=[redacted]"),
        ("redis://:sunshine@cache", "redis://[redacted]@cache"),
        ("connect(user=user, password=password)", "connect(user=user, password=password)"),
        ("ssh://git@host/x?token=${TOKEN}", "ssh://git@host/x?token=${TOKEN}"),
    ],
)
def test_a_password_is_known_by_its_place(text, expected):
    assert Redactor({}).clean(text.encode()).decode() == expected


@given(
    secret=st.text("abcXYZ019 &<>\"'/+=ü", min_size=12, max_size=90).map(lambda text: f"k{text}9"),
    cut=st.integers(0, 2),
)
def test_a_secret_is_masked_in_the_usual_encodings(secret, cut):
    redactor = Redactor({"API_KEY": secret})
    exact_forms = (html.escape(secret), saxutils.escape(secret), quote(secret), quote_plus(secret))

    for form in exact_forms:
        assert redactor.clean(form.encode()) == b"[redacted]"
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        cleaned = redactor.clean(encode(b"user:"[cut:] + secret.encode() + b"\n"))
        assert len(cleaned.replace(b"[redacted]", b"")) <= 14


@given(size=st.integers(1, 200))
def test_a_private_key_is_masked_however_it_is_split(tmp_path, size):
    key = (
        "-----BEGIN RSA "
        + "PRIVATE KEY-----\n"
        + ("MIIE" * 16 + "\n") * 4
        + "MIIEMIIE==\n-----END RSA PRIVATE KEY-----\n"
    )
    store = Store(tmp_path / "evidence")
    with store.writer("log") as writer:
        for start in range(0, len(key), size):
            writer.write(key[start : start + size].encode())
        blob = writer.finish()

    assert b"MIIE" not in store.path(blob).read_bytes()


def test_the_part_of_a_secret_at_the_edge_of_an_excerpt_is_masked():
    assert Redactor({"API_KEY": SECRET}).clean_excerpt(f"{SECRET[4:]} and {SECRET[:-3]}") == "[redacted] and [redacted]"


@pytest.mark.parametrize(
    ("text", "is_certain"),
    [
        ("postgres://app:Xk9$mP2vLq7zR4@db", True),
        ("postgres://app:qWmZxKpLrTnVbHsJ@db", True),
        ("Server=db;Password=Zr7*kQ2mW9xT;", True),
        ("postgres://app:$DB_PASSWORD2@db", False),
        ("postgres://app:myDatabasePassword@db", False),
        ("f(token=sha256(data), password=keys2[0])", False),
        ("token=" + "a_" * 200 + "b1", False),
    ],
)
def test_a_password_is_told_from_a_placeholder_and_from_code(text, is_certain):
    assert any(found.is_certain for found in secret_rules.find_by_shape(text.encode())) is is_certain


def test_a_secret_that_a_summary_cuts_off_is_masked():
    assert Redactor({"API_KEY": SECRET * 2}).clean_json(f"Got {SECRET}s3cr… and more") == "Got [redacted]… and more"
