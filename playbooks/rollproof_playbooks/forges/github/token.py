"""Finding the user's token for one GitHub host."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from rollproof_evidence.errors import UnobservableError

HOW_TO_GET_ONE = "Set GH_TOKEN or GITHUB_TOKEN, or run `gh auth login`."


@dataclass(frozen=True)
class GitHubToken:
    value: str = field(repr=False)
    source: str


def find(api_url: str) -> GitHubToken | None:
    host = urlsplit(api_url).netloc.removeprefix("api.")
    own = () if host == "github.com" else ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
    for name in (*own, "GH_TOKEN", "GITHUB_TOKEN"):
        if value := os.environ.get(name, "").strip():
            return _checked(value, name)
    try:
        argv = ["gh", "auth", "token", "--hostname", host]
        asked = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return _checked(asked.stdout.strip(), "`gh auth token`")


def required(api_url: str) -> GitHubToken:
    if found := find(api_url):
        return found
    raise UnobservableError("NO_TOKEN", f"There is no GitHub token. {HOW_TO_GET_ONE}")


def _checked(value: str, source: str) -> GitHubToken:
    """The HTTP library would quote a header that it refuses, token and all."""
    if not re.fullmatch(r"[!-~]+", value):
        raise UnobservableError("TOKEN_REJECTED", f"The token from {source} has spaces or characters that none has.")
    return GitHubToken(value, source)
