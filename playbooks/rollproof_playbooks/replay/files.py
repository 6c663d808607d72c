"""Replay's own JSON files, and the text files that users hand it."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError, refuse_newer
from rollproof_evidence.model import Model
from rollproof_runtime import documents

FORMAT_VERSION = 1
MAX_FILE_BYTES = 512 << 20

M = TypeVar("M", bound=BaseModel)


class DigestedModel(Model):
    """Carries the digest of everything else in it, so that an edit shows."""

    digest: str = ""

    def content_digest(self) -> str:
        # With no defaults in it, a key that a later version adds leaves older digests as they are.
        return json_digest(self.model_dump(mode="json", exclude={"digest"}, exclude_defaults=True))

    def with_digest(self) -> Self:
        return self.model_copy(update={"digest": self.content_digest()})


def json_digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def resolve_path(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def portable_path(folder: Path, path: Path, *, within: Path) -> str:
    """Relative if both are `within` a folder that may be checked out elsewhere."""
    return os.path.relpath(path, folder) if folder.is_relative_to(within) and path.is_relative_to(within) else str(path)


def read_bytes(path: Path, code: str) -> bytes:
    return documents.read_at_most(path, code, MAX_FILE_BYTES)


def read_text(path: Path, code: str) -> str:
    """The same text whether it was saved with a byte order mark and CRLF, or not."""
    try:
        text = read_bytes(path, code).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RollproofError(code, f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise RollproofError(code, f"{path}: it holds a NUL character. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_rows(model: type[M], path: Path, code: str) -> list[M]:
    """From a JSON list, one JSON object, or JSON Lines."""
    return [_validate(model, row, where, code) for where, row in _iter_rows(path, code)]


def load(model: type[M], path: Path, code: str) -> M:
    data = _parse_json(read_text(path, code), path, 0, code)
    refuse_newer(str(path), data.get("version") if isinstance(data, dict) else None, FORMAT_VERSION)
    return _validate(model, data, str(path), code)


def save(model: BaseModel, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with durable.replacing(path) as file:
        file.write(json.dumps(model.model_dump(mode="json", exclude_none=True), indent=2).encode() + b"\n")


def _iter_rows(path: Path, code: str) -> Iterator[tuple[str, Any]]:
    text = read_text(path, code)
    lines = [(number, line) for number, line in enumerate(text.split("\n")) if line.strip()]
    if not lines:
        raise RollproofError(code, f"{path} is empty.")
    if lines[0][1].strip()[0] + lines[0][1].strip()[-1] == "{}":
        yield from ((f"{path}:{number + 1}", _parse_json(line, path, number, code)) for number, line in lines)
    elif isinstance(whole := _parse_json(text, path, 0, code), list):
        yield from ((f"{path}: item {number}", row) for number, row in enumerate(whole, 1))
    else:
        yield str(path), whole


def _parse_json(text: str, path: Path, lines_before: int, code: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise RollproofError(code, f"{path}:{lines_before + error.lineno}: not valid JSON: {error.msg}.") from error
    except RecursionError as error:
        raise RollproofError(code, f"{path}: nested too deeply.") from error


def _validate(model: type[M], data: object, where: str, code: str) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = (f"{where}: {'.'.join(map(str, each['loc'])) or 'top'}: {each['msg']}." for each in error.errors())
        raise RollproofError(code, "\n".join(list(problems)[:5])) from error
