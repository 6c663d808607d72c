"""What counts as a secret: the names of variables that hold one, the shapes of tokens, and their encodings. No I/O."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, quote_plus

MIN_SECRET_LENGTH = 8
MAX_KEY_BYTES = 16_000
PRIVATE_KEY_START = re.compile(rb"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY( BLOCK)?-----")

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|(API|ACCESS|PRIVATE|ACCOUNT)_?KEY)S?\d*(_|$)"
    r"|(^|_)(AUTH|AUTHORIZATION|BEARER|COOKIES?|CREDS|DSN|JWT|PASS|PAT|PW|WEBHOOK|AUTH_HEADER)\d*$"
    r"|_(PWD|KEYS?\d*|KEY_BASE|KEY_B(ASE)?64)$",
    re.IGNORECASE,
)
_LOCATION_NAME = re.compile(r"_(FILE|PATH|DIR|URL|URI|ENDPOINT|HOST)$", re.IGNORECASE)
_WEBHOOK_NAME = re.compile(r"(WEBHOOK|DEPLOY_HOOK)\w*_UR[LI]$", re.IGNORECASE)
_PLACEHOLDER = re.compile(rb"^([<{(\[]|\$[A-Za-z_]\w*$|\*+$)|\$[{(]|\{\{|\{\w*\}|%s|\.\.\.|EXAMPLE")
_CALL_OR_INDEX = re.compile(rb"[A-Za-z_][\w.]*[(\[]")
_BASE64_LINE_LENGTH = 76

# Each pattern starts with literal text, which is scanned for many times faster than an alternation.
_TOKEN_PATTERNS = (
    ("github-token", rb"gh[pousr]_[A-Za-z0-9]{30,}"),
    ("github-token", rb"github_pat_[A-Za-z0-9_]{30,}"),
    ("gitlab-token", rb"glpat-[\w.-]{20,}"),
    ("api-key", rb"sk-(?<![A-Za-z0-9]sk-)(?:(?:proj|ant|svcacct|admin|or-v1)-[\w-]{32,}|[A-Za-z0-9]{32,})"),
    ("stripe-key", rb"sk_live_[A-Za-z0-9]{20,}"),
    ("aws-key", rb"AKIA(?<![A-Za-z0-9+/]AKIA)(?![A-Z0-9]{9}EXAMPLE)[A-Z0-9]{16}\b"),
    ("google-key", rb"AIza(?<![A-Za-z0-9+/]AIza)[\w-]{35}(?![\w-])"),
    ("slack-token", rb"xox[abeprs]-\d{5,}-[A-Za-z0-9-]{10,}"),
    ("slack-webhook", rb"hooks\.slack\.com/services/T\w+/B\w+/\w{20,}"),
    ("npm-token", rb"npm_[A-Za-z0-9]{36}\b"),
    ("pypi-token", rb"pypi-AgE[\w-]{50,}"),
    ("hugging-face-token", rb"hf_(?<!\whf_)[A-Za-z]{34}\b"),
)
_TOKENS = tuple((kind, re.compile(pattern)) for kind, pattern in _TOKEN_PATTERNS)
_URL_CREDENTIALS = re.compile(rb"://(?P<user>[^/\s:@\"']{0,1024})(?::(?P<password>[^/\s@\"']{1,1024}))?@")
_PARAMETER_NAMES = ("password", "passwd", "pwd", "secret", "token", "apikey", "api_key", "api-key", "accountkey")
_PARAMETER = re.compile(
    rb"=(?i:%b)(?P<value>[^\s&;\"'`\\,)]{1,1024})"
    % b"|".join(b"(?<=%b=)" % name.encode() for name in (*_PARAMETER_NAMES, "accesskey", "&sig", "[?&]key"))
)
_STARTS_PARAMETER = re.compile(rb"[?&;][\w-]*\Z")
_KEY_LINE = re.compile(rb"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/]{7,}=*|(?<=\\n)[A-Za-z0-9+/]{8,}=*")


class FoundSecret(NamedTuple):
    """A secret that was recognised by its shape, and where it is."""

    kind: str
    start: int
    end: int
    is_certain: bool = True
    """False for text in a secret's place that may be an example, such as the password in `user:password@host`."""


