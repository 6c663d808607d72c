"""What passes between a real host and the runtime, as a relay hears it."""

import json
import threading
from collections.abc import Callable
from typing import Any

from rollproof_runtime.client import Exchange


class TrafficRecorder:
    def __init__(self, on_exchange: Callable[[Exchange], None]) -> None:
        self.messages: list[dict[str, Any]] = []
        self.listed: set[str] = set()
        self.errors: list[Exception] = []
        self._on_exchange = on_exchange
        self._lock = threading.Lock()

    def traffic(self) -> bytes:
        return "".join(json.dumps(pair) + "\n" for pair in self.messages).encode()

    def note(self, asked: bytes, answered: bytes) -> None:
        """Before the host has the answer, so that the disk is looked at before it can act on it."""
        try:
            request, response = json.loads(asked), json.loads(answered)
            if request["id"] != response["id"] or "method" in response:
                return
        except (LookupError, TypeError, ValueError):
            return
        with self._lock:
            self.messages.append({"request": request, "response": response})
            try:
                self._read(request, response)
            except Exception as error:  # It is raised again in the step's own thread.
                self.errors.append(error)

    def _read(self, request: dict[str, Any], response: dict[str, Any]) -> None:
        result = response.get("result") or {}
        if request["method"] == "tools/list":
            self.listed.update(tool["name"] for tool in result.get("tools", ()))
        elif request["method"] == "tools/call":
            call, error = request["params"], response.get("error")
            self._on_exchange(
                Exchange.from_result(call["name"], call.get("arguments") or {}, result, error and error["message"])
            )
