"""A loopback relay between a real host and the runtime. It records what passes, and changes none of it.

It adds the runtime's token, so the host never has that. Its own URL is a secret in its place.
"""

import json
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx2

from rollproof_runtime.client import Exchange

_PER_HOP = {"host", "authorization", "connection", "content-length", "transfer-encoding", "accept-encoding"}


class Recorder(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self, target: str, http: httpx2.Client, on_exchange: Callable[[Exchange], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.secret_path = f"/{secrets.token_hex(16)}"
        self.url = f"http://127.0.0.1:{self.server_port}{self.secret_path}"
        self.target = target
        self.http = http
        self.messages: list[dict[str, Any]] = []
        self.listed: set[str] = set()
        self.trouble: list[Exception] = []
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
                self.trouble.append(error)

    def _read(self, request: dict[str, Any], response: dict[str, Any]) -> None:
        result = response.get("result") or {}
        if request["method"] == "tools/list":
            self.listed.update(tool["name"] for tool in result.get("tools", ()))
        elif request["method"] == "tools/call":
            call, error = request["params"], response.get("error")
            self._on_exchange(
                Exchange.of(call["name"], call.get("arguments") or {}, result, error and error["message"])
            )


@contextmanager
def recording(target: str, token: str | None, on_exchange: Callable[[Exchange], None]) -> Iterator[Recorder]:
    headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {token}"} if token else {})
    with (
        httpx2.Client(headers=headers, timeout=None, trust_env=False) as http,
        Recorder(target, http, on_exchange) as recorder,
    ):
        threading.Thread(target=recorder.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield recorder
        finally:
            recorder.shutdown()
    if recorder.trouble:
        raise recorder.trouble[0]


class _Relay(BaseHTTPRequestHandler):
    server: Recorder

    def do_POST(self) -> None:
        if self.path != self.server.secret_path:
            return self.send_error(404)
        asked = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _PER_HOP}
        with (
            suppress(ConnectionError, httpx2.HTTPError),  # The host sees the connection close.
            self.server.http.stream(self.command, self.server.target, content=asked, headers=headers) as reply,
        ):
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.items():
                if name not in _PER_HOP:
                    self.send_header(name, value)
            self.end_headers()
            if reply.headers.get("content-type", "").startswith("text/event-stream"):
                self._pass_events(asked, reply)
            else:
                self.server.note(asked, reply.read())
                self.wfile.write(reply.content)
        return None

    do_GET = do_DELETE = do_POST  # noqa: N815

    def log_message(self, *_: object) -> None:
        return

    def _pass_events(self, asked: bytes, reply: httpx2.Response) -> None:
        held, data = b"", list[bytes]()
        for chunk in reply.iter_bytes():
            *lines, held = (held + chunk).split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    data.append(line[5:])
                elif not line.strip():
                    self.server.note(asked, b"\n".join(data))
                    data.clear()
                self.wfile.write(line + b"\n")
