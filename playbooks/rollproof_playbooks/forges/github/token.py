"""Find the user's token for one GitHub host."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.redaction import remember_secret
from rollproof_playbooks.playbook.addresses import LOOPBACK

TOKEN_ADVICE = "Set GH_TOKEN (GH_ENTERPRISE_TOKEN for an Enterprise server), or run `gh auth login`."

_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


@dataclass(frozen=True)
class GitHubToken:
    value: str = field(repr=False)
    source: str
    """The variable or the command that the token came from."""

    @property
    def is_fine_grained(self) -> bool:
        return self.value.startswith("github_pat_")


def find_token(api_url: str) -> GitHubToken | None:
    """Return the host's token from the environment, or else from `gh auth token`.

    GH_TOKEN usually holds a token for github.com, which an Enterprise server must never see.
    """
    host = urlsplit(api_url).netloc.removeprefix("api.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return _read_variables(_VARIABLES) or _ask_gh(host)
    if token := _read_variables(_ENTERPRISE_VARIABLES) or _ask_gh(host):
        return token
    runs_this_workflow = os.environ.get("GITHUB_API_URL", "").rstrip("/") == api_url.rstrip("/")
    return _read_variables(_VARIABLES) if runs_this_workflow or urlsplit(api_url).hostname in LOOPBACK else None


def require_token(api_url: str) -> GitHubToken:
    """Return the token, or raise NO_TOKEN."""
    if token := find_token(api_url):
        return token
    raise UnobservableError("NO_TOKEN", f"There is no GitHub token. {TOKEN_ADVICE}")


def _read_variables(names: tuple[str, ...]) -> GitHubToken | None:
    for name in names:
        if value := os.environ.get(name, "").strip():
            return _accept_token(value, name)
    return None


def _ask_gh(host: str) -> GitHubToken | None:
    argv = ["gh", "auth", "token", "--hostname", host]
    try:
        process = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        debug(f"`gh auth token` gave no token: {error}")
        return None
    return _accept_token(process.stdout.strip(), "`gh auth token`")


def _accept_token(value: str, source: str) -> GitHubToken:
    """Keep a token out of the logs, and check that it can be sent in a header.

    The HTTP library would refuse a bad header with an error that quotes the token.
    """
    remember_secret(value)
    if not re.fullmatch(r"[!-~]+", value):
        message = f"The token from {source} contains spaces or other characters that no token has."
        raise UnobservableError("TOKEN_REJECTED", message)
    return GitHubToken(value, source)
