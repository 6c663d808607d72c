"""Remove secrets from text before it is hashed or shown."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from rollproof_evidence import secret_rules
from rollproof_evidence.text import ESCAPE_SEQUENCE, plain_text, truncate

if TYPE_CHECKING:
    from pydantic import JsonValue

_MASK = b"[redacted]"
_MIN_CUT_LENGTH = 16
_MAX_LINE_LENGTH = 1 << 16
_CONTROL_BYTES = bytes(code for code in range(32) if code not in b"\t\n\r")
_INVISIBLE = re.compile(rb"%b|[%b]" % (ESCAPE_SEQUENCE.encode(), _CONTROL_BYTES))

_secrets_seen: set[str] = set()
"""Every secret that this process has handled, whatever its source."""


def remember_secret(secret: str) -> None:
    """Keep a secret out of every later error message, debug line and crash log of this process."""
    _secrets_seen.add(secret)


def remember_secrets_in(environment: Mapping[str, str]) -> None:
    """Remember every secret that an environment holds."""
    for _name, secret in secret_rules.find_in_variables(environment):
        remember_secret(secret)


def create_process_redactor() -> "Redactor":
    """Return a redactor for every secret that this process knows."""
    redactor = Redactor(os.environ)
    for secret in list(_secrets_seen):
        redactor.add(secret)
    return redactor


def redact_text(text: str) -> str:
    """Return text that is safe to print: it has no control characters and no secret that this process knows."""
    return create_process_redactor().clean(plain_text(text).encode()).decode()


def quote_start(text: str, length: int = 300) -> str:
    """Return the start of another program's text. It is redacted first, because a secret that is cut is not found."""
    return truncate(redact_text(text[: length + secret_rules.MAX_KEY_BYTES]), length)


class Redactor:
    """A filter that masks known secrets in their usual encodings, and whatever has the shape of a secret."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._names_by_secret: dict[str, str] = {}
        self._forms: list[bytes] = []
        """Every encoding of every secret, longest first."""
        self.add_from_environment(environment)

    @property
    def secrets(self) -> list[str]:
        return list(self._names_by_secret)

    def add_from_environment(self, environment: Mapping[str, str]) -> None:
        """Add every secret that an environment holds."""
        for name, secret in secret_rules.find_in_variables(environment):
            self.add(secret, name)

    def add(self, secret: str, name: str = "token") -> None:
        """Mask this secret in all later text. `name` says where it is from, and may be shown."""
        if secret not in self._names_by_secret:
            remember_secret(secret)
            self._names_by_secret[secret] = name
            self._forms = sorted({*self._forms, *secret_rules.list_encodings(secret)}, key=len, reverse=True)

    def sparing(self, names: Collection[str]) -> "Redactor":
        """Return a redactor that leaves these names whole, as it must if a password is also the name of a check."""
        spared = {secret for secret in self._names_by_secret if any(secret in name for name in names)}
        if not spared:
            return self
        redactor = Redactor({})
        for secret, name in self._names_by_secret.items():
            if secret not in spared:
                redactor.add(secret, name)
        return redactor

    def find_known(self, data: bytes) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the text of each known secret in the data, unless its value is an ordinary word."""
        for secret, name in self._names_by_secret.items():
            for line in map(str.strip, secret.splitlines()):
                # One line of a secret such as a JSON key file may be ordinary text too.
                is_telling = line == secret.strip() or secret_rules.looks_random(secret_rules.encode(line))
                if is_telling and not secret_rules.is_ordinary_text(line):
                    yield from ((name, form) for form in secret_rules.list_encodings(line) if form in data)

    def clean_excerpt(self, text: str) -> str:
        """Mask the secrets in text that was cut from a stream, and so may start or end in the middle of one."""
        data = self.clean(text.encode(errors="replace"))
        for form in self._forms:
            for length in range(min(len(form) - 1, len(data)), secret_rules.MIN_SECRET_LENGTH - 1, -1):
                if data.startswith(form[-length:]):
                    data = _MASK + data[length:]
                if data.endswith(form[:length]):
                    data = data[:-length] + _MASK
        return data.decode(errors="replace")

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

    def _mask_cut_secrets(self, data: bytes) -> bytes:
        """Mask the start of a secret whose end was cut off, as it is where a summary quotes part of a reply."""
        for secret in map(secret_rules.encode, self._names_by_secret):
            start = secret[:_MIN_CUT_LENGTH]
            while len(secret) > len(start) and (position := data.find(start)) >= 0 and secret_rules.looks_random(start):
                length = len(os.path.commonprefix([secret, data[position : position + len(secret)]]))  # noqa: RUF071
                data = data[:position] + _MASK + data[position + length :]
        return data

    def _mask_split_secrets(self, line: bytes) -> bytes:
        visible = _INVISIBLE.sub(b"", line)
        masked = self._mask(visible)
        return line if masked == visible else masked

    def _mask(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, _MASK)
        pieces = []
        position = 0
        for found in sorted(secret_rules.find_by_shape(data), key=lambda found: found.start):
            if found.start >= position:
                pieces += [data[position : found.start], _MASK]
            position = max(position, found.end)
        return b"".join([*pieces, data[position:]])

    def clean_json(self, value: "JsonValue") -> "JsonValue":
        """Return a JSON value with the secrets in its strings masked. Keys are left as they are."""
        if isinstance(value, str):
            return self._mask_cut_secrets(self.clean(value.encode(errors="backslashreplace"))).decode(errors="replace")
        if isinstance(value, list):
            return [self.clean_json(item) for item in value]
        if isinstance(value, dict):
            return {key: self.clean_json(item) for key, item in value.items()}
        return value

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Split a stream's data into a cleaned part and a remainder, which may end with the start of a secret."""
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        # A private key is recognised only as a whole, so its lines wait for its last line.
        key_start = data.rfind(b"-----BEGIN ", max(0, end - secret_rules.MAX_KEY_BYTES), end)
        is_key = key_start >= 0 and secret_rules.PRIVATE_KEY_START.match(data, key_start)
        if is_key and data.find(b"-----END ", key_start, end) < 0:
            end = data.rfind(b"\n", 0, key_start) + 1
        longest_secret = len(self._forms[0]) if self._forms else 0
        held_back = 2048 + longest_secret
        if len(data) - end <= _MAX_LINE_LENGTH + held_back:
            return self.clean(data[:end]), data[end:]
        data = self.clean(data)
        return data[:-held_back], data[-held_back:]
