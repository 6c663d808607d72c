"""Taking secrets out of text before it is hashed or shown."""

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


def redact_text(text: str) -> str:
    """Return text that is safe to print: it has no control characters and no secret that this process knows."""
    redactor = Redactor(os.environ)
    for secret in list(_secrets_seen):
        redactor.add(secret)
    return redactor.clean(plain_text(text).encode()).decode()


class Redactor:
    """Knows the values of secret variables, and the shapes of forge tokens and credentials in URLs."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._secrets: list[bytes] = []
        self.learn(environment)

    def learn(self, environment: Mapping[str, str]) -> None:
        for name, value in environment.items():
            if _SECRET_NAME.search(name) and not _LOCATION_NAME.search(name):
                self.add(value)

    def add(self, secret: str) -> None:
        remember_secret(secret)
        # Text is redacted line by line, so each line of a secret is one.
        lines = {line.strip() for line in secret.encode(errors="surrogateescape").splitlines()}
        long_enough = {line for line in lines if len(line) >= _MIN_SECRET_LENGTH}
        texts = [line.decode(errors="surrogateescape") for line in long_enough]
        in_json = {
            json.dumps(t, ensure_ascii=each)[1:-1].encode(errors="surrogateescape")
            for t in texts
            for each in (True, False)
        }
        self._secrets = sorted({*self._secrets, *long_enough, *in_json}, key=len, reverse=True)

    def clean(self, data: bytes) -> bytes:
        """A line in which colour codes split a secret loses them, since whoever shows it drops them too."""
        data = self._mask(data)
        if (
            len(data.translate(None, _CONTROL_BYTES)) == len(data)
            or self._mask(bare := _INVISIBLE.sub(b"", data)) == bare
        ):
            return data
        lines = ((line, _INVISIBLE.sub(b"", line)) for line in data.splitlines(keepends=True))
        return b"".join(line if (masked := self._mask(bare)) == bare else masked for line, bare in lines)

    def _mask(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, _MASK)
        for shape, replacement in _TOKEN_SHAPES:
            data = shape.sub(replacement, data)
        return data

    def clean_json(self, value: "JsonValue") -> "JsonValue":
        if isinstance(value, str):
            return self.clean(value.encode(errors="backslashreplace")).decode()
        if isinstance(value, list):
            return [self.clean_json(item) for item in value]
        if isinstance(value, dict):
            return {key: self.clean_json(item) for key, item in value.items()}
        return value

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """For a stream: the clean part, and the rest, which may end in the start of a secret."""
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        held = 2048 + (len(self._secrets[0]) if self._secrets else 0)
        if len(data) - end <= _MAX_LINE_LENGTH + held:
            return self.clean(data[:end]), data[end:]
        data = self.clean(data)
        return data[:-held], data[-held:]
