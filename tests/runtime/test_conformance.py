"""The MCP project's own Inspector and conformance scenarios, against `serve`."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from tests.support.processes import ROLLPROOF
from tests.support.programs import search_path
from tests.support.servers import configure, over_http


def run(*argv, cwd):
    variables = os.environ | {"PATH": search_path(), "HOME": str(cwd)}
    return subprocess.run(argv, cwd=cwd, env=variables, capture_output=True, text=True, timeout=120, check=False)


@contextmanager
def relay_with_token(url):
    """Yield the URL of a relay that adds the token, which the scenarios cannot send. Host and Origin pass through."""

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            headers = {**self.headers, "Authorization": "Bearer the-token"}
            reply = httpx2.post(url, content=body, headers=headers, trust_env=False)
            self.send_response_only(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

        def do_GET(self):
            self.send_error(405)

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_port}/mcp"
        relay.shutdown()


@pytest.fixture
def url(tmp_path):
    config = configure(tmp_path / "s", tmp_path)
    with over_http(ROLLPROOF, "serve", "--config", config, "--http", "0", ROLLPROOF_TOKEN="the-token") as server_url:
        yield server_url


def test_the_inspector_lists_the_tools_strictly_and_accepts_an_error_result(tmp_path, url):
    for target in ([ROLLPROOF, "serve"], [url, "--header", "Authorization: Bearer the-token"]):
        listed = run("mcp-inspector", "--cli", *target, "--method", "tools/list", "--strict", cwd=tmp_path)
        assert listed.returncode == 0, listed.stderr
        assert len(json.loads(listed.stdout)["tools"]) == 9, listed.stderr
        assert "Warning" not in listed.stderr
        call = ["--method", "tools/call", "--tool-name", "agent_list", "--tool-arg", "workspaceId=none"]
        called = run("mcp-inspector", "--cli", *target, *call, cwd=tmp_path)
        assert json.loads(called.stdout)["structuredContent"]["error"]["code"] == "UNKNOWN_WORKSPACE"


@pytest.mark.parametrize("scenario", ["server-initialize", "ping", "tools-list", "dns-rebinding-protection"])
def test_a_conformance_scenario(tmp_path, url, scenario):
    with relay_with_token(url) as open_url:
        result = run("conformance", "server", "--url", open_url, "--scenario", scenario, cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert "0 failed" in result.stdout, result.stdout
