"""The lint's rules, which are data in rules.toml, and what a check reports when one is broken."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from rollproof_playbooks.surface_details import Effect

SERVER_NAME = "server"
"""The name under which a real host knows the server. Hosts put it before each tool's name, so limits assume it."""

HOST_TITLES = {
    "claude": "Claude Code",
    "codex": "Codex",
    "opencode": "OpenCode",
    "gemini": "Gemini CLI",
    "vscode": "VS Code",
    "cursor": "Cursor",
    "anthropic-api": "Anthropic's API",
    "openai-api": "OpenAI's API",
    "typescript-sdk": "the TypeScript SDK's client",
    "inspector": "the MCP Inspector's strict mode",
}


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    problem: str
    fix: str
    source: str
    protocol: bool = False
    unreadable: bool = False
    passed_on_by: tuple[str, ...] = ()
    effects: dict[str, Effect] = {}
    cases: dict[str, dict[str, Effect]] = {}


@dataclass(frozen=True)
class Violation:
    rule: str
    tool: str | None
    path: str
    detail: object = ""
    cases: tuple[str, ...] = ()
    """The rule's cases that apply, besides its own effects."""


@cache
def load_rules() -> dict[str, Rule]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {name: Rule.model_validate(entry) for name, entry in table.items()}
