"""Reading and writing replay's JSON files, and reading the text files that users give it.

Each function that reads takes `code`, the error code to raise if the file is unusable.
"""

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
_MAX_LISTED_PROBLEMS = 5

M = TypeVar("M", bound=BaseModel)


class DigestedModel(Model):
    """A model that carries the digest of its other fields, so that an edit can be detected."""

    digest: str = ""

    def content_digest(self) -> str:
        # Defaults are left out, so that a key that a later version adds does not change older digests.
        return json_digest(self.model_dump(mode="json", exclude={"digest"}, exclude_defaults=True))

    def with_digest(self) -> Self:
        return self.model_copy(update={"digest": self.content_digest()})


def json_digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def resolve_path(path: str) -> Path:
    """Return the absolute path, with ~ and links resolved."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def portable_path(folder: Path, path: Path, *, within: Path) -> str:
    """Return `path` relative to `folder` if both are inside `within`, and absolute otherwise.

    A relative path keeps working when `within` is checked out somewhere else.
    """
    if folder.is_relative_to(within) and path.is_relative_to(within):
        return os.path.relpath(path, folder)
    return str(path)


def read_bytes(path: Path, code: str) -> bytes:
    return documents.read_at_most(path, code, MAX_FILE_BYTES)


def read_text(path: Path, code: str) -> str:
    """Read UTF-8 text. A byte order mark is dropped and line endings become LF."""
    try:
        text = read_bytes(path, code).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RollproofError(code, f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise RollproofError(code, f"{path} contains a NUL character. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_rows(model: type[M], path: Path, code: str) -> list[M]:
    """Read models from a JSON list, a single JSON object, or JSON Lines."""
    return [_validate(model, row, where, code) for where, row in _iter_rows(path, code)]


def load(model: type[M], path: Path, code: str) -> M:
    """Read one of replay's versioned JSON files. A newer format is refused."""
    data = _parse_json(read_text(path, code), path, 0, code)
    refuse_newer(str(path), data.get("version") if isinstance(data, dict) else None, FORMAT_VERSION)
    return _validate(model, data, str(path), code)


def save(model: BaseModel, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with durable.open_replacement(path) as file:
        file.write(json.dumps(model.model_dump(mode="json", exclude_none=True), indent=2).encode() + b"\n")


def describe_first_problem(error: ValidationError, whole: str = "top") -> str:
    """Return "field: problem." for the first problem. `whole` stands for the field if the whole value is wrong."""
    return _describe_problems(error, whole)[0]


def _describe_problems(error: ValidationError, whole: str) -> list[str]:
    return [f"{'.'.join(map(str, problem['loc'])) or whole}: {problem['msg']}." for problem in error.errors()]


def _iter_rows(path: Path, code: str) -> Iterator[tuple[str, Any]]:
    """Yield each row's location, for error messages, and its data."""
    text = read_text(path, code)
    if not text.strip():
        raise RollproofError(code, f"{path} is empty.")
    first_line = text.lstrip().partition("\n")[0].rstrip()
    if first_line.startswith("{") and first_line.endswith("}"):  # The file is JSON Lines.
        for index, line in enumerate(text.split("\n")):
            if line.strip():
                yield f"{path}:{index + 1}", _parse_json(line, path, index, code)
        return
    data = _parse_json(text, path, 0, code)
    if isinstance(data, list):
        for number, row in enumerate(data, 1):
            yield f"{path}: item {number}", row
    else:
        yield str(path), data


def _parse_json(text: str, path: Path, lines_before: int, code: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise RollproofError(code, f"{path}:{lines_before + error.lineno}: not valid JSON: {error.msg}.") from error
    except RecursionError as error:
        raise RollproofError(code, f"{path}: the JSON is nested too deeply.") from error


def _validate(model: type[M], data: object, where: str, code: str) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = _describe_problems(error, "top")[:_MAX_LISTED_PROBLEMS]
        raise RollproofError(code, "\n".join(f"{where}: {problem}" for problem in problems)) from error
