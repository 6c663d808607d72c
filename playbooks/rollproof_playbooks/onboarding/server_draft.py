"""Draft the environment for a package's MCP server, from what its source says about its transport."""

import re
import zlib
from dataclasses import dataclass

from rollproof_playbooks.onboarding.packages.interface import PackageDraft, ServerEntry

_SOURCES = ("*.ts", "*.js", "*.mjs", "*.py", "*.go", "*.rs")
_HTTP = r"StreamableHTTP|StreamableHttp|streamable[-_]http|httpStream|createMcpHandler|transport ?= ?.http"
_STDIO = r"[sS]tdio|\.run\(\)"
_PORT_VARIABLE = r"""(env\.|(environ|getenv|Getenv|var)(\.get)?[\[(]["'])([A-Z]+_)*PORT\b"""
_FIRST_PORT = 8765


@dataclass(frozen=True)
class DraftedEnvironment:
    settings: dict[str, object]
    is_certain: bool
    """Whether it should work as it is. Otherwise it is written as a comment, for the user to finish."""
    remark: str


def draft_environment(draft: PackageDraft, server: ServerEntry) -> DraftedEnvironment:
    package = draft.folder.relative_to(draft.top)
    port = _FIRST_PORT + (zlib.crc32(bytes(package)) % 1000 if package.parts else 0)  # Each package gets its own.
    settings: dict[str, object] = {"build": server.build} if server.build else {}
    settings |= {"start": list(server.command), "env": {"PORT": "{port}"}, "url": f"http://127.0.0.1:{port}/mcp"}
    if not draft.find_sources(_HTTP, *_SOURCES):
        remark = "The server speaks stdio. To deploy it with `start`, it needs an option that makes it serve HTTP."
        return DraftedEnvironment(settings, False, remark)
    variables = [
        re.findall(r"[A-Z_]+", match[0])[-1]
        for path in draft.find_sources(_PORT_VARIABLE, *_SOURCES)
        for match in re.finditer(_PORT_VARIABLE, draft.read_text(path))
    ]
    if variables:
        settings["env"] = {min(variables, key=lambda name: (name != "PORT", "MCP" not in name)): "{port}"}
    if len(set(variables)) == 1 and not draft.find_sources(_STDIO, *_SOURCES):
        return DraftedEnvironment(settings, True, f"The server is started on port {port}. Check the path of its URL.")
    return DraftedEnvironment(
        settings, False, "The server can serve HTTP. Add the options that select it and its port."
    )
