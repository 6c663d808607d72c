"""A loopback relay between a real host and a runtime that serves HTTP. It forwards every message unchanged.

The relay adds the runtime's token, so the host never has the token. The relay's own URL is the host's secret instead.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_playbooks.e2e.recorder import TrafficRecorder
from rollproof_runtime.client import Endpoint

_PER_HOP_HEADERS = {"host", "authorization", "connection", "content-length", "transfer-encoding", "accept-encoding"}


@contextmanager
def open_relay(endpoint: Endpoint, recorder: TrafficRecorder) -> Iterator[Endpoint]:
    """Yield an endpoint that forwards to `endpoint` and records the traffic."""
    headers = {"Accept-Encoding": "identity"}
    if endpoint.token:
        headers["Authorization"] = f"Bearer {endpoint.token}"
    with (
        httpx2.Client(headers=headers, timeout=None, trust_env=False) as http,
        _RelayServer(str(endpoint.url), http, recorder) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield Endpoint(url=f"http://127.0.0.1:{server.server_port}{server.secret_path}")
        finally:
            server.shutdown()


class _RelayServer(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self, target: str, http: httpx2.Client, recorder: TrafficRecorder) -> None:
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.secret_path = f"/{secrets.token_hex(16)}"
        self.target = target
        self.http = http
        self.recorder = recorder


class _RelayHandler(BaseHTTPRequestHandler):
    server: _RelayServer

    def do_POST(self) -> None:
        if self.path != self.server.secret_path:
            self.send_error(404)
            return
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _PER_HOP_HEADERS}
        with (
            suppress_and_log(ConnectionError, httpx2.HTTPError),  # The host sees the connection close.
            self.server.http.stream(self.command, self.server.target, content=request, headers=headers) as reply,
        ):
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.items():
                if name not in _PER_HOP_HEADERS:
                    self.send_header(name, value)
            self.end_headers()
            if reply.headers.get("content-type", "").startswith("text/event-stream"):
                self._forward_events(request, reply)
            else:
                self.server.recorder.record(request, reply.read())
                self.wfile.write(reply.content)

    do_GET = do_DELETE = do_POST  # noqa: N815

    def log_message(self, *_: object) -> None:
        return

    def _forward_events(self, request: bytes, reply: httpx2.Response) -> None:
        """Forward a stream of server-sent events line by line, and record each event before its end is forwarded."""
        partial_line = b""
        event_data: list[bytes] = []
        for chunk in reply.iter_bytes():
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    event_data.append(line.removeprefix(b"data:"))
                elif not line.strip():
                    self.server.recorder.record(request, b"\n".join(event_data))
                    event_data.clear()
                self.wfile.write(line + b"\n")
