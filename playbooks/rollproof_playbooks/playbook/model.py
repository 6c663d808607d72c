"""The keys of a playbook. docs/playbook.md is their reference."""

import graphlib
import posixpath
import re
import shlex
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rollproof_playbooks.playbook.addresses import http_url, private_url, repo_name
from rollproof_runtime.documents import (
    Arguments,
    Document,
    JsonObject,
    Scalar,
    Seconds,
    Text,
    Texts,
    Variables,
    invalid_at,
    whole_number,
)

DIFF_CHECK = "git-diff-check"
PORT_PLACEHOLDER = "{port}"
_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|^[-/]|(\.lock|[./])$|\.lock/")
_SHELL = ("sh", "-c")


def format_command(argv: tuple[str, ...]) -> str:
    """A command as the playbook has it."""
    return argv[2] if len(argv) == 3 and argv[:2] == _SHELL else shlex.join(argv)


def _argv(value: object) -> object:
    if isinstance(value, str) and not value.strip():
        raise ValueError("expected a command")
    return (*_SHELL, value) if isinstance(value, str) else value


def _spelled_out(value: object) -> object:
    return {"run": value} if isinstance(value, str | list) else value


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def _inside(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in path.split("/"):
        raise ValueError("expected a path inside the repository, relative to its top")
    return path


def _all_inside(paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_inside, paths))


def _pattern(text: str) -> str:
    try:
        re.compile(text.encode())
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return text


def _ref_name(name: str) -> str:
    if _NOT_IN_A_REF.search(name):
        raise ValueError("expected a name that git allows for a branch: no spaces, '..' or any of ~^:?*[\\")
    return name


Argv = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(_argv, json_schema_input_type=str | list[Scalar])
]
RelativePath = Annotated[Text, AfterValidator(_inside)]
RelativePaths = Annotated[Texts, AfterValidator(_all_inside)]
RefName = Annotated[Text, Field(max_length=200), AfterValidator(_ref_name)]
StepName = Literal["port", "check", "witness", "pr", "ci", "ready", "approve", "merge", "reload", "schema", "e2e"]


class Upstream(Document):
    remote: Text
    branch: RefName = "main"


class ChangeSettings(Document):
    source: Text
    include: RelativePaths = ()
    exclude: RelativePaths = ()


class Command(Document):
    run: Argv
    timeout: Seconds = 1800
    env: Variables = {}


class Setup(Command):
    inputs: RelativePaths = ()


class Check(Command):
    needs: Texts = ()
    report: RelativePath | None = None


_Setup = Annotated[Setup, BeforeValidator(_spelled_out, json_schema_input_type=str | list[Scalar] | Setup)]
_Check = Annotated[Check, BeforeValidator(_spelled_out, json_schema_input_type=str | list[Scalar] | Check)]
_Command = Annotated[Command, BeforeValidator(_spelled_out, json_schema_input_type=str | list[Scalar] | Command)]
Setups = Annotated[tuple[_Setup, ...], BeforeValidator(_one_or_more, json_schema_input_type=_Setup | list[_Setup])]


class Witness(Command):
    files: RelativePaths = ()
    fails_with: Annotated[Text, AfterValidator(_pattern)] | None = None
    failing_test: Text | None = None
    report: RelativePath | None = None
    suite: Literal["contract"] | None = None
    profile: Text = "shell"

    @model_validator(mode="after")
    def _says_how_the_base_fails(self) -> Self:
        if not (self.fails_with or self.failing_test):
            raise invalid_at((), "say how the base must fail, with failsWith or failingTest")
        if self.failing_test and not (self.report or self.suite):
            raise invalid_at(("failingTest",), "a test is found by name in a report; add report")
        return self


class ForgeSettings(Document):
    kind: Literal["local", "github"]
    path: Text | None = None
    repo: Annotated[Text, AfterValidator(repo_name)] | None = None
    push_remote: Text | None = None
    api_url: Annotated[Text, AfterValidator(private_url)] | None = None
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
    def _has_one_source(self) -> Self:
        if bool(self.env) == bool(self.command):
            raise invalid_at((), "expected either env or command")
        return self


