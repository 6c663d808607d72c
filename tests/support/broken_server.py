"""An MCP server on stdio that sends whatever it is told to: python broken_server.py REPLIES

REPLIES is a JSON object that maps a method to the fields of its response. Other requests get a valid response.
"""

import json
import sys

VALID_REPLIES = {
    "initialize": {
        "result": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "broken", "version": "1"},
        }
    },
    "tools/list": {"result": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}},
    "tools/call": {"result": {"content": [{"type": "text", "text": "hello"}], "structuredContent": {"a": 1}}},
}
UNKNOWN_METHOD = {"error": {"code": -32601, "message": "Method not found"}}

replies = VALID_REPLIES | json.loads(sys.argv[1])
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = replies.get(request["method"], UNKNOWN_METHOD)
        if reply == "exit":
            sys.exit("The server crashed.")
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
