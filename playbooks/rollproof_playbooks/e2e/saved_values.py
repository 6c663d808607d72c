"""Values that a flow saves from one result, and puts into later calls as ${NAME}. No I/O."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rollproof_evidence import secret_rules
from rollproof_evidence.text import truncate
from rollproof_playbooks.e2e.expectations import ExpectationError
from rollproof_runtime.client import Exchange

_REFERENCE = re.compile(r"\$\{([\w-]+)\}")
_MAX_SHOWN_LENGTH = 600


class SavedValues:
    def __init__(self, on_secret: Callable[[str], object]) -> None:
        self._values: dict[str, object] = {}
        self._on_secret = on_secret

    def set(self, name: str, value: object, field: str = "") -> None:
        """Save a value. It is a secret if it, or the field that it came from, is named like one."""
        self._values[name] = value
        for label in (name, *field.split(".")):
            self._note_secrets(label, value)

    def save_field(self, name: str, path: str, reply: Exchange) -> None:
        parts = re.sub(r"\[(\d+)\]", r".\1", path).strip(".").split(".")
        for document in list_documents(reply):
            with suppress(LookupError, TypeError, ValueError):
                value = document
                for part in parts:
                    value = value[int(part)] if isinstance(value, list) else value[part]
                if value is not None:
                    self.set(name, value, path)
                    return
        raise ExpectationError(f"There is no {path} to save. {describe_reply(reply)}")

    def save_text(self, name: str, pattern: str, reply: Exchange) -> None:
        match = re.search(pattern, reply.text)
        value = match and match[1 if match.re.groups else 0]
        if value is None:
            raise ExpectationError(f"Nothing to save matches {pattern}. {describe_reply(reply)}")
        self.set(name, value)

    def fill(self, value: Any) -> Any:
        """Replace each ${NAME} that has been saved. A value keeps its type where it is the whole string."""
        if isinstance(value, dict):
            return {key: self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        if not isinstance(value, str):
            return value
        whole = _REFERENCE.fullmatch(value)
        return self._values[whole[1]] if whole and whole[1] in self._values else self.fill_text(value)

    def fill_text(self, text: str, quote: Callable[[str], str] = str) -> str:
        def replace(match: re.Match[str]) -> str:
            if match[1] not in self._values:
                return match[0]
            value = self._values[match[1]]
            return quote(value if isinstance(value, str) else json.dumps(value))

        return _REFERENCE.sub(replace, text)

    def _note_secrets(self, label: str, value: object) -> None:
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else ((label, item) for item in value):
                self._note_secrets(key, item)
        elif isinstance(value, str):
            variable = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]", "_", label)
            for _name, secret in secret_rules.find_in_variables({variable: value}):
                self._on_secret(secret)


def list_documents(reply: Exchange) -> Iterator[Any]:
    """Yield a reply's structured content, and then each JSON document that it has as text."""
    if reply.result:
        yield reply.result
    for text in dict.fromkeys((*reply.text_parts, reply.text)):
        with suppress(ValueError, RecursionError):
            document = json.loads(text)
            if isinstance(document, dict | list):
                yield document


def describe_reply(reply: Exchange) -> str:
    shown = json.dumps(reply.result, ensure_ascii=False) if reply.result and not reply.is_error else reply.text
    return f"It came back with: {truncate(shown, _MAX_SHOWN_LENGTH) or 'no text'}"
