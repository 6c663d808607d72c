"""Validators for the URLs and repository names in a playbook or a flag. Each returns its input or raises ValueError."""

import re
from urllib.parse import urlsplit

REPO_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]*/(?!\.\.?$)[A-Za-z0-9_.-]+")
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def validate_http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not url.isprintable():
        raise ValueError("expected a URL, such as http://127.0.0.1:8765/mcp")
    return url


def validate_repo_name(name: str) -> str:
    if not REPO_NAME.fullmatch(name):
        raise ValueError("expected owner/name")
    return name


def validate_api_url(url: str) -> str:
    """Accept a URL that is safe to send a token to: https, or http on loopback, with no user, query or fragment."""
    parts = urlsplit(url)
    is_private = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)
    if not (is_private and parts.hostname) or parts.port == 0 or parts.username or parts.query or parts.fragment:
        raise ValueError("expected a plain https URL, such as https://HOST/api/v3, since the token is sent there")
    return url
