"""The keys of a playbook that say where a server runs, and how it is examined. docs/reload.md is their reference."""

import hashlib
from functools import partial
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from rollproof_playbooks.playbook.addresses import LOOPBACK, validate_http_url
from rollproof_playbooks.playbook.commands import CommandOrRun, Setups
from rollproof_playbooks.playbook.credentials import Headers, OAuthSettings, TokenSource
from rollproof_playbooks.playbook.field_types import Argv, RefName, RelativePath, format_command
from rollproof_playbooks.playbook.flows import E2eSettings
from rollproof_runtime.documents import Document, Seconds, Text, Texts, Variables, build_error_at

PORT_PLACEHOLDER = "{port}"


REAL_HOSTS = ("claude", "codex", "opencode", "gemini")
_OTHER_CONSUMERS = ("vscode", "cursor", "anthropic-api", "openai-api", "typescript-sdk", "inspector")


def check_host_names(names: tuple[str, ...], *, only_real: bool = False) -> tuple[str, ...]:
    known = REAL_HOSTS if only_real else (*REAL_HOSTS, *_OTHER_CONSUMERS)
    for name in names:
        if name not in known:
            raise ValueError(f"no host is named {name}; there are: {', '.join(known)}")
    return tuple(dict.fromkeys(names))


RealHosts = Annotated[Texts, AfterValidator(partial(check_host_names, only_real=True))]


class RuntimeSettings(Document):
    start: Argv | None = None
    url: Annotated[Text, AfterValidator(validate_http_url)] | None = None
    build: Setups = ()
    env: Variables = {}
    token: TokenSource | None = None
    probe: Argv | None = None
    start_timeout: Seconds = 60
    command: Argv | None = None
    reload: CommandOrRun | None = None
    instance: Argv | None = None
    rollback: CommandOrRun | None = None
    headers: Headers = {}
    oauth: OAuthSettings | None = None

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise build_error_at((), "expected either url, or command for a server on stdio")
        if self.url and bool(self.start) == bool(self.reload):
            raise build_error_at((), "expected either start, for a process that Rollproof manages, or reload")
        for key in ("start", "token", "headers", "oauth", "instance"):
            if self.command and getattr(self, key):
                raise build_error_at((key,), "this key is only for a server with a url")
        if self.start and not urlsplit(str(self.url)).port:
            raise build_error_at(("url",), "expected a URL with a port, such as http://127.0.0.1:8765/mcp")
        if self.token and self.oauth:
            raise build_error_at(("oauth",), "expected either token or oauth")
        if self.start and self.instance:
            raise build_error_at(
                ("instance",), "this key is not used with start, because Rollproof knows the process that it starts"
            )
        if self.rollback and bool(self.start) != (format_command(self.rollback.run) == "previous"):
            raise build_error_at(("rollback",), "expected `previous` with start, and a command without it")
        return self

    @property
    def secret_variables(self) -> list[str]:
        """The variables that hold the credentials for this server."""
        client = (self.oauth.client_secret, self.oauth.private_key) if self.oauth else ()
        return [source.env for source in (self.token, *self.headers.values(), *client) if source and source.env]

    @property
    def endpoint_key(self) -> str:
        """What identifies the place where the server runs: its local port, or a digest of its URL or command."""
        parts = urlsplit(self.url or "")
        if parts.port and (self.start or parts.hostname in LOOPBACK):
            return str(parts.port)
        return hashlib.sha256(repr(self.url or self.command).encode()).hexdigest()[:12]

    @property
    def can_be_copied(self) -> bool:
        """Whether a rehearsal can start a copy, which needs a port of its own."""
        return self.start is not None and any(PORT_PLACEHOLDER in text for text in (*self.start, *self.env.values()))


class SchemaSettings(Document):
    require: Texts = ()
    annotations: dict[Text, dict[Text, bool]] = {}
    allow_breaking: Texts = ()
    against: RelativePath | None = None
    hosts: Annotated[Texts, AfterValidator(check_host_names)] = ()
    allow: Texts = ()


class EnvironmentSettings(RuntimeSettings):
    branch: RefName | None = None
    after: Text | None = None
    approval: bool = False
    surface: SchemaSettings | None = Field(default=None, alias="schema")
    e2e: E2eSettings | None = Field(default=None, alias="e2e")

    def to_runtime(self) -> RuntimeSettings:
        return RuntimeSettings.model_construct(**{key: getattr(self, key) for key in RuntimeSettings.model_fields})
