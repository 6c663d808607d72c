"""Record the traffic between a real host and a server, as a relay sees it."""

import json
import threading
from collections.abc import Callable
from typing import Any

from rollproof_evidence.diagnostics import debug
from rollproof_playbooks.e2e.relay.markers import ToolMarkers
from rollproof_runtime.client.errors import SERVER_CRASHED, InvalidAnswerError
from rollproof_runtime.client.exchange import Exchange, OutputSchemas

_Message = dict[str, Any]


class TrafficRecorder:
    """A log of requests with their responses. It passes each tool call on to `on_exchange`."""

    def __init__(self, on_exchange: Callable[[Exchange], None], markers: ToolMarkers | None = None) -> None:
        self.answered_methods: set[str] = set()
        """The methods that have had a result."""
        self.relay_problem: str | None = None
        """Why a request of the host's got no response, if one did not."""
        self.client_version: str | None = None
        self._messages: list[_Message] = []
        self._errors: list[Exception] = []
        self._on_exchange = on_exchange
        self._markers = markers
        self._output_schemas = OutputSchemas()
        self._lock = threading.Lock()

    @property
    def has_traffic(self) -> bool:
        return bool(self._messages)

    def traffic(self) -> bytes:
        return "".join(json.dumps(pair) + "\n" for pair in self._messages).encode()

    def record(self, request: _Message, response: _Message) -> _Message:
        """Record a request with its response, and return the response that the host is to get.

        A relay calls this before it forwards the response, so that the disk is checked before the host can act.
        """
        with self._lock:
            self._messages.append({"request": request, "response": response})
            match request.get("params"):
                case {"clientInfo": {"version": str(version)}} | {
                    "_meta": {"io.modelcontextprotocol/clientInfo": {"version": str(version)}}
                }:
                    self.client_version = version
            if "result" in response:
                self.answered_methods.add(str(request["method"]))
            try:
                if request["method"] == "tools/list":
                    return self._handle_list(request, response)
                if request["method"] == "tools/call":
                    self._handle_call(request, response)
            except Exception as error:
                self.add_error(error)
        return response

    def add_error(self, error: Exception) -> None:
        """Keep an error from a relay's thread, for the step's thread to raise."""
        self._errors.append(error)

    def raise_first_error(self) -> None:
        if self._errors:
            raise self._errors[0]

    def _handle_list(self, request: _Message, response: _Message) -> _Message:
        match response:
            case {"result": {"tools": list(tools)} as page}:
                self._output_schemas.add(
                    tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str)
                )
                if self._markers:
                    is_first = (request.get("params") or {}).get("cursor") is None
                    return response | {"result": self._markers.mark(page, is_first=is_first)}
        return response

    def _handle_call(self, request: _Message, response: _Message) -> None:
        match request.get("params"):
            case {"name": str(tool), **rest} if isinstance(rest.get("arguments") or {}, dict):
                arguments = request["params"].get("arguments") or {}
            case _:
                debug("The host sent a tools/call request with malformed parameters. It does not count as a call.")
                return
        match response:
            case {"error": {"code": int(code), "message": str(message)}}:
                self._on_exchange(Exchange.from_error(tool, arguments, code, message))
            case {"result": {"resultType": "input_required"}}:
                debug(f"{tool} asked the host for input. The host's next request completes the call.")
            case {"result": result}:
                exchange = Exchange.from_result(tool, arguments, result)
                self._output_schemas.validate(tool, result)
                self._on_exchange(exchange)
            case _:
                raise InvalidAnswerError(f"The response to {tool} has neither a result nor a valid error.")


class RelayedConnection:
    """The requests that wait for a response on one connection. Each connection numbers its requests anew."""

    def __init__(self, recorder: TrafficRecorder) -> None:
        self._recorder = recorder
        self._waiting: dict[str, _Message] = {}

    def note_request(self, data: bytes) -> None:
        message = _parse_message_with_id(data)
        if message and "method" in message:
            self._waiting[repr(message["id"])] = message

    def pass_response(self, data: bytes) -> bytes:
        """Record data from the server if it is a response, and return what the host is to get."""
        message = _parse_message_with_id(data)
        request = self._waiting.pop(repr(message["id"]), None) if message and "method" not in message else None
        if message is None or request is None:
            return data
        response = self._recorder.record(request, message)
        return data if response is message else json.dumps(response).encode()

    def note_exit(self, description: str) -> None:
        """Note that a stdio server has ended while the host was still connected."""
        for request in self._waiting.values():
            if request["method"] == "tools/call":
                message = f"The server ended during a call. {description}"
                self._recorder.add_error(InvalidAnswerError(message, SERVER_CRASHED))
            elif request["method"] != "server/discover":  # An older server may end on that, and is started again.
                self._recorder.relay_problem = f"The server ended during {request['method']}. {description}"


def _parse_message_with_id(data: bytes) -> _Message | None:
    """Parse a JSON-RPC request or response. Return None for a notification, and for data that is not a message."""
    try:
        message = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return message if isinstance(message, dict) and "id" in message else None
