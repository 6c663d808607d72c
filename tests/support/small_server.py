"""An MCP server that a test's project commits. Its tools are the names in tools.txt."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer

if Path("crash").exists() or "CRASH" in os.environ:
    sys.exit(f"it crashed with {os.environ.get('API_TOKEN')} {os.environ.get('AUTH')}")
server = MCPServer("small", version="1.0.0" if Path("constant").exists() else os.environ["ROLLPROOF_REVISION"])


def add(a: int, b: int = 0) -> dict[str, int]:
    return {"sum": a + b}


for name in Path("tools.txt").read_text().split():
    server.add_tool(add, name=name)
server.run("streamable-http", port=int(sys.argv[1]))
