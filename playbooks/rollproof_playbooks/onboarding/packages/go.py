"""Draft the commands of a Go module."""

import posixpath
import re
import shlex

from rollproof_playbooks.onboarding.packages.interface import PackageDraft, ServerEntry, choose_program

MANIFESTS: tuple[str, ...] = ("go.mod",)

_MCP_LIBRARY = re.compile(r"modelcontextprotocol/go-sdk|/mcp-go\b|/mcp-golang\b|/go-mcp\b")
_PROGRAM = "bin/server"


def add_commands(draft: PackageDraft) -> None:
    draft.checks["go-test"] = "go test ./..."
    draft.checks["go-vet"] = "go vet ./..."
    manifest = draft.read_text("go.mod")
    module = re.search(r"^module\s+(\S+)", manifest, re.MULTILINE)
    name = module[1].rpartition("/")[2] if module else ""
    folders = {
        posixpath.basename(folder) or name: folder
        for folder in map(posixpath.dirname, draft.find_sources(r"^func main\(", "*.go"))
    }
    program = choose_program(list(folders), name)
    if program is not None and _MCP_LIBRARY.search(manifest):
        package = shlex.quote(f"./{folders[program]}".rstrip("/"))
        draft.server = ServerEntry((_PROGRAM,), f"go build -o {_PROGRAM} {package}")
