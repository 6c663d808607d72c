"""An MCP server that starts at once, for a test's project to commit. Each file in tools/ is a tool, and is its answer.

A call with a `note` also adds that note to notes.db, in the folder that the server runs in.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).parent
VERSION = (
    (HERE / "revision").read_text().strip() if (HERE / "revision").exists() else os.environ.get("VERSION", "1.0.0")
)


def answer(method, parameters):
    tools = {path.name: path.read_text() for path in sorted((HERE / "tools").iterdir())}
    if method == "initialize":
        server = {"name": "plain", "version": VERSION}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in tools]}
    if method != "tools/call":
        return None
    text = tools[parameters["name"]]
    if note := parameters.get("arguments", {}).get("note"):
        with open(os.path.expanduser(os.environ.get("NOTES", "notes.db")), "a+") as notes:
            notes.write(f"{note}\n")
            notes.seek(0)
            text = notes.read()
    return {"content": [{"type": "text", "text": text}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        result = answer(request["method"], request.get("params") or {})
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode() if "id" in request else b""
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if (HERE / "crash").exists():
    sys.exit("it crashed")
if "STARTS" in os.environ:
    with open(os.environ["STARTS"], "a") as starts:
        starts.write(f"{os.environ.get('ROLLPROOF_REVISION', VERSION)}\n")
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
