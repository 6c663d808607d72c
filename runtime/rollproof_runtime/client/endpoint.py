"""Where a server is, and how to authenticate to it."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rollproof_evidence import home
from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.redaction import remember_secret
from rollproof_runtime.client.errors import TOKEN_REJECTED


@dataclass(frozen=True)
class OAuthLogin:
    """How to get OAuth tokens. With a client's credential and no browser, that is the client credentials grant."""

    folder: Path
    """Where the tokens are stored."""
    browser: Sequence[str] = ()
    """A command that acts as the browser. It gets the authorization URL in ROLLPROOF_AUTH_URL."""
    asks_person: bool = False
    """Whether this machine's browser may be opened."""
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    private_key: str | None = field(default=None, repr=False)
    client_metadata_url: str | None = None
    issuer: str | None = None
    scopes: Sequence[str] = ()

    @property
    def has_browser(self) -> bool:
        return bool(self.browser) or self.asks_person

    @property
    def uses_client_credentials(self) -> bool:
        return bool(self.client_secret or self.private_key) and not self.has_browser


@dataclass(frozen=True)
class Endpoint:
    """A URL, or a command that speaks MCP on stdio. `folder` and `environment` are also the browser command's."""

    url: str | None = None
    token: str | None = field(default=None, repr=False)
    command: Sequence[str] = ()
    folder: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    oauth: OAuthLogin | None = None
    is_sse: bool = False
    """Whether the URL is known to speak only the older HTTP+SSE transport."""
    offers_features: bool = False
    """Whether the client says that it has roots, sampling and elicitation. It has no roots, and refuses the rest."""
    on_secret: Callable[[str], object] = field(default=remember_secret, repr=False)
    """Called with every credential before it is used, so that it can be redacted."""

    @property
    def name(self) -> str:
        return self.url or self.command[0]

    def build_headers(self) -> dict[str, str]:
        """Return the headers that carry the fixed credentials."""
        for what, secret in {"token": self.token, **self.headers}.items():
            self.on_secret(secret or "")
            if secret and not re.fullmatch(r"[ -~]+", secret):  # The HTTP library would quote it in its own error.
                message = f"The {what} has a line break, or a character that is not ASCII."
                raise UnobservableError(TOKEN_REJECTED, message)
        return {**self.headers, **({"Authorization": f"Bearer {self.token}"} if self.token else {})}


def find_login_folder(url: str) -> Path:
    """Return the folder for the tokens of one URL. It exists once somebody has logged in there."""
    return home.data_dir() / "logins" / hashlib.sha256(url.encode()).hexdigest()[:16]