class RuntimeSettings(Document):
    start: Argv | None = None
    url: Annotated[Text, AfterValidator(http_url)] | None = None
    build: Setups = ()
    env: Variables = {}
    token: TokenSource | None = None
    probe: Argv | None = None
    start_timeout: Seconds = 60
    command: Argv | None = None
    reload: _Command | None = None
    instance: Argv | None = None
    rollback: _Command | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise invalid_at((), "expected either url, or command for a server on stdio")
        if self.url and bool(self.start) == bool(self.reload):
            raise invalid_at((), "expected either start, for a process that Rollproof manages, or reload")
        if self.command and (key := next((k for k in ("start", "token", "instance") if getattr(self, k)), None)):
            raise invalid_at((key,), "this is for a server with a url")
        if self.start and not urlsplit(str(self.url)).port:
            raise invalid_at(("url",), "expected a URL with a port, such as http://127.0.0.1:8765/mcp")
        if self.start and self.instance:
            raise invalid_at(("instance",), "Rollproof knows the process that it starts")
        if self.rollback and bool(self.start) != (format_command(self.rollback.run) == "previous"):
            raise invalid_at(("rollback",), "expected `previous` with start, and a command without it")
        return self

    @property
    def can_be_copied(self) -> bool:
        """A copy needs a port of its own."""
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
    expect_text: Annotated[Text, AfterValidator(_pattern)] | None = None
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
    def _is_one_flow(self) -> Self:
        if bool(self.calls) == bool(self.profile) or bool(self.profile) != bool(self.verify):
            raise invalid_at((), "expected either calls, or profile with verify")
        return self


class Criterion(Document):
    text: Text
    checks: Texts = ()
    witnesses: Texts = ()
    steps: tuple[StepName, ...] = ()
    real_host: bool = False
    attest: bool = False


class Playbook(Document):
    version: Annotated[Literal[1], BeforeValidator(whole_number)]
    name: Annotated[Text, Field(max_length=100)]
    upstream: Upstream
    change: ChangeSettings
    setup: Setups = ()
    checks: dict[Text, _Check] = Field(default={}, max_length=500)
    witnesses: dict[Text, Witness] = Field(default={}, max_length=500)
    forge: ForgeSettings | None = None
    approval: ApprovalSettings = ApprovalSettings()
    runtime: RuntimeSettings | None = None
    surface: SchemaSettings | None = Field(default=None, alias="schema")
    e2e: E2eSettings | None = Field(default=None, alias="e2e")
    criteria: tuple[Criterion, ...] = ()

    @property
    def branch(self) -> str:
        return (self.forge and self.forge.branch) or f"rollproof/{_NOT_IN_A_REF.sub('-', self.name)}"

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if DIFF_CHECK in self.checks:
            raise invalid_at(("checks", DIFF_CHECK), "this name belongs to the built-in check")
        if self.branch == self.upstream.branch:
            raise invalid_at(("forge", "branch"), "the pull request's branch cannot be upstream's own")
        writers: dict[str, str] = {}
        for name, check in self.checks.items():
            if check.report and (other := writers.setdefault(posixpath.normpath(check.report), name)) != name:
                raise invalid_at(("checks", name, "report"), f"{other} writes this report too; each needs its own")
            _refuse_unknown(("checks", name, "needs"), check.needs, list(self.checks), "check")
        for index, criterion in enumerate(self.criteria):
            if criterion.real_host and (self.e2e is None or self.e2e.host == "sdk"):
                raise invalid_at(("criteria", index, "realHost"), "the SDK's client is not one; set e2e.host")
            _refuse_unknown(("criteria", index, "checks"), criterion.checks, [*self.checks, DIFF_CHECK], "check")
            _refuse_unknown(("criteria", index, "witnesses"), criterion.witnesses, list(self.witnesses), "witness")
        try:
            graphlib.TopologicalSorter({name: check.needs for name, check in self.checks.items()}).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            raise invalid_at(("checks", cycle[0], "needs"), f"these need each other: {', '.join(cycle)}") from error
        return self


def _refuse_unknown(location: tuple[str | int, ...], names: tuple[str, ...], known: list[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise invalid_at(location, f"no {what} is named {name}; there are: {', '.join(known) or 'none'}")
