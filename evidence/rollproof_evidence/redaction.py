"""Remove secrets from text before it is hashed or shown."""

import json
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rollproof_evidence.text import ESCAPE_SEQUENCE, plain_text

if TYPE_CHECKING:
    from pydantic import JsonValue

_MASK = b"[redacted]"
_MIN_SECRET_LENGTH = 8
_MAX_LINE_LENGTH = 1 << 16
_CONTROL_BYTES = bytes(code for code in range(32) if code not in b"\t\n\r")
_INVISIBLE = re.compile(rb"%b|[%b]" % (ESCAPE_SEQUENCE.encode(), _CONTROL_BYTES))
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)|_(KEY|PAT|PASS)$",
    re.IGNORECASE,
)
_LOCATION_NAME = re.compile(r"_(FILE|PATH|DIR|URL)$", re.IGNORECASE)
# Separate patterns, each with a literal start, are scanned many times faster than one alternation.
_TOKEN_SHAPES = (
    (re.compile(rb"gh[pousr]_[A-Za-z0-9]{30,}"), _MASK),
    (re.compile(rb"github_pat_[A-Za-z0-9_]{30,}"), _MASK),
    (re.compile(rb"(https?://)[^/\s@\"']{1,1024}@"), rb"\1" + _MASK + b"@"),
    (re.compile(rb"://[^/\s:@\"']{0,256}:[^/\s@\"']{1,1024}@"), b"://" + _MASK + b"@"),
)

_secrets_seen: set[str] = set()
"""Every secret that this process has handled, whatever its source."""


def remember_secret(secret: str) -> None:
    """Keep a secret out of every later error message, debug line and crash log of this process."""
    _secrets_seen.add(secret)


def remember_secrets_in(environment: Mapping[str, str]) -> None:
    """Remember the value of every variable whose name suggests a secret."""
    for secret in _find_secrets(environment):
        remember_secret(secret)


def _find_secrets(environment: Mapping[str, str]) -> list[str]:
    return [
        value for name, value in environment.items() if _SECRET_NAME.search(name) and not _LOCATION_NAME.search(name)
    ]


def redact_text(text: str) -> str:
    """Return text that is safe to print: it has no control characters and no secret that this process knows."""
    redactor = Redactor(os.environ)
    for secret in list(_secrets_seen):
        redactor.add(secret)
    return redactor.clean(plain_text(text).encode()).decode()


class Redactor:
    """A filter that masks the values of secret variables, forge tokens and credentials in URLs."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._secrets: list[bytes] = []
        self.add_from_environment(environment)

    def add_from_environment(self, environment: Mapping[str, str]) -> None:
        """Add the value of every variable whose name suggests a secret."""
        for secret in _find_secrets(environment):
            self.add(secret)

    def add(self, secret: str) -> None:
        """Mask this secret in all later text, both as it is and as JSON escapes it."""
        remember_secret(secret)
        forms = set(self._secrets)
        # Text is redacted line by line, so each line of a secret counts as a secret of its own.
        for line in map(bytes.strip, secret.encode(errors="surrogateescape").splitlines()):
            if len(line) < _MIN_SECRET_LENGTH:
                continue
            forms.add(line)
            for ensure_ascii in (True, False):
                quoted = json.dumps(line.decode(errors="surrogateescape"), ensure_ascii=ensure_ascii)
                forms.add(quoted[1:-1].encode(errors="surrogateescape"))
        self._secrets = sorted(forms, key=len, reverse=True)

    def clean(self, data: bytes) -> bytes:
        """Return `data` with its secrets masked.

        If colour codes split a secret, that line loses its codes. Whatever shows the line drops them too, and
        would otherwise reveal the secret.
        """
        data = self._mask(data)
        has_control_bytes = len(data.translate(None, _CONTROL_BYTES)) != len(data)
        if not has_control_bytes:
            return data
        visible = _INVISIBLE.sub(b"", data)
        if self._mask(visible) == visible:
            return data
        return b"".join(map(self._mask_split_secrets, data.splitlines(keepends=True)))

    def _mask_split_secrets(self, line: bytes) -> bytes:
        visible = _INVISIBLE.sub(b"", line)
        masked = self._mask(visible)
        return line if masked == visible else masked

    def _mask(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, _MASK)
        for shape, replacement in _TOKEN_SHAPES:
            data = shape.sub(replacement, data)
        return data

    def clean_json(self, value: "JsonValue") -> "JsonValue":
        """Return a JSON value with the secrets in its strings masked. Keys are left as they are."""
        if isinstance(value, str):
            return self.clean(value.encode(errors="backslashreplace")).decode()
        if isinstance(value, list):
            return [self.clean_json(item) for item in value]
        if isinstance(value, dict):
            return {key: self.clean_json(item) for key, item in value.items()}
        return value

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Split a stream's data into a cleaned part and a remainder, which may end with the start of a secret."""
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        longest_secret = len(self._secrets[0]) if self._secrets else 0
        held_back = 2048 + longest_secret
        if len(data) - end <= _MAX_LINE_LENGTH + held_back:
            return self.clean(data[:end]), data[end:]
        data = self.clean(data)
        return data[:-held_back], data[-held_back:]
