"""Parsing the YAML files that users write into models. Every error names the file, the line and the key.

A scalar stays the text that was typed, and the model's field decides its type. So a commit
id such as 1234e56, or a branch named `no`, is never a number or a boolean.
"""

import difflib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, JsonValue, StringConstraints, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_runtime import durations
from rollproof_runtime.yaml_file import Location, Unquoted, YamlFile

MAX_BYTES = 256 * 1024
_MAX_REPORTED_ERRORS = 10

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
    if isinstance(value, Unquoted):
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
    file = YamlFile(content, path, code, version)
    return validate(model, file.data, [file], code)


def validate(model: type[DocumentT], data: object, files: Sequence[YamlFile], code: str) -> DocumentT:
    """Validate data that was merged from `files`. An error names the first of them that has the key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [_describe_error(details, files) for details in error.errors()[:_MAX_REPORTED_ERRORS]]
        raise RollproofError(code, "\n".join(problems)) from error


def _describe_error(error: ErrorDetails, files: Sequence[YamlFile]) -> str:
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
    while not any(location in file.lines for file in files):
        location = location[:-1]
    file = next(file for file in files if location in file.lines)
    return f"{file.path}:{file.lines[location]}: {problem}"


def build_error_at(location: Location, message: str) -> PydanticCustomError:
    """Return an error for a model's validator to raise about a location inside that model."""
    return PydanticCustomError("invalid", "{message}", {"message": message, "inside": location})
