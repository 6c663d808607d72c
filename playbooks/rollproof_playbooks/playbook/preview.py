"""The keys of `preview`. docs/preview.md is their reference."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import model_validator

from rollproof_playbooks.playbook.addresses import LOOPBACK
from rollproof_playbooks.playbook.commands import Setups
from rollproof_playbooks.playbook.credentials import Headers, OAuthSettings, TokenSource
from rollproof_playbooks.playbook.field_types import Argv
from rollproof_playbooks.playbook.servers import PORT_PLACEHOLDER, RealHosts, RuntimeSettings
from rollproof_runtime.documents import Document, Seconds, Text, Variables, build_error_at


class PreviewSettings(Document):
    command: Argv | None = None
    start: Argv | None = None
    url: Text | None = None
    build: Setups = ()
    env: Variables = {}
    probe: Argv | None = None
    start_timeout: Seconds = 60
    token: TokenSource | None = None
    headers: Headers = {}
    oauth: OAuthSettings | None = None
    hosts: RealHosts = ()

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        if bool(self.command) == bool(self.start) or bool(self.start) != bool(self.url):
            raise build_error_at((), "expected either command for a server on stdio, or start with url")
        for key in ("token", "headers", "oauth"):
            if self.command and getattr(self, key):
                raise build_error_at((key,), "this key is only for a server with a url")
        if self.url and not _is_private_url(self.url):
            raise build_error_at(("url",), "expected a loopback URL with {port}, such as http://127.0.0.1:{port}/mcp")
        if self.start and not any(PORT_PLACEHOLDER in text for text in (*self.start, *self.env.values())):
            raise build_error_at(("start",), "the server has to be told its port; put {port} here, or in env")
        if self.oauth and not (self.oauth.browser or self.oauth.client_secret or self.oauth.private_key):
            raise build_error_at(("oauth",), "nobody is logged in to a new copy; add browser, or client credentials")
        return self

    def to_runtime(self) -> RuntimeSettings:
        """Return the settings of the server. A private copy replaces the port."""
        shared = {key: getattr(self, key) for key in type(self).model_fields if key not in ("hosts", "url")}
        return RuntimeSettings.model_construct(url=self.url and self.url.replace(PORT_PLACEHOLDER, "1"), **shared)


def _is_private_url(url: str) -> bool:
    parts = urlsplit(url)
    return (
        parts.scheme in ("http", "https")
        and parts.hostname in LOOPBACK
        and parts.netloc.endswith(f":{PORT_PLACEHOLDER}")
    )
