"""The providers that a profile can name."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module

from rollproof_runtime.providers.interface import Provider, TurnRequest

# What any program that calls a model needs, to get through a proxy and to find its own settings.
NETWORK_VARIABLES = (
    *(case(name) for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY") for case in (str.upper, str.lower)),
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_",
    "XDG_",
)
_FOLDERS = {
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "GEMINI_CLI_HOME": "",
    "PI_CODING_AGENT_DIR": ".pi/agent",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
}
"""The variables that move a program's folder, and where under HOME it is without them."""


@dataclass(frozen=True)
class Program:
    adapter: str
    command: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    """Prefixes of what it is passed. One that serves many vendors gets their keys by `passEnv` only."""
    credentials: tuple[str, ...] = ()
    """Files whose change makes earlier turns say nothing about the next."""
    transcripts: str | None = None
    """The folder in which it logs its sessions."""
    counts_as_it_goes: bool = False
    """Whether its usage is known during a turn, so that a token budget can hold."""

    def credential_files(self, variables: Mapping[str, str]) -> list[str]:
        return [_located(path, variables) for path in self.credentials]

    def transcript_folder(self, variables: Mapping[str, str]) -> str | None:
        return self.transcripts and _located(self.transcripts, variables)


def _located(path: str, variables: Mapping[str, str]) -> str:
    return path.format_map(
        {name: variables.get(name) or f"{variables.get('HOME')}/{at}" for name, at in _FOLDERS.items()}
    )


PROGRAMS = {
    "command": Program("command"),
    "claude": Program(
        "claude",
        ("claude",),
        ("ANTHROPIC_", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_", "CLAUDE_CODE_DISABLE_"),
        ("{CLAUDE_CONFIG_DIR}/.credentials.json", "{CLAUDE_CONFIG_DIR}/settings.json"),
        "{CLAUDE_CONFIG_DIR}/projects",
        counts_as_it_goes=True,
    ),
    "codex": Program(
        "codex",
        ("codex",),
        ("OPENAI_", "CODEX_HOME", "CODEX_API_KEY"),
        ("{CODEX_HOME}/auth.json", "{CODEX_HOME}/config.toml"),
        "{CODEX_HOME}/sessions",
        counts_as_it_goes=True,
    ),
    "gemini": Program(
        "gemini",
        ("gemini",),
        ("GEMINI_", "GOOGLE_API_KEY", "GOOGLE_GEMINI_", "GOOGLE_GENAI_", "GOOGLE_CLOUD_"),
        ("{GEMINI_CLI_HOME}/.gemini/oauth_creds.json", "{GEMINI_CLI_HOME}/.gemini/settings.json"),
        "{GEMINI_CLI_HOME}/.gemini/tmp",
        counts_as_it_goes=True,
    ),
    "pi": Program(
        "pi",
        ("pi",),
        ("PI_",),
        ("{PI_CODING_AGENT_DIR}/auth.json", "{PI_CODING_AGENT_DIR}/models.json"),
        counts_as_it_goes=True,
    ),
    "opencode": Program(
        "acp",
        ("opencode", "acp"),
        ("OPENCODE_",),
        ("{XDG_DATA_HOME}/opencode/auth.json", "{XDG_CONFIG_HOME}/opencode/opencode.json"),
        "{XDG_DATA_HOME}/opencode",
        counts_as_it_goes=True,
    ),
    "cursor": Program("acp", ("cursor-agent", "acp"), ("CURSOR_",)),
    "copilot": Program("acp", ("copilot", "--acp"), ("COPILOT_",)),
    "grok": Program("acp", ("grok", "agent", "stdio"), ("GROK_", "XAI_")),
    "acp": Program("acp"),
}


def adapter_for(request: TurnRequest) -> Provider:
    """Only the one is imported, as a supervisor's start is waited for."""
    adapter: Provider = import_module(f"{__package__}.{PROGRAMS[request.provider].adapter}").Adapter(request)
    return adapter
