"""Parsing the YAML files that users write into models. Every error names the file, the line and the key.

A scalar stays the text that was typed, and the model's field decides its type. So a commit
id such as 1234e56, or a branch named `no`, is never a number or a boolean.
"""

import difflib
import json
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BeforeValidator, JsonValue, StringConstraints, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError, refuse_newer
from rollproof_evidence.model import Model
from rollproof_runtime import durations

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000
MAX_TEXT_LENGTH = 4 << 20
_MAX_REPORTED_ERRORS = 10
_MAX_VERSION_DIGITS = 9

_Location = tuple[str | int, ...]
_MESSAGE_BY_ERROR_TYPE = {
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
    "dict_type": "expected keys with values",
    "int_parsing": "expected a whole number",
    "missing": "this key is required",
    "model_type": "expected keys with values",
    "string_too_short": "expected some text",
    "string_type": "expected text",
    "too_short": "expected at least one item",
    "tuple_type": "expected a list",
}


class _Unquoted(str):
    """A scalar that was typed without quotes."""


class Document(Model):
    """A mapping in a user's file. A key with no value counts as omitted."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in keys:
                nearest = difflib.get_close_matches(key, keys, n=1, cutoff=0.5)
                advice = f"did you mean {nearest[0]}?" if nearest else f"the keys here are {', '.join(keys)}"
                raise PydanticCustomError("unknown_key", "unknown key; {advice}", {"key": key, "advice": advice})
        return {key: value for key, value in data.items() if value is not None}


def _wrap_text_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _replace_none_with_empty_text(value: object) -> object:
    return "" if value is None else value


def parse_whole_number(value: object) -> object:
    """Convert digits to an int, for a field that allows only certain numbers and so does not convert text itself."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _parse_seconds(value: object) -> float:
    return durations.parse(str(value))


def _parse_unquoted_as_json(value: object) -> object:
    """Give an unquoted 3, true or null its JSON meaning, for a field that takes any JSON."""
    if isinstance(value, dict):
        return {str(key): _parse_unquoted_as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_parse_unquoted_as_json(item) for item in value]
    if isinstance(value, _Unquoted):
        try:
            return json.loads(value, parse_constant=str)
        except ValueError:  # It is ordinary text.
            return str(value)
    return value


Scalar = str | float | bool
"""The types that an editor's YAML parser may give to a value that we read as text."""
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_wrap_text_in_list, json_schema_input_type=str | list[str])]
Arguments = Annotated[tuple[str, ...], BeforeValidator(_wrap_text_in_list, json_schema_input_type=str | list[Scalar])]
Seconds = Annotated[float, BeforeValidator(_parse_seconds, json_schema_input_type=str | float)]
JsonObject = Annotated[dict[str, JsonValue], BeforeValidator(_parse_unquoted_as_json)]
Variables = dict[Text, Annotated[str, BeforeValidator(_replace_none_with_empty_text, json_schema_input_type=Scalar)]]

DocumentT = TypeVar("DocumentT", bound=Document)


def read(path: Path, code: str) -> bytes:
    """Read a regular file of at most MAX_BYTES. `code` is the code of any error."""
    with suppress_and_log(OSError):  # Opening the file fails too, and that error gives the reason.
        if not path.is_file():
            problem = "not a regular file" if path.exists() else "no such file"
            raise RollproofError(code, f"{path}: {problem}.")
    return read_at_most(path, code, MAX_BYTES)


def read_at_most(path: Path, code: str, limit: int) -> bytes:
    """Read a file, and refuse it if it has more than `limit` bytes. `code` is the code of any error."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise RollproofError(code, f"{path}: {error.strerror}.") from error
    if len(content) > limit:
        size = f"{limit >> 20} MiB" if limit >= 1 << 20 else f"{limit >> 10} KiB"
        raise RollproofError(code, f"{path}: larger than the limit of {size}.")
    return content


def parse(model: type[DocumentT], content: bytes | str, path: Path, code: str, version: int | None = None) -> DocumentT:
    """Parse YAML into a model.

    Errors name `path` and have the code `code`. `version` is the newest value of the file's `version` key that the
    model understands.
    """
    reader = _YamlReader(path, code)
    data = reader.load(content)
    file_version = data.get("version") if isinstance(data, dict) else None
    if version and isinstance(file_version, str) and file_version.isdecimal():
        refuse_newer(str(path), int(file_version[:_MAX_VERSION_DIGITS]), version)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [reader.describe_error(details) for details in error.errors()[:_MAX_REPORTED_ERRORS]]
        raise RollproofError(code, "\n".join(problems)) from error


def build_error_at(location: _Location, message: str) -> PydanticCustomError:
    """Return an error for a model's validator to raise about a location inside that model."""
    return PydanticCustomError("invalid", "{message}", {"message": message, "inside": location})