def find_in_variables(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each secret in an environment."""
    for name, value in environment.items():
        if _WEBHOOK_NAME.search(name) or (_SECRET_NAME.search(name) and not _LOCATION_NAME.search(name)):
            yield name, value
            # The value may be a list of keys, or a header such as "Bearer KEY".
            yield from ((name, part) for part in re.split(r"[ ,;]+", value) if looks_random(encode(part)))
        elif "://" in value or "=" in value:
            data = encode(value)
            for found in _find_passwords(data):
                text = data[found.start : found.end].decode(errors="surrogateescape")
                password = text.partition(":")[2] if found.kind == "url-password" and ":" in text else text
                if found.is_certain or (password != text and not is_ordinary_text(password)):
                    yield name, password


def find_by_shape(data: bytes) -> Iterator[FoundSecret]:
    """Yield each token, private key and password in the data. They come in no order, and may overlap."""
    for kind, pattern in _TOKENS:
        for match in pattern.finditer(data):
            yield FoundSecret(kind, *match.span())
    yield from _find_passwords(data)
    for header in PRIVATE_KEY_START.finditer(data):
        limit = header.end() + MAX_KEY_BYTES
        footer = data.find(b"-----END", header.end(), limit)
        lines = list(_KEY_LINE.finditer(data, header.end(), limit if footer < 0 else footer))
        # Code that only names the header has no long line of base64 soon after it.
        if any(len(line[0]) >= 60 and line.start() < header.end() + 200 for line in lines[:10]):
            yield from (FoundSecret("private-key", *line.span()) for line in lines if footer >= 0 or len(line[0]) >= 60)


def looks_random(value: bytes) -> bool:
    """Return whether a value is unlikely to be a word, a number, a path, a placeholder or a piece of code."""
    if len(value) < MIN_SECRET_LENGTH or _PLACEHOLDER.search(value):
        return False
    has_letters_and_digits = re.search(rb"[A-Za-z]", value) and re.search(rb"[0-9]", value)
    changes_case_often = len(re.findall(rb"[a-z][A-Z]", value)) >= max(3, len(value) / 5)
    return bool(has_letters_and_digits or changes_case_often)


def is_ordinary_text(value: str) -> bool:
    """Return whether a secret's value may well occur by chance: one short word, a number or a path."""
    return re.fullmatch(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|[\d.]{1,12}|(/[\w.-]+){2,}", value) is not None


@lru_cache(maxsize=1024)
def list_encodings(secret: str) -> frozenset[bytes]:
    """Return the forms that a secret takes in logs and reports: plain, JSON, XML, URL and base64."""
    forms: set[bytes] = set()
    # Text is redacted line by line, so each line of a secret counts as a secret of its own.
    for line in map(str.strip, secret.splitlines()):
        data = encode(line)
        if len(data) < MIN_SECRET_LENGTH or data.startswith((b"-----BEGIN ", b"-----END ")):
            continue
        texts = {line, quote(data), quote(data, safe=""), quote(data, safe="!*'()"), quote_plus(data)}
        for ensure_ascii in (True, False):
            escaped = json.dumps(line, ensure_ascii=ensure_ascii)[1:-1]
            texts |= {escaped, escaped.replace("/", "\\/")}
        xml = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        for quotation_mark in ('"', "&quot;", "&#34;"):
            for apostrophe in ("'", "&apos;", "&#39;", "&#x27;"):
                texts.add(xml.replace('"', quotation_mark).replace("'", apostrophe))
        forms.update(map(encode, texts))
    if forms:
        forms.update(_list_base64_forms(encode(secret.strip())))
    return frozenset(forms)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _list_base64_forms(data: bytes) -> Iterator[bytes]:
    """Yield the base64 characters that depend on the secret alone, for each of its three possible alignments."""
    for offset, first in ((0, 0), (1, 2), (2, 3)):
        form = base64.b64encode(bytes(offset) + data)[first : (offset + len(data)) * 8 // 6]
        yield from (form, form.replace(b"+", b"-").replace(b"/", b"_"))
        if offset == 0:  # The base64 program wraps its output.
            lines = (form[start : start + _BASE64_LINE_LENGTH] for start in range(0, len(form), _BASE64_LINE_LENGTH))
            yield from (line for line in lines if len(line) >= MIN_SECRET_LENGTH)


def _find_passwords(data: bytes) -> Iterator[FoundSecret]:
    """Yield the credentials in URLs, query strings and connection strings."""
    for match in _URL_CREDENTIALS.finditer(data):
        is_http = data.endswith((b"http", b"https"), 0, match.start())
        if match["password"] or (is_http and match["user"]):
            is_certain = looks_random(match["password"]) if match["password"] else _is_long_and_random(match["user"])
            yield FoundSecret("url-password", match.start("user"), match.end() - 1, is_certain)
    for match in _PARAMETER.finditer(data):
        value = match["value"]
        is_parameter = _STARTS_PARAMETER.search(data, max(0, match.start() - 40), match.start())
        if is_parameter and not _PLACEHOLDER.search(value):
            yield FoundSecret("password", *match.span("value"), is_certain=looks_random(value))
        elif looks_random(value) and not _is_code(value):
            yield FoundSecret("password", *match.span("value"))


def _is_code(value: bytes) -> bool:
    """Return whether a value is an expression, as it is in `connect(password=args.password2)`."""
    is_name = all(re.fullmatch(rb"[A-Za-z]*\d?", part) for part in re.split(rb"[._]", value))
    return is_name or _CALL_OR_INDEX.match(value) is not None


def _is_long_and_random(value: bytes) -> bool:
    return len(value) >= 20 and looks_random(value)
