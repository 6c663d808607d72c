"""A loopback relay between a real host and a runtime that serves HTTP. It changes nothing that passes.

It adds the runtime's token, so the host never has that. Its own URL is a secret in its place.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from rollproof_playbooks.e2e.recorder import TrafficRecorder
from rollproof_runtime.client import Endpoint

_PER_HOP = {"host", "authorization", "connection", "content-length", "transfer-encoding", "accept-encoding"}


@contextmanager
def relaying(endpoint: Endpoint, recorder: TrafficRecorder) -> Iterator[Endpoint]:
    token = endpoint.token
    headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {token}"} if token else {})
    with (
        httpx2.Client(headers=headers, timeout=None, trust_env=False) as http,
        _Server(str(endpoint.url), http, recorder) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield Endpoint(url=f"http://127.0.0.1:{server.server_port}{server.secret_path}")
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self, target: str, http: httpx2.Client, recorder: TrafficRecorder) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.secret_path = f"/{secrets.token_hex(16)}"
        self.target = target
        self.http = http
        self.recorder = recorder


class _Relay(BaseHTTPRequestHandler):
    server: _Server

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
                self.server.recorder.note(asked, reply.read())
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
                    self.server.recorder.note(asked, b"\n".join(data))
                    data.clear()
                self.wfile.write(line + b"\n")
