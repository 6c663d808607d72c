"""A host's JSON settings file, edited so that everything but the guard's entry stays as the user wrote it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rollproof_evidence.errors import RollproofError

BAD_HOST_SETTINGS = "BAD_HOST_SETTINGS"

_BOM = "\ufeff"


@dataclass(frozen=True)
class SettingsFile:
    """The file's original text and its parsed content."""

    text: str
    data: dict[str, Any]

    @classmethod
    def read(cls, path: Path, event: str) -> Self:
        """Read the file, and check the structure of its hooks for `event`. A missing file counts as empty."""
        try:
            text = path.read_bytes().decode() if path.exists() else ""
            data = json.loads(text.removeprefix(_BOM).strip() or "{}", object_pairs_hook=_reject_duplicate_keys)
        except json.JSONDecodeError as error:
            problem = f"line {error.lineno}: {error.msg}. Comments and trailing commas cannot be kept"
            raise _unusable_file(path, problem) from None
        except UnicodeDecodeError:
            raise _unusable_file(path, "the file is not UTF-8") from None
        except ValueError as error:
            raise _unusable_file(path, str(error)) from None
        if not isinstance(data, dict) or not isinstance(data.get("hooks", {}), dict):
            raise _unusable_file(path, "expected an object, whose `hooks` is an object")
        groups = data.get("hooks", {}).get(event, [])
        if not _is_list_of_objects(groups) or not all(_is_list_of_objects(group.get("hooks", [])) for group in groups):
            raise _unusable_file(path, f"expected hooks.{event} to be a list of objects, each with a list of `hooks`")
        return cls(text, data)

    def serialize(self, data: dict[str, Any]) -> bytes | None:
        """Return `data` as JSON with this file's indentation and line endings, or None if nothing is left in it."""
        if data == self.data:
            return self.text.encode()
        if not data:
            return None
        indentation = re.search(r'\n([ \t]+)"', self.text)
        text = json.dumps(data, indent=indentation[1] if indentation else 2, ensure_ascii=False)
        if not self.text.endswith("}"):
            text += "\n"
        if "\r\n" in self.text:
            text = text.replace("\n", "\r\n")
        if self.text.startswith(_BOM):
            text = _BOM + text
        return text.encode(errors="backslashreplace")


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} appears twice, and one of its values would be lost")
        mapping[key] = value
    return mapping


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _unusable_file(path: Path, problem: str) -> RollproofError:
    return RollproofError(
        BAD_HOST_SETTINGS, f"{path}: {problem}. Nothing was changed. Fix the file, and run the command again."
    )
