"""The keys of a playbook. docs/playbook.md is their reference."""

import graphlib
import posixpath
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from rollproof_playbooks.playbook.addresses import validate_api_url, validate_repo_name
from rollproof_playbooks.playbook.commands import CheckOrRun, Command, Script, Setups
from rollproof_playbooks.playbook.field_types import (
    NOT_ALLOWED_IN_A_REF,
    EnvironmentName,
    Pattern,
    RefName,
    RelativePath,
    RelativePaths,
    RolloutName,
    StepName,
)
from rollproof_playbooks.playbook.flows import E2eSettings
from rollproof_playbooks.playbook.preview import PreviewSettings
from rollproof_playbooks.playbook.servers import EnvironmentSettings, RuntimeSettings, SchemaSettings
from rollproof_runtime.documents import (
    Document,
    Seconds,
    Text,
    Texts,
    build_error_at,
    parse_whole_number,
)

DIFF_CHECK = "git-diff-check"
DEFAULT_ENVIRONMENT = "default"
"""The name of the environment that `runtime` describes."""


class Upstream(Document):
    remote: Text
    branch: RefName = "main"


class ChangeSettings(Document):
    source: Text = ""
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
    ignore_checks: Texts = ()
    allow_moved_upstream: bool = False
    ci_after_ready: bool = False
    method: Literal["merge", "squash", "rebase"] | None = None
    timeout: Seconds = 1800
    settle: Seconds = 20

    @model_validator(mode="after")
    def _refuse_to_ignore_required_checks(self) -> Self:
        if both := [name for name in self.ignore_checks if name in self.required_checks]:
            raise ValueError(f"ignoreChecks cannot name a check of requiredChecks: {', '.join(both)}")
        return self


class ApprovalSettings(Document):
    allow_self: bool = True


class Criterion(Document):
    text: Text
    checks: Texts = ()
    witnesses: Texts = ()
    steps: tuple[StepName, ...] = ()
    real_host: bool = False
    attest: bool = False


def _allow_extends_in_schema(schema: dict[str, Any]) -> None:
    """Tell editors that a file with `extends` may leave the required keys to the playbook that it extends."""
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["extends"]}]


class Playbook(Document):
    model_config = ConfigDict(json_schema_extra=_allow_extends_in_schema)

    version: Annotated[Literal[1], BeforeValidator(parse_whole_number)]
    extends: Text | None = None
    name: RolloutName = ""
    upstream: Upstream
    change: ChangeSettings = ChangeSettings()
    cwd: RelativePath = ""
    setup: Setups = ()
    checks: dict[Text, CheckOrRun] = Field(default={}, max_length=500)
    witnesses: dict[Text, Witness] = Field(default={}, max_length=500)
    preview: PreviewSettings | None = None
    forge: ForgeSettings | None = None
    approval: ApprovalSettings = ApprovalSettings()
    runtime: RuntimeSettings | None = None
    environments: dict[EnvironmentName, EnvironmentSettings] = Field(default={}, max_length=100)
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
    def servers(self) -> dict[str, EnvironmentSettings]:
        """The settings of each environment by its name. `runtime` is one environment."""
        if self.runtime:
            return {DEFAULT_ENVIRONMENT: EnvironmentSettings.model_construct(**dict(self.runtime))}
        return self.environments

    @property
    def token_variables(self) -> list[str]:
        return [name for server in self._list_launched() for name in server.secret_variables]

    def _list_launched(self) -> list[RuntimeSettings]:
        return [*self.servers.values(), *([self.preview.to_runtime()] if self.preview else [])]

    def with_target(self, branch: str) -> Self:
        """Return the playbook for a change onto another branch. Each environment keeps the branch that it serves."""
        if branch == self.upstream.branch:
            return self
        environments = {
            name: server.model_copy(update={"branch": server.branch or self.upstream.branch})
            for name, server in self.servers.items()
        }
        upstream = self.upstream.model_copy(update={"branch": branch})
        return self.model_copy(update={"upstream": upstream, "runtime": None, "environments": environments})

    def declared_variables(self) -> list[dict[str, str]]:
        """Return every `env` mapping in the playbook."""
        commands: list[Command | None] = [*self.setup, *self.checks.values(), *self.witnesses.values()]
        servers = self._list_launched()
        for server in servers:
            commands += [*server.build, server.reload, server.rollback]
        return [*(command.env for command in commands if command), *(server.env for server in servers)]

    def list_names(self) -> list[str]:
        """Return the names that records refer to. A command or a variable's value is not a name."""
        names = [self.name, self.branch, self.upstream.branch, self.change.source, *self.change.allow_secrets]
        names += [*self.checks, *self.witnesses, *(criterion.text for criterion in self.criteria)]
        if self.forge:
            names += [self.forge.repo or "", *self.forge.required_checks, *self.forge.allow_skipped]
            names += self.forge.ignore_checks
        servers = self.servers
        names += [*servers, *(server.branch or "" for server in servers.values())]
        for surface in filter(None, (self.surface, *(server.surface for server in servers.values()))):
            names += [*surface.require, *surface.annotations, *surface.allow_breaking, *surface.allow]
        for e2e in filter(None, (self.e2e, *(server.e2e for server in servers.values()))):
            names += [call.tool or call.prompt or "" for call in e2e.calls]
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
        flows = [server.e2e or self.e2e for server in self.servers.values()] or [self.e2e]
        hosts = {flow.host for flow in flows if flow}
        for index, criterion in enumerate(self.criteria):
            if criterion.real_host and (not hosts or "sdk" in hosts):
                raise build_error_at(
                    ("criteria", index, "realHost"), "the SDK's client is not a real host; set e2e.host"
                )
            _refuse_unknown(("criteria", index, "checks"), criterion.checks, [*self.checks, DIFF_CHECK], "check")
            _refuse_unknown(("criteria", index, "witnesses"), criterion.witnesses, list(self.witnesses), "witness")
        if cycle := _find_cycle({name: check.needs for name, check in self.checks.items()}):
            raise build_error_at(("checks", cycle[0], "needs"), f"these checks need each other: {', '.join(cycle)}")
        return self

    @model_validator(mode="after")
    def _check_environments(self) -> Self:
        if self.runtime and self.environments:
            raise build_error_at(("runtime",), "expected either runtime or environments; move it under environments")
        names_by_endpoint: dict[str, str] = {}
        for name, server in self.environments.items():
            other = names_by_endpoint.setdefault(server.endpoint_key, name)
            if other != name:
                raise build_error_at(("environments", name), f"{other} has the same port, URL or command")
        earlier = {name: (server.after,) for name, server in self.environments.items() if server.after}
        for name, after in earlier.items():
            _refuse_unknown(("environments", name, "after"), after, list(self.environments), "environment")
        if cycle := _find_cycle(earlier):
            message = f"these environments come after each other: {', '.join(cycle)}"
            raise build_error_at(("environments", cycle[0], "after"), message)
        return self


def _find_cycle(graph: Mapping[str, Sequence[str]]) -> list[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        _, cycle = error.args
        return list(cycle)
    return []


def _refuse_unknown(location: tuple[str | int, ...], names: tuple[str, ...], known: list[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise build_error_at(location, f"no {what} is named {name}; there are: {', '.join(known) or 'none'}")
