"""The stand-in on loopback: the REST API under /api/v3, GraphQL, and git's smart HTTP."""

import hashlib
import json
import os
import subprocess
import threading
import traceback
from collections import defaultdict
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.github import description
from tests.support.github.hub import NAME, OWNER, USER, Hub, RefusalError
from tests.support.repositories import Repo

TOKEN = "the-stand-in-token"
_operations = cache(lambda: description.operations(Hub))


class Server(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self, hub):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.hub = hub
        self.operations = _operations()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.api_url = f"{self.url}/api/v3"
        self.page_size = 100
        self.token_scopes = "repo"
        self.writable = {OWNER, USER}
        self.requests = []
        self.faults = []
        # For each operation, the functions to call before or after its next requests, one function for each request.
        # A RefusalError from such a function becomes the reply.
        self.before = defaultdict(list)
        self.after = defaultdict(list)
        self.raw_replies = {}
        """For each operation, a body to send in place of the real one. It is not validated, so it can be malformed."""
        self.lock = threading.RLock()

    def count(self, name):
        return sum(operation == name for operation, _ in self.requests)

    def answer(self, verb, target, headers, body):
        assert headers["X-GitHub-Api-Version"] == "2022-11-28"
        name, act, reply = self._route(verb, urlsplit(target), json.loads(body) if body else None)
        try:
            if headers["Authorization"] != f"Bearer {TOKEN}":
                raise RefusalError(401, "Bad credentials")
            self._run_next_event(self.before[name])
            status, value, reply_headers = act()
            self._run_next_event(self.after[name])
        except RefusalError as refusal:
            status, value, reply_headers = refusal.status, refusal.body, refusal.headers
        if verb == "GET" and status == 200:
            reply_headers["ETag"] = f'W/"{hashlib.sha256(json.dumps(value).encode()).hexdigest()}"'
            status = 304 if headers["If-None-Match"] == reply_headers["ETag"] else 200
        reply_headers["X-OAuth-Scopes"] = self.token_scopes
        self.requests.append((name, status))
        if name in self.raw_replies and status != 304:
            return status, reply_headers, self.raw_replies[name]
        return status, reply_headers, b"" if status == 304 else json.dumps(reply(status, value)).encode()

    def _route(self, verb, url, body):
        if url.path == "/api/graphql":
            description.check_graphql(body["query"])
            return "graphql", lambda: (200, self.hub.graphql(**body), {}), lambda _, value: value
        path = url.path.removeprefix("/api/v3")
        query = dict(parse_qsl(url.query))
        for operation_verb, operation in self.operations:
            arguments = operation.arguments(path, query, body) if operation_verb == verb else None
            if arguments is not None:
                return operation.name, lambda: self._act(operation.name, arguments), operation.reply  # noqa: B023
        raise AssertionError(f"The stand-in has no {verb} {url.path}")

    def _act(self, name, arguments):
        if (arguments.pop("owner", OWNER), arguments.pop("repo", NAME)) != (OWNER, NAME):
            raise RefusalError(404, "Not Found")
        page = arguments.pop("page", None)
        size = min(arguments.pop("per_page", 30), self.page_size)
        value = getattr(self.hub, name)(**arguments)
        status, value = value if isinstance(value, tuple) else (200, value)
        if page is None:
            return status, value, {}
        key = next(iter(value)) if isinstance(value, dict) else None
        entries = value[key] if key else value
        shown = entries[(page - 1) * size : page * size]
        link = {"Link": f'<{self.api_url}/next?page={page + 1}>; rel="next"'} if page * size < len(entries) else {}
        return status, value | {key: shown, "total_count": len(entries)} if key else shown, link

    def _run_next_event(self, events):
        if events and (event := events.pop(0)):
            event()

    def git(self, verb, target, headers, body):
        url = urlsplit(target)
        _, owner, _, rest = url.path.split("/", 3)
        if "receive-pack" in target and owner not in self.writable:
            return 403, {}, b""
        variables = {
            "GIT_PROJECT_ROOT": str(self.hub.repositories[owner].path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": USER,
            "REQUEST_METHOD": verb,
            "PATH_INFO": f"/{rest}",
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": headers["Content-Encoding"] or "",
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True)
        if rest == "git-receive-pack":
            self.requests.append(("push", 200))
            self._run_next_event(self.after["push"])
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), content


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        serve = self.server.answer if self.path.startswith("/api/") else self.server.git
        try:
            with self.server.lock:
                status, headers, content = serve(self.command, self.path, self.headers, body)
        except ConnectionAbortedError:
            self.close_connection = True
            return
        except Exception:
            self.server.faults.append(traceback.format_exc()[-3000:])
            status, headers, content = 418, {}, b"{}"
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json", "Content-Length": len(content)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_PUT = do_PATCH = do_GET  # noqa: N815

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def hosting(project):
    """Serve the project's upstream as acme/widget, with the user's fork as the remote `fork`."""
    fork = Repo(project.upstream.path.with_name("fork.git"))
    project.upstream.git("clone", "--bare", ".", fork.path)
    with Server(Hub({OWNER: project.upstream, USER: fork})) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        project.checkout.git("remote", "set-url", "upstream", f"{server.url}/{OWNER}/{NAME}.git")
        project.checkout.git("remote", "add", "fork", f"{server.url}/{USER}/{NAME}.git")
        server.forge = {
            "kind": "github",
            "apiUrl": server.api_url,
            "pushRemote": "fork",
            "settle": "50ms",
            "timeout": 20,
        }
        try:
            yield server
        finally:
            server.shutdown()
    assert not server.faults, server.faults[0]


def refusal(status, message="", headers=()):
    def refuse():
        raise RefusalError(status, message, headers)

    return refuse


def hang_up():
    raise ConnectionAbortedError
