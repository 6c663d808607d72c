"""The keys of a playbook that say where a server runs, and how it is examined. docs/reload.md is their reference."""

import hashlib
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from rollproof_playbooks.playbook.addresses import LOOPBACK, validate_http_url
from rollproof_playbooks.playbook.commands import CommandOrRun, Setups
from rollproof_playbooks.playbook.field_types import Argv, Pattern, RefName, RelativePath, format_command
from rollproof_runtime.documents import Arguments, Document, JsonObject, Seconds, Text, Texts, Variables, build_error_at

PORT_PLACEHOLDER = "{port}"


class TokenSource(Document):
    env: Text | None = None
    command: Argv | None = None

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if bool(self.env) == bool(self.command):
            raise build_error_at((), "expected either env or command")
        return self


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

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise build_error_at((), "expected either url, or command for a server on stdio")
        if self.url and bool(self.start) == bool(self.reload):
            raise build_error_at((), "expected either start, for a process that Rollproof manages, or reload")
        for key in ("start", "token", "instance"):
            if self.command and getattr(self, key):
                raise build_error_at((key,), "this key is only for a server with a url")
        if self.start and not urlsplit(str(self.url)).port:
            raise build_error_at(("url",), "expected a URL with a port, such as http://127.0.0.1:8765/mcp")
        if self.start and self.instance:
            raise build_error_at(
                ("instance",), "this key is not used with start, because Rollproof knows the process that it starts"
            )
        if self.rollback and bool(self.start) != (format_command(self.rollback.run) == "previous"):
            raise build_error_at(("rollback",), "expected `previous` with start, and a command without it")
        return self

    @property
    def token_variable(self) -> str | None:
        return self.token.env if self.token else None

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


class E2eCall(Document):
    tool: Text
    arguments: JsonObject = {}
    expect: JsonObject = {}
    expect_text: Pattern | None = None
    expect_error: bool = False


class Verifier(Document):
    toolchain: Text
    verifier: Text
    args: tuple[str, ...] = ()


class E2eSettings(Document):
    host: Literal["sdk", "claude", "codex", "opencode"] = "sdk"
    model: Literal["scripted", "live"] = "scripted"
    command: Arguments = ()
    calls: tuple[E2eCall, ...] = ()
    profile: Text | None = None
    verify: Verifier | None = None
    root: Text | None = None
    timeout: Seconds = 60

    @model_validator(mode="after")
    def _require_one_flow(self) -> Self:
        if bool(self.calls) == bool(self.profile) or bool(self.profile) != bool(self.verify):
            raise build_error_at((), "expected either calls, or profile with verify")
        return self


class EnvironmentSettings(RuntimeSettings):
    branch: RefName | None = None
    after: Text | None = None
    approval: bool = False
    surface: SchemaSettings | None = Field(default=None, alias="schema")
    e2e: E2eSettings | None = Field(default=None, alias="e2e")

    def to_runtime(self) -> RuntimeSettings:
        return RuntimeSettings.model_construct(**{key: getattr(self, key) for key in RuntimeSettings.model_fields})
