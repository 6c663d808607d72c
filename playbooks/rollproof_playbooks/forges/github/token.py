"""Find the user's token for one GitHub host."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.redaction import remember_secret

TOKEN_ADVICE = "Set GH_TOKEN or GITHUB_TOKEN, or run `gh auth login`."

_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", *_VARIABLES)


@dataclass(frozen=True)
class GitHubToken:
    value: str = field(repr=False)
    source: str
    """The variable or the command that the token came from."""


def find_token(api_url: str) -> GitHubToken | None:
    """Return the token from the environment, or else from `gh auth token`."""
    host = urlsplit(api_url).netloc.removeprefix("api.")
    for name in _VARIABLES if host == "github.com" else _ENTERPRISE_VARIABLES:
        if value := os.environ.get(name, "").strip():
            return _accept_token(value, name)
    argv = ["gh", "auth", "token", "--hostname", host]
    try:
        process = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        debug(f"`gh auth token` gave no token: {error}")
        return None
    return _accept_token(process.stdout.strip(), "`gh auth token`")


def require_token(api_url: str) -> GitHubToken:
    """Return the token, or raise NO_TOKEN."""
    if token := find_token(api_url):
        return token
    raise UnobservableError("NO_TOKEN", f"There is no GitHub token. {TOKEN_ADVICE}")


def _accept_token(value: str, source: str) -> GitHubToken:
    """Keep a token out of the logs, and check that it can be sent in a header.

    The HTTP library would refuse a bad header with an error that quotes the token.
    """
    remember_secret(value)
    if not re.fullmatch(r"[!-~]+", value):
        message = f"The token from {source} contains spaces or other characters that no token has."
        raise UnobservableError("TOKEN_REJECTED", message)
    return GitHubToken(value, source)