class _YamlReader:
    """A reader of one YAML document that enforces the size limits and remembers the line of every value."""

    def __init__(self, path: Path, code: str) -> None:
        self._path = path
        self._code = code
        self._lines: dict[_Location, int] = {(): 1}
        self._value_count = 0
        self._text_length = 0

    def load(self, content: bytes | str) -> object:
        try:
            node = yaml.compose(content, Loader=yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = ", ".join(part for part in (error.context, error.problem) if part)
            if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
                problem += ". The file has a no-break space, which YAML does not treat as a space"
            raise self._build_error(line, f"not valid YAML: {problem}.") from error
        except yaml.reader.ReaderError as error:
            raise self._build_error(1, f"not UTF-8 text: {error.reason} at position {error.position}.") from error
        except RecursionError as error:
            raise self._build_error(1, f"nested deeper than the limit of {MAX_DEPTH} levels.") from error
        if node is None:
            raise self._build_error(1, "the file is empty.")
        return self._convert_node(node, ())

    def describe_error(self, error: ErrorDetails) -> str:
        """Format a validation error as "file:line: key: problem"."""
        context = error.get("ctx", {})
        location = tuple(part for part in error["loc"] if part != "[key]")
        if "key" in context:
            location += (context["key"],)
        else:
            location += context.get("inside", ())
        problem = _MESSAGE_BY_ERROR_TYPE.get(error["type"], error["msg"].removeprefix("Value error, "))
        key = ".".join(map(str, location))
        if key:
            problem = f"{key}: {problem}"
        return f"{self._path}:{self._find_line(location)}: {problem}"

    def _find_line(self, location: _Location) -> int:
        """Return the line of a location, or of its nearest parent that is in the file."""
        while location not in self._lines:
            location = location[:-1]
        return self._lines[location]

    def _convert_node(self, node: yaml.Node, location: _Location) -> object:
        line = node.start_mark.line + 1
        self._lines.setdefault(location, line)
        self._value_count += 1
        if len(location) > MAX_DEPTH:
            raise self._build_error(line, f"nested deeper than the limit of {MAX_DEPTH} levels.")
        if self._value_count > MAX_VALUES:
            raise self._build_error(line, f"more than the limit of {MAX_VALUES:,} values, with aliases expanded.")
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert_node(item, (*location, index)) for index, item in enumerate(node.value)]
        self._count_text(node.value, line)
        if "\0" in node.value:
            raise self._build_error(line, "a value contains a NUL character.")
        if isinstance(node, yaml.ScalarNode) and node.style is None:
            return _Unquoted(node.value) if node.value else None
        return node.value

    def _convert_mapping(self, node: yaml.MappingNode, location: _Location) -> dict[str, object]:
        merged: dict[str, object] = {}
        explicit: dict[str, object] = {}
        for key_node, value_node in node.value:
            key = key_node.value
            line = key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise self._build_error(line, "a key must be text. Put a value that starts with { in quotes.")
            self._count_text(key, line)
            if key in explicit:
                raise self._build_error(line, f"duplicate key {key}; it is also on line {self._lines[*location, key]}.")
            self._lines[*location, key] = line
            value = self._convert_node(value_node, (*location, key))
            if key == "<<" and isinstance(value, dict):
                merged |= value
            else:
                explicit[key] = value
        return merged | explicit

    def _count_text(self, text: str, line: int) -> None:
        self._text_length += len(text)
        if self._text_length > MAX_TEXT_LENGTH:
            raise self._build_error(
                line, f"more than the limit of {MAX_TEXT_LENGTH >> 20} MiB of text, with aliases expanded."
            )

    def _build_error(self, line: int, problem: str) -> RollproofError:
        return RollproofError(self._code, f"{self._path}:{line}: {problem}")
