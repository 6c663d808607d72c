"""An MCP server that does what a JSON file says: python configured_server.py FILE [PORT]

With a port it serves HTTP: /mcp, the older SSE transport at /sse, /moved which redirects to /mcp, and OAuth.
The file is read again for each request. Its keys are all optional:

    tools, prompts, resources, resourceTemplates, capabilities, instructions
    results     The result of a method, or of a tool by its name. "exit" ends the server, and "silence" never answers.
    errors      The error of a method, or of a tool by its name.
    cursor      The cursor between the first tool and the others.
    statuses    The HTTP status, with no MCP message, for a method or a tool.
    banner      What a stdio server prints first.
    header      A header and the value that it must have. "$NAME" is a variable's value.
    oauth       Whether a token is needed. `tokenLifetime` is in seconds.
    movedTo     Where /moved redirects to.

With no result, `open` gives an id and a token, `poll` is done at its third call, and other tools give their arguments.
"""

import json
import os
import queue
import secrets
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
SESSION_TOKEN = "s3ss10n-T0ken-9f8e7d6c5b4a"
polls = []
streams = {}
expiry_by_token = {}


def load():
    return json.loads(Path(sys.argv[1]).read_text())


def log(line):
    with open(f"{sys.argv[1]}.log", "a") if "LOG" in os.environ else open(os.devnull, "w") as file:
        file.write(f"{line}\n")


def as_text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def default_result(config, method, parameters):
    if method == "initialize":
        declared = {key: {} for key in ("tools", "prompts", "resources") if key in config}
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": config.get("capabilities", declared),
            "serverInfo": {"name": "configured", "version": "1.0"},
            **({"instructions": config["instructions"]} if "instructions" in config else {}),
        }
    if method == "tools/list" and "cursor" in config:
        is_first = parameters.get("cursor") is None
        return (
            {"tools": config["tools"][:1], "nextCursor": config["cursor"]}
            if is_first
            else {"tools": config["tools"][1:]}
        )
    if LISTS.get(method) in config:
        return {LISTS[method]: config[LISTS[method]]}
    if method == "prompts/get":
        text = f"Hello, {parameters['arguments']['name']}."
        return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
    if method == "resources/read":
        return {"contents": [{"uri": parameters["uri"], "text": f"The text of {parameters['uri']}"}]}
    if method != "tools/call":
        return None
    if parameters["name"] == "open":
        return as_text({"workspace": {"ids": [7]}, "sessionToken": SESSION_TOKEN})
    if parameters["name"] == "poll":
        polls.append(1)
        return as_text({"done": len(polls) > 2})
    return as_text(parameters.get("arguments", {}))


def find_key(request):
    return request["params"]["name"] if request.get("method") == "tools/call" else request.get("method")


def answer(request):
    if "id" not in request or "method" not in request:
        return None
    config = load()
    parameters = request.get("params") or {}
    key = find_key(request)
    log(key)
    result = config.get("results", {}).get(key) or default_result(config, request["method"], parameters)
    if result == "exit":
        print("It crashed.", file=sys.stderr, flush=True)
        os._exit(1)
    if result == "silence":
        return None
    error = config.get("errors", {}).get(key) or (result is None and {"code": -32601, "message": "Method not found"})
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **({"error": error} if error else {"result": result})})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        return

    def send(self, status, body="", **headers):
        body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    @property
    def origin(self):
        return f"http://{self.headers['Host']}"

    def is_refused(self):
        config = load()
        log(f"headers {dict(self.headers)}")
        name, value = config.get("header", (None, None))
        if name and self.headers[name] != os.path.expandvars(value):
            self.send(401)
            return True
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if config.get("oauth") and expiry_by_token.get(token, 0) < time.time():
            self.send(401, WWW_Authenticate=f'Bearer resource_metadata="{self.origin}/resource"')
            return True
        return False

    def do_GET(self):
        path = urlsplit(self.path).path
        query = dict(parse_qsl(urlsplit(self.path).query))
        if path == "/resource" or path.startswith("/.well-known/oauth-protected-resource"):
            self.send(200, {"resource": f"{self.origin}/mcp", "authorization_servers": [self.origin]})
        elif path == "/.well-known/oauth-authorization-server":
            endpoints = {
                f"{name}_endpoint": f"{self.origin}/{name}" for name in ("authorization", "token", "registration")
            }
            abilities = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            self.send(200, {"issuer": self.origin, **endpoints, **abilities})
        elif path == "/authorization":
            log("authorization")
            self.send(302, Location=f"{query['redirect_uri']}?{urlencode({'code': 'c', 'state': query['state']})}")
        elif path != "/sse":
            self.send(405)
        elif not self.is_refused():
            self.stream_events()

    def stream_events(self):
        name = secrets.token_hex(4)
        streams[name] = queue.Queue()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"event: endpoint\ndata: /messages?{name}\n\n".encode())
        while True:
            self.wfile.write(f"event: message\ndata: {streams[name].get()}\n\n".encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            self.send(201, json.loads(body) | {"client_id": "registered"})
        elif self.path == "/token":
            self.issue_token(dict(parse_qsl(body)))
        elif self.path == "/moved":
            self.send(307, Location=load().get("movedTo", "/mcp"))
        elif self.path != "/mcp" and not self.path.startswith("/messages"):
            self.send(405 if self.path == "/sse" else 404)
        elif status := load().get("statuses", {}).get(find_key(json.loads(body))):
            self.send(status, "<html>", **{"Content-Type": "text/html"})
        elif not self.is_refused():
            reply = answer(json.loads(body))
            if reply and self.path != "/mcp":
                streams[urlsplit(self.path).query].put(reply)
            self.send(200, reply) if reply and self.path == "/mcp" else self.send(202)

    def issue_token(self, form):
        log(form["grant_type"])
        if form["grant_type"] == "client_credentials" and form.get("client_secret") != "the-client-secret":
            self.send(401, {"error": "invalid_client"})
            return
        token = f"access{secrets.token_hex(12)}"
        log(token)
        expiry_by_token[token] = time.time() + load().get("tokenLifetime", 3600)
        self.send(200, {"access_token": token, "token_type": "Bearer", "refresh_token": secrets.token_hex(12)})


if __name__ == "__main__" and sys.argv[2:]:
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
    print(f"Serving http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
    server.serve_forever()
elif __name__ == "__main__":
    print(load().get("banner", ""), end="", flush=True)
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            print(reply, flush=True)
