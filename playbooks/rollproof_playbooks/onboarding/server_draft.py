"""Draft the preview and the environment for a package's MCP server, from what its source says about its transport."""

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
class DraftedSettings:
    settings: dict[str, object]
    is_certain: bool
    """Whether it should work as it is. Otherwise it is written as a comment, for the user to finish."""
    remark: str


def draft_environment(draft: PackageDraft, server: ServerEntry) -> DraftedSettings:
    package = draft.folder.relative_to(draft.top)
    port = _FIRST_PORT + (zlib.crc32(bytes(package)) % 1000 if package.parts else 0)  # Each package gets its own.
    settings: dict[str, object] = {"build": server.build} if server.build else {}
    settings |= {"start": list(server.command), "env": {"PORT": "{port}"}, "url": f"http://127.0.0.1:{port}/mcp"}
    if not draft.find_sources(_HTTP, *_SOURCES):
        remark = "The server speaks stdio. To deploy it with `start`, it needs an option that makes it serve HTTP."
        return DraftedSettings(settings, False, remark)
    variables = [
        re.findall(r"[A-Z_]+", match[0])[-1]
        for path in draft.find_sources(_PORT_VARIABLE, *_SOURCES)
        for match in re.finditer(_PORT_VARIABLE, draft.read_text(path))
    ]
    if variables:
        settings["env"] = {min(variables, key=lambda name: (name != "PORT", "MCP" not in name)): "{port}"}
    if len(set(variables)) == 1 and not draft.find_sources(_STDIO, *_SOURCES):
        return DraftedSettings(settings, True, f"The server is started on port {port}. Check the path of its URL.")
    return DraftedSettings(settings, False, "The server can serve HTTP. Add the options that select it and its port.")


def draft_preview(draft: PackageDraft, server: ServerEntry, environment: DraftedSettings) -> DraftedSettings:
    """A server that can speak stdio is previewed that way, since that is nearly always its default."""
    if draft.find_sources(_STDIO, *_SOURCES) or not draft.find_sources(_HTTP, *_SOURCES):
        settings: dict[str, object] = {"build": server.build} if server.build else {}
        remark = "If it needs arguments or variables to start, add them to `preview`."
        return DraftedSettings(settings | {"command": list(server.command)}, True, remark)
    settings = environment.settings | {"url": "http://127.0.0.1:{port}/mcp"}
    return DraftedSettings(settings, environment.is_certain, "" if environment.is_certain else environment.remark)
