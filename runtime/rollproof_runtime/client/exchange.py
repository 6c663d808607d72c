"""One call and its response, read from the JSON that was on the wire."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, Self

from rollproof_evidence.redaction import quote_start
from rollproof_runtime.client.errors import InvalidAnswerError

if TYPE_CHECKING:
    from jsonschema_rs import Validator

PROMPT_PREFIX = "prompt:"
RESOURCE_PREFIX = "resource:"


@dataclass(frozen=True)
class Exchange:
    """The field names are stored in traffic logs."""

    tool: str
    """A tool's name, or a prompt's name or a resource's URI after its prefix."""
    arguments: dict[str, Any]
    is_error: bool
    result: dict[str, Any]
    """The response's structured content."""
    text: str
    rpc_code: int | None = None
    """The code, if the response was a JSON-RPC error."""
    text_parts: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def from_result(cls, tool: str, arguments: dict[str, Any], result: object) -> Self:
        """Raises InvalidAnswerError if the result is malformed."""
        if not isinstance(result, dict):
            raise InvalidAnswerError(f"The result of {tool} is not an object.")
        structured = result.get("structuredContent")
        parts = tuple(_list_texts(tool, result))
        is_error = bool(result.get("isError"))
        return cls(
            tool, arguments, is_error, structured if isinstance(structured, dict) else {}, "\n".join(parts), None, parts
        )

    @classmethod
    def from_error(cls, tool: str, arguments: dict[str, Any], rpc_code: int, message: str) -> Self:
        return cls(tool, arguments, True, {}, message, rpc_code)

    @property
    def error_code(self) -> str | None:
        error = self.result.get("error")
        return error.get("code") if isinstance(error, dict) else None

    def to_json_line(self) -> str:
        return json.dumps({name: value for name, value in vars(self).items() if name != "text_parts"}) + "\n"


class OutputSchemas:
    """The output schemas of the tools that a server has listed."""

    def __init__(self) -> None:
        self._schemas: dict[str, dict[str, Any]] = {}
        self._validators: dict[str, Validator] = {}

    def add(self, tools: Iterable[Mapping[str, Any]]) -> None:
        for tool in tools:
            self._validators.pop(tool["name"], None)
            self._schemas.pop(tool["name"], None)
            if isinstance(tool.get("outputSchema"), dict):
                self._schemas[tool["name"]] = tool["outputSchema"]

    def validate(self, tool: str, result: Mapping[str, Any]) -> None:
        """Raise if a successful result does not match its tool's output schema."""
        if tool not in self._schemas or result.get("isError"):
            return
        if "structuredContent" not in result:
            raise InvalidAnswerError(f"{tool} has an output schema, but its result has no structuredContent.")
        try:
            if tool not in self._validators:
                self._validators[tool] = compile_schema(self._schemas[tool])
            error = next(self._validators[tool].iter_errors(result["structuredContent"]), None)
        except ValueError as problem:
            reason = str(problem).partition("\n")[0]
            raise InvalidAnswerError(f"The output schema of {tool} cannot be used: {quote_start(reason)}") from problem
        if error:
            place = ".".join(map(str, ("structuredContent", *error.instance_path)))
            raise InvalidAnswerError(
                f"The result of {tool} breaks its output schema at {place}: {quote_start(error.message)}"
            )


def compile_schema(schema: dict[str, Any]) -> "Validator":
    """Compile a JSON Schema without fetching anything. Raises ValueError if it is not valid."""
    import jsonschema_rs

    return jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch, validate_formats=False)


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise LookupError("references to other documents are not followed")


def _list_texts(name: str, result: dict[str, Any]) -> Iterator[str]:
    key = "content"
    if name.startswith(PROMPT_PREFIX) and "messages" in result:
        key = "messages"
    elif name.startswith(RESOURCE_PREFIX) and "contents" in result:
        key = "contents"
    parts = result.get(key, [])
    if not isinstance(parts, list):
        raise InvalidAnswerError(f"In the result of {name}, {key} is not a list.")
    for index, part in enumerate(parts):
        match part:
            case {"type": "text", "text": str(text)} | {"content": {"text": str(text)}}:
                yield text
            case {"uri": _, "text": str(text)} | {"resource": {"text": str(text)}}:
                yield text
            case {"type": str(kind)} if kind != "text":
                continue
            case _ if key == "content":
                raise InvalidAnswerError(f"In the result of {name}, content[{index}] lacks its type or its text.")
