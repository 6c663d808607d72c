"""The registry of the providers that a profile can name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rollproof_runtime.providers.interface import Provider, TurnRequest

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
NETWORK_VARIABLES = (
    *(spelling for name in _PROXY_VARIABLES for spelling in (name, name.lower())),
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_",
    "XDG_",
)
"""Prefixes of the variables that any program that calls a model needs, to pass a proxy and to find its settings."""
_DEFAULT_FOLDERS = {
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "GEMINI_CLI_HOME": "",
    "PI_CODING_AGENT_DIR": ".pi/agent",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
}
"""The variables that set a program's folder, with the folder under HOME that is used when the variable is unset."""


@dataclass(frozen=True)
class Program:
    """How to start one provider's program, and where the program keeps its files."""

    create_adapter: Callable[[TurnRequest], Provider]
    command: tuple[str, ...] = ()
    """The default command. If it is empty, the profile must give one."""
    variables: tuple[str, ...] = ()
    """Prefixes of the variables that the program gets. A multi-vendor program gets vendor keys by `passEnv` only."""
    credentials: tuple[str, ...] = ()
    """The login and settings files. Once one changes, earlier turns say nothing about whether the next will work."""
    transcripts: str | None = None
    """The folder in which the program logs its sessions."""
    reports_live_usage: bool = False
    """Whether usage is known during a turn, so that a token budget can be enforced."""

    def credential_files(self, variables: Mapping[str, str]) -> list[str]:
        return [_expand_path(path, variables) for path in self.credentials]

    def transcript_folder(self, variables: Mapping[str, str]) -> str | None:
        if self.transcripts is None:
            return None
        return _expand_path(self.transcripts, variables)


def _expand_path(path: str, variables: Mapping[str, str]) -> str:
    home = variables.get("HOME")
    folders = {name: variables.get(name) or f"{home}/{default}" for name, default in _DEFAULT_FOLDERS.items()}
    return path.format_map(folders)


# Each adapter is imported only when it is used, because the caller waits for a supervisor to start.


def _create_acp_adapter(request: TurnRequest) -> Provider:
    from rollproof_runtime.providers.acp import AcpAdapter

    return AcpAdapter(request)


def _create_claude_adapter(request: TurnRequest) -> Provider:
    from rollproof_runtime.providers.claude import ClaudeAdapter

    return ClaudeAdapter(request)


def _create_codex_adapter(request: TurnRequest) -> Provider:
    from rollproof_runtime.providers.codex import CodexAdapter

    return CodexAdapter(request)


def _create_command_adapter(request: TurnRequest) -> Provider:
    from rollproof_runtime.providers.command import CommandAdapter

    return CommandAdapter(request)


def _create_gemini_adapter(request: TurnRequest) -> Provider:
    from rollproof_runtime.providers.gemini import GeminiAdapter

    return GeminiAdapter(request)


def _create_pi_adapter(request: TurnRequest) -> Provider:
    from rollproof_runtime.providers.pi import PiAdapter

    return PiAdapter(request)


PROGRAMS = {
    "command": Program(_create_command_adapter),
    "claude": Program(
        _create_claude_adapter,
        command=("claude",),
        variables=(
            "ANTHROPIC_",
            "CLAUDE_CONFIG_DIR",
            "CLAUDE_CODE_OAUTH_TOKEN",
            "CLAUDE_CODE_USE_",
            "CLAUDE_CODE_DISABLE_",
        ),
        credentials=("{CLAUDE_CONFIG_DIR}/.credentials.json", "{CLAUDE_CONFIG_DIR}/settings.json"),
        transcripts="{CLAUDE_CONFIG_DIR}/projects",
        reports_live_usage=True,
    ),
    "codex": Program(
        _create_codex_adapter,
        command=("codex",),
        variables=("OPENAI_", "CODEX_HOME", "CODEX_API_KEY"),
        credentials=("{CODEX_HOME}/auth.json", "{CODEX_HOME}/config.toml"),
        transcripts="{CODEX_HOME}/sessions",
        reports_live_usage=True,
    ),
    "gemini": Program(
        _create_gemini_adapter,
        command=("gemini",),
        variables=("GEMINI_", "GOOGLE_API_KEY", "GOOGLE_GEMINI_", "GOOGLE_GENAI_", "GOOGLE_CLOUD_"),
        credentials=("{GEMINI_CLI_HOME}/.gemini/oauth_creds.json", "{GEMINI_CLI_HOME}/.gemini/settings.json"),
        transcripts="{GEMINI_CLI_HOME}/.gemini/tmp",
        reports_live_usage=True,
    ),
    "pi": Program(
        _create_pi_adapter,
        command=("pi",),
        variables=("PI_",),
        credentials=("{PI_CODING_AGENT_DIR}/auth.json", "{PI_CODING_AGENT_DIR}/models.json"),
        reports_live_usage=True,
    ),
    "opencode": Program(
        _create_acp_adapter,
        command=("opencode", "acp"),
        variables=("OPENCODE_",),
        credentials=("{XDG_DATA_HOME}/opencode/auth.json", "{XDG_CONFIG_HOME}/opencode/opencode.json"),
        transcripts="{XDG_DATA_HOME}/opencode",
        reports_live_usage=True,
    ),
    "cursor": Program(_create_acp_adapter, command=("cursor-agent", "acp"), variables=("CURSOR_",)),
    "copilot": Program(_create_acp_adapter, command=("copilot", "--acp"), variables=("COPILOT_",)),
    "grok": Program(_create_acp_adapter, command=("grok", "agent", "stdio"), variables=("GROK_", "XAI_")),
    "acp": Program(_create_acp_adapter),
}


def create_adapter(request: TurnRequest) -> Provider:
    """Create the adapter for the provider that a request names."""
    return PROGRAMS[request.provider].create_adapter(request)
