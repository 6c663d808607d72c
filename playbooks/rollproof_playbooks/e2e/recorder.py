"""Record the traffic between a real host and the runtime, as a relay sees it."""

import json
import threading
from collections.abc import Callable
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError, model_validator

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError
from rollproof_runtime.client import Exchange

_ModelT = TypeVar("_ModelT", bound=BaseModel)


class _CallParameters(BaseModel):
    name: str
    arguments: dict[str, Any] | None = None


class _ListedTool(BaseModel):
    name: str


class _ListResult(BaseModel):
    tools: list[_ListedTool] = []


class _ListResponse(BaseModel):
    result: _ListResult | None = None


class _ContentPart(BaseModel):
    type: str
    text: object = None

    @model_validator(mode="after")
    def _require_text(self) -> Self:
        if self.type == "text" and not isinstance(self.text, str):
            raise ValueError("a text part needs a string in `text`")
        return self


class _CallResult(BaseModel):
    content: list[_ContentPart] = []


class _ProtocolError(BaseModel):
    message: str


class _CallResponse(BaseModel):
    result: _CallResult | None = None
    error: _ProtocolError | None = None

    @model_validator(mode="after")
    def _require_result_or_error(self) -> Self:
        if self.result is None and self.error is None:
            raise ValueError("a response needs a result or an error")
        return self


class TrafficRecorder:
    """A log of requests with their responses. It passes each tool call on to `on_exchange`."""

    def __init__(self, on_exchange: Callable[[Exchange], None]) -> None:
        self.listed_tools: set[str] = set()
        """The names of the tools that the server listed for the host."""
        self._messages: list[dict[str, Any]] = []
        self._errors: list[Exception] = []
        self._on_exchange = on_exchange
        self._lock = threading.Lock()

    def traffic(self) -> bytes:
        return "".join(json.dumps(pair) + "\n" for pair in self._messages).encode()

    def record(self, raw_request: bytes, raw_response: bytes) -> None:
        """Record a request with its response, and ignore any other pair of messages.

        A relay calls this before it forwards the response, so that the disk is checked before the host can act.
        """
        request = parse_message_with_id(raw_request)
        response = parse_message_with_id(raw_response)
        if request is None or response is None or request["id"] != response["id"] or "method" in response:
            return
        with self._lock:
            self._messages.append({"request": request, "response": response})
            try:
                if request.get("method") == "tools/list":
                    self._handle_list(response)
                elif request.get("method") == "tools/call":
                    self._handle_call(request, response)
            except Exception as error:  # This is a relay's thread. The step's thread calls `raise_first_error`.
                self._errors.append(error)

    def raise_first_error(self) -> None:
        """Raise the first exception that occurred while an exchange was handled, if there was one."""
        if self._errors:
            raise self._errors[0]

    def _handle_list(self, response: dict[str, Any]) -> None:
        if result := _parse_response(_ListResponse, response, "tools/list").result:
            self.listed_tools.update(tool.name for tool in result.tools)

    def _handle_call(self, request: dict[str, Any], response: dict[str, Any]) -> None:
        try:
            call = _CallParameters.model_validate(request.get("params"))
        except ValidationError:
            debug("The host sent a tools/call request with malformed parameters. It does not count as a call.")
            return
        error = _parse_response(_CallResponse, response, call.name).error
        result = response.get("result") or {}
        self._on_exchange(
            Exchange.from_result(call.name, call.arguments or {}, result, error.message if error else None)
        )


def parse_message_with_id(data: bytes) -> dict[str, Any] | None:
    """Parse a JSON-RPC request or response. Return None for a notification, and for data that is not a message."""
    if not data.strip():
        return None
    try:
        message = json.loads(data)
    except ValueError as error:
        debug(f"The relay passed on data that is not JSON: {error}")
        return None
    return message if isinstance(message, dict) and "id" in message else None


def _parse_response(model: type[_ModelT], response: dict[str, Any], source: str) -> _ModelT:
    """Parse a response. If it is not valid MCP, raise the error that the SDK's client gives for such a response."""
    try:
        return model.model_validate(response)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"])) or "the response"
        message = f"No valid answer from {source}: {field}: {problem['msg']}."
        raise UnobservableError("SERVER_UNREACHABLE", message) from error
