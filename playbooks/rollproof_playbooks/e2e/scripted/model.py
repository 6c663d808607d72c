"""The scripted model's server."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_playbooks.e2e.scripted import dialects
from rollproof_playbooks.e2e.scripted.script import Conversation, Reject, Say, Script

_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answered: list[Conversation] = []
        """The requests with tools that the script answered."""


@contextmanager
def serving(script: Script) -> Iterator[ScriptedModel]:
    """Serve a model on a free loopback port. `script` gives its answers."""
    with ScriptedModel(script) as model:
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        dialect = dialects.find_dialect(self.path)
        if dialect is None:
            self._reject(404)
            return
        request = json.loads(body)
        conversation = replace(dialect.parse_request(request), model=request.get("model") or self.path)
        # A request with no tools is the program's own housekeeping, such as asking for a session title.
        reply = self.server.script(conversation) if conversation.tools else Say("Scripted")
        if isinstance(reply, Reject):
            self._reject(reply.status)
            return
        if conversation.tools:
            self.server.answered.append(conversation)
        self._send(200, "text/event-stream", "".join(map(_format_event, dialect.build_events(reply, request))))

    def log_message(self, *_: object) -> None:
        return

    def _reject(self, status: int) -> None:
        kind = _ERROR_TYPES.get(status, "invalid_request_error")
        error = {"type": kind, "code": status, "message": f"{HTTPStatus(status).phrase} (scripted)"}
        self._send(status, "application/json", json.dumps({"type": "error", "error": error}))

    def _send(self, status: int, content_type: str, text: str) -> None:
        with suppress_and_log(ConnectionError):  # The program may have been stopped in the meantime.
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())


def _format_event(event: dialects.Json) -> str:
    """Format one server-sent event."""
    data = f"data: {json.dumps(event)}\n\n"
    return f"event: {event['type']}\n{data}" if "type" in event else data
