"""The flags that choose a rollout. Every rollout task takes them, and a "Next:" line repeats them."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass

ROLLOUT_FLAG_HELP = {
    "playbook": "The playbook. Default: the nearest rollout.yaml.",
    "source": "The change: a ref, or A..B. Default: the current branch.",
    "onto": "The upstream branch that the change goes to. Default: the playbook's.",
    "name": "The rollout's name. Default: SOURCE-onto-BRANCH.",
}


@dataclass(frozen=True)
class RolloutFlags:
    playbook: str | None = None
    source: str | None = None
    onto: str | None = None
    name: str | None = None

    def format(self) -> str:
        """Return the flags as they are typed, with a space before each."""
        return "".join(f" --{flag} {shlex.quote(value)}" for flag, value in asdict(self).items() if value)


SERVER_FLAG_HELP = {
    "url": "A server's URL.",
    "command": "The command line of a stdio server.",
    "timeout": "How long to wait for the server to answer.",
    "token_env": "The variable that holds the bearer token for --url.",
    "token_command": "A shell command that prints the bearer token for --url.",
    "header_env": "A header for --url, and the variable that holds its value: X-API-Key=NAME. Repeatable.",
    "oauth_browser": "A shell command that acts as the browser for OAuth. It gets ROLLPROOF_AUTH_URL.",
    "client_id": "The id of an OAuth client that is already registered.",
    "client_secret_env": "The variable that holds that client's secret.",
}


@dataclass(frozen=True)
class ServerFlags:
    """The flags that name a server with no playbook."""

    url: str | None = None
    command: str | None = None
    timeout: str | None = None
    token_env: str | None = None
    token_command: str | None = None
    header_env: Sequence[str] | None = None
    oauth_browser: str | None = None
    client_id: str | None = None
    client_secret_env: str | None = None

    @property
    def is_given(self) -> bool:
        return any(value not in (None, []) for name, value in vars(self).items() if name != "timeout")
