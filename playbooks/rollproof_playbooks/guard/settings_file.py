"""A host's JSON settings, edited so that all but our own entry stays as the user wrote it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rollproof_evidence.errors import RollproofError

_BOM = "\ufeff"


@dataclass(frozen=True)
class SettingsFile:
    text: str
    data: dict[str, Any]

    @classmethod
    def read(cls, path: Path, event: str) -> Self:
        try:
            text = path.read_bytes().decode() if path.exists() else ""
            data = json.loads(text.removeprefix(_BOM).strip() or "{}", object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            raise _unusable(
                path, f"line {error.lineno}: {error.msg}. Comments and trailing commas cannot be kept"
            ) from None
        except UnicodeDecodeError:
            raise _unusable(path, "it is not UTF-8") from None
        except ValueError as error:
            raise _unusable(path, str(error)) from None
        if not isinstance(data, dict) or not isinstance(hooks := data.get("hooks", {}), dict):
            raise _unusable(path, "expected an object, whose `hooks` is an object")
        groups = hooks.get(event, [])
        if not _are_objects(groups) or not all(_are_objects(group.get("hooks", [])) for group in groups):
            raise _unusable(path, f"expected hooks.{event} to be a list of objects, each with a list of `hooks`")
        return cls(text, data)

    def holding(self, data: dict[str, Any]) -> bytes | None:
        """In the file's own indentation and line endings. None if nothing is left in it."""
        if data == self.data:
            return self.text.encode()
        if not data:
            return None
        indentation = re.search(r'\n([ \t]+)"', self.text)
        text = json.dumps(data, indent=indentation[1] if indentation else 2, ensure_ascii=False)
        text += "\n" * (not self.text.endswith("}"))
        text = text.replace("\n", "\r\n") if "\r\n" in self.text else text
        return (_BOM * self.text.startswith(_BOM) + text).encode(errors="backslashreplace")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is there twice, and one would be lost")
        found[key] = value
    return found


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _unusable(path: Path, why: str) -> RollproofError:
    return RollproofError("BAD_HOST_SETTINGS", f"{path}: {why}. Nothing was changed. Mend it, and run this again.")
