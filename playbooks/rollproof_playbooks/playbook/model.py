"""The keys of a playbook. docs/playbook.md is their reference."""

import graphlib
import posixpath
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from rollproof_playbooks.playbook.addresses import validate_api_url, validate_http_url, validate_repo_name
from rollproof_playbooks.playbook.commands import CheckOrRun, Command, CommandOrRun, Script, Setups
from rollproof_playbooks.playbook.field_types import (
    NOT_ALLOWED_IN_A_REF,
    Argv,
    Pattern,
    RefName,
    RelativePath,
    RelativePaths,
    StepName,
    format_command,
)
from rollproof_runtime.documents import (
    Arguments,
    Document,
    JsonObject,
    Seconds,
    Text,
    Texts,
    Variables,
    build_error_at,
    parse_whole_number,
)

DIFF_CHECK = "git-diff-check"
PORT_PLACEHOLDER = "{port}"


class Upstream(Document):
    remote: Text
    branch: RefName = "main"


class ChangeSettings(Document):
    source: Text
    include: RelativePaths = ()
    exclude: RelativePaths = ()
    allow_secrets: Texts = ()


class Witness(Script):
    files: RelativePaths = ()
    fails_with: Pattern | None = None
    failing_test: Text | None = None
    report: RelativePath | None = None
    suite: Literal["contract"] | None = None
    profile: Text = "shell"

    @model_validator(mode="after")
    def _require_expected_failure(self) -> Self:
        if not (self.fails_with or self.failing_test):
            raise build_error_at((), "say how the base must fail, with failsWith or failingTest")
        if self.failing_test and not (self.report or self.suite):
            raise build_error_at(("failingTest",), "a test is found by name in a report; add report")
        return self


class ForgeSettings(Document):
    kind: Literal["local", "github"]
    path: Text | None = None
    repo: Annotated[Text, AfterValidator(validate_repo_name)] | None = None
    push_remote: Text | None = None
    api_url: Annotated[Text, AfterValidator(validate_api_url)] | None = None
    branch: RefName | None = None
    required_checks: Texts = ()
    allow_skipped: Texts = ()
    allow_moved_upstream: bool = False
    ci_after_ready: bool = False
    method: Literal["merge", "squash", "rebase"] | None = None
    timeout: Seconds = 1800
    settle: Seconds = 20


class ApprovalSettings(Document):
    allow_self: bool = True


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


class Criterion(Document):
    text: Text
    checks: Texts = ()
    witnesses: Texts = ()
    steps: tuple[StepName, ...] = ()
    real_host: bool = False
    attest: bool = False


class Playbook(Document):
    version: Annotated[Literal[1], BeforeValidator(parse_whole_number)]
    name: Annotated[Text, Field(max_length=100)]
    upstream: Upstream
    change: ChangeSettings
    setup: Setups = ()
    checks: dict[Text, CheckOrRun] = Field(default={}, max_length=500)
    witnesses: dict[Text, Witness] = Field(default={}, max_length=500)
    forge: ForgeSettings | None = None
    approval: ApprovalSettings = ApprovalSettings()
    runtime: RuntimeSettings | None = None
    surface: SchemaSettings | None = Field(default=None, alias="schema")
    e2e: E2eSettings | None = Field(default=None, alias="e2e")
    criteria: tuple[Criterion, ...] = ()

    @property
    def branch(self) -> str:
        """The branch that the pull request is opened from."""
        if self.forge and self.forge.branch:
            return self.forge.branch
        return f"rollproof/{NOT_ALLOWED_IN_A_REF.sub('-', self.name)}"

    @property
    def token_variable(self) -> str | None:
        return self.runtime.token_variable if self.runtime else None

    def declared_variables(self) -> list[dict[str, str]]:
        """Return every `env` mapping in the playbook."""
        commands: list[Command | None] = [*self.setup, *self.checks.values(), *self.witnesses.values()]
        if self.runtime:
            commands += [*self.runtime.build, self.runtime.reload, self.runtime.rollback]
        mappings = [command.env for command in commands if command]
        return [*mappings, self.runtime.env] if self.runtime else mappings

    def list_names(self) -> list[str]:
        """Return the names that records refer to. A command or a variable's value is not a name."""
        names = [self.name, self.branch, self.upstream.branch, self.change.source, *self.change.allow_secrets]
        names += [*self.checks, *self.witnesses, *(criterion.text for criterion in self.criteria)]
        if self.forge:
            names += [self.forge.repo or "", *self.forge.required_checks, *self.forge.allow_skipped]
        if self.surface:
            names += [*self.surface.require, *self.surface.annotations, *self.surface.allow_breaking]
        if self.e2e:
            names += [call.tool for call in self.e2e.calls]
        return names

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if DIFF_CHECK in self.checks:
            raise build_error_at(("checks", DIFF_CHECK), "this name belongs to the built-in check")
        if self.branch == self.upstream.branch:
            raise build_error_at(("forge", "branch"), "the pull request's branch cannot be upstream's own")
        writers: dict[str, str] = {}
        for name, check in self.checks.items():
            writer = writers.setdefault(posixpath.normpath(check.report), name) if check.report else name
            if writer != name:
                raise build_error_at(("checks", name, "report"), f"{writer} writes this report too; each needs its own")
            _refuse_unknown(("checks", name, "needs"), check.needs, list(self.checks), "check")
        for index, criterion in enumerate(self.criteria):
            if criterion.real_host and (self.e2e is None or self.e2e.host == "sdk"):
                raise build_error_at(
                    ("criteria", index, "realHost"), "the SDK's client is not a real host; set e2e.host"
                )
            _refuse_unknown(("criteria", index, "checks"), criterion.checks, [*self.checks, DIFF_CHECK], "check")
            _refuse_unknown(("criteria", index, "witnesses"), criterion.witnesses, list(self.witnesses), "witness")
        try:
            graphlib.TopologicalSorter({name: check.needs for name, check in self.checks.items()}).prepare()
        except graphlib.CycleError as error:
            _, cycle = error.args
            raise build_error_at(
                ("checks", cycle[0], "needs"), f"these checks need each other: {', '.join(cycle)}"
            ) from error
        return self


def _refuse_unknown(location: tuple[str | int, ...], names: tuple[str, ...], known: list[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise build_error_at(location, f"no {what} is named {name}; there are: {', '.join(known) or 'none'}")
