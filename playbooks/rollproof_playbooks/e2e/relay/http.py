"""A loopback relay between a real host and a server that serves HTTP.

The relay adds the server's credentials, so the host never has them. The relay's own URL is the host's secret instead.
It follows a redirect itself, and only within the server's origin.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.e2e.relay.recorder import RelayedConnection, TrafficRecorder
from rollproof_runtime.client import Endpoint
from rollproof_runtime.client.errors import MAX_MESSAGE_BYTES
from rollproof_runtime.client.http_link import choose_network_settings

_PER_HOP_HEADERS = {
    "accept-encoding",
    "authorization",
    "connection",
    "content-encoding",
    "content-length",
    "host",
    "transfer-encoding",
    "www-authenticate",  # The host would try to log in.
}
_MAX_REDIRECTS = 5


@contextmanager
def open_relay(endpoint: Endpoint, recorder: TrafficRecorder) -> Iterator[Endpoint]:
    """Yield an endpoint that forwards to `endpoint` and records the traffic."""
    with (
        httpx2.Client(timeout=None, **choose_network_settings(str(endpoint.url))) as http,
        _RelayServer(endpoint, http, recorder) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield Endpoint(url=f"http://127.0.0.1:{server.server_port}{server.main_path}", is_sse=endpoint.is_sse)
        finally:
            server.shutdown()


@dataclass(frozen=True)
class _Route:
    url: httpx2.URL
    stream: RelayedConnection | None = None
    """With the older SSE transport, the stream on which the responses to this route's requests arrive."""


class _RelayServer(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self, endpoint: Endpoint, http: httpx2.Client, recorder: TrafficRecorder) -> None:
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.recorder = recorder
        self.routes: dict[str, _Route] = {}
        self._endpoint = endpoint
        self._http = http
        self._credentials = endpoint.build_headers()
        self._url = httpx2.URL(str(endpoint.url))
        self.main_path = self.add_route(_Route(self._url))

    def add_route(self, route: _Route) -> str:
        path = f"/{secrets.token_hex(16)}"
        self.routes[path] = route
        return path

    def send(self, method: str, url: httpx2.URL, headers: dict[str, str], body: bytes) -> httpx2.Response:
        token = self._read_token()
        for attempt in range(_MAX_REDIRECTS + 1):
            if not _is_same_origin(self._url, url):
                raise httpx2.RequestError(f"{url.scheme}://{url.netloc.decode()} is not the server's origin")
            all_headers = httpx2.Headers(headers)
            all_headers.update(self._credentials | ({"Authorization": f"Bearer {token}"} if token else {}))
            request = self._http.build_request(method, url, headers=all_headers, content=body)
            reply = self._http.send(request, stream=True)
            if reply.next_request and reply.next_request.method == method:
                url = reply.next_request.url
            elif reply.status_code == 401 and token and attempt < _MAX_REDIRECTS:
                token = self._read_token(rejected=token)
            else:
                return reply
            reply.close()
        raise httpx2.RequestError("the server redirects in a circle")

    def _read_token(self, rejected: str | None = None) -> str | None:
        if self._endpoint.oauth is None:
            return None
        from rollproof_runtime.client import oauth

        return oauth.read_token(self._endpoint, rejected)


class _RelayHandler(BaseHTTPRequestHandler):
    server: _RelayServer

    def do_POST(self) -> None:
        route = self.server.routes.get(self.path)
        if route is None:
            self.send_error(404)
            return
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        relayed = route.stream or RelayedConnection(self.server.recorder)
        relayed.note_request(request)
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _PER_HOP_HEADERS}
        try:
            with (
                suppress(ConnectionError),
                closing(self.server.send(self.command, route.url, headers, request)) as reply,
            ):
                self._forward(reply, relayed)
        except (httpx2.HTTPError, httpx2.InvalidURL, UnobservableError) as error:  # The host sees the connection close.
            if self.command == "POST":
                self.server.recorder.relay_problem = f"The relay got no answer from the server: {error}."

    do_GET = do_DELETE = do_POST  # noqa: N815

    def log_message(self, *_: object) -> None:
        return

    def _forward(self, reply: httpx2.Response, relayed: RelayedConnection) -> None:
        if reply.status_code in (401, 403, 429) or reply.status_code > 501 or reply.is_redirect:
            self.server.recorder.relay_problem = f"The server answered the relay with HTTP {reply.status_code}."
        self.send_response_only(502 if reply.is_redirect else reply.status_code)
        for name, value in reply.headers.items():
            if name not in _PER_HOP_HEADERS:
                self.send_header(name, value)
        self.end_headers()
        if not reply.headers.get("content-type", "").startswith("text/event-stream"):
            self.wfile.write(relayed.pass_response(reply.read()))
            return
        for event in httpx2.EventSource(reply, max_event_size=MAX_MESSAGE_BYTES):
            if event.event == "endpoint":
                data = self.server.add_route(_Route(reply.url.join(event.data), relayed))
            else:
                data = relayed.pass_response(event.data.encode()).decode()
            lines = [f"event: {event.event}", *(f"data: {line}" for line in data.split("\n"))]
            self.wfile.write("".join(f"{line}\n" for line in (*lines, "")).encode())


def _is_same_origin(configured: httpx2.URL, url: httpx2.URL) -> bool:
    is_upgrade = (configured.scheme, url.scheme) == ("http", "https") and configured.port is None
    return (url.host, url.port) == (configured.host, configured.port) and (
        url.scheme == configured.scheme or is_upgrade
    )
