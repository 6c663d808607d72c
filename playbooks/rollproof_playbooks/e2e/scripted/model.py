"""The scripted model's server."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
        if (dialect := dialects.for_path(self.path)) is None:
            return self._reject(404)
        request = json.loads(body)
        conversation = replace(dialect.read(request), model=request.get("model") or self.path)
        # A request with no tools is a program's own errand, such as a title for the session.
        reply = self.server.script(conversation) if conversation.tools else Say("Scripted")
        if isinstance(reply, Reject):
            return self._reject(reply.status)
        if conversation.tools:
            self.server.answered.append(conversation)
        events = (
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in dialect.events(reply, request)
        )
        return self._send(200, "text/event-stream", "".join(events))

    def log_message(self, *_: object) -> None:
        return

    def _reject(self, status: int) -> None:
        kind = _ERROR_TYPES.get(status, "invalid_request_error")
        error = {"type": kind, "code": status, "message": f"{HTTPStatus(status).phrase} (scripted)"}
        self._send(status, "application/json", json.dumps({"type": "error", "error": error}))

    def _send(self, status: int, content_type: str, text: str) -> None:
        with suppress(ConnectionError):  # The program was ended meanwhile.
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())
