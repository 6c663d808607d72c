"""Models for the parts of GitHub's replies that Rollproof reads.

Every reply is parsed into one of these models, and only a failed parse is BAD_REPLY. A state is a plain string and
not an enum, because GitHub adds new states.
"""

from datetime import datetime
from typing import Generic, Self, TypeVar

from pydantic import AliasPath, Base64Bytes, BaseModel, ConfigDict, Field, JsonValue, RootModel, model_validator

from rollproof_playbooks.forges.interface import PullRequest


class GitHubReply(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True)


class UnusedReply(RootModel[object]):
    """A reply that must be JSON, and of which nothing is read."""

    model_config = ConfigDict(defer_build=True)


class HttpErrorReply(GitHubReply):
    """The body of a 4xx response."""

    message: JsonValue = None
    details_message: JsonValue = Field(None, validation_alias=AliasPath("details", "message"))
    errors: JsonValue = None


# Accounts and repositories


class GitHubAccount(GitHubReply):
    login: str


class GitHubUser(GitHubAccount):
    type: str = "User"


class CollaboratorReply(GitHubReply):
    permission: str | None


class RepositoryPermissions(GitHubReply):
    push: bool | None = None
    pull: bool | None = None


class RepositoryReply(GitHubReply):
    permissions: RepositoryPermissions | None = None
    allow_merge_commit: bool | None = True
    allow_squash_merge: bool | None = True
    allow_rebase_merge: bool | None = True

    def allows_method(self, method: str) -> bool:
        switches = {
            "merge": self.allow_merge_commit,
            "squash": self.allow_squash_merge,
            "rebase": self.allow_rebase_merge,
        }
        return bool(switches[method])


class FileContentReply(GitHubReply):
    content: Base64Bytes


# Pull requests


class PullRequestRef(GitHubReply):
    """The head or the base of a pull request."""

    sha: str
    ref: str
    label: str = ""


class PullRequestReply(GitHubReply):
    number: int
    node_id: str = ""
    html_url: str = ""
    state: str
    draft: bool = False
    body: str | None = None
    user: GitHubUser | None = None
    head: PullRequestRef
    base: PullRequestRef
    merged: bool = False
    merge_commit_sha: str | None = None
    """The merge commit. Before the merge, GitHub puts a trial merge here."""
    mergeable: bool | None = True
    updated_at: datetime | None = None

    def to_pull_request(self) -> PullRequest:
        return PullRequest(
            self.number,
            self.html_url,
            self.head.sha,
            self.draft,
            self.body or "",
            self.merge_commit_sha if self.merged else None,
            closed=self.state != "open" and not self.merged,
            base=self.base.sha,
            mergeable=self.mergeable,
        )


class PullRequestNumberReply(GitHubReply):
    number: int | None


class PullRequestNodeIdReply(GitHubReply):
    node_id: str


class ReviewReply(GitHubReply):
    id: int
    user: GitHubUser | None
    state: str
    commit_id: str | None


class AsyncMergeReply(GitHubReply):
    """The state of a request to join the merge queue."""

    status: str | None
    uuid: str | None = Field(None, validation_alias=AliasPath("details", "uuid"))
    message: str | None = Field(None, validation_alias=AliasPath("details", "message"))

    @model_validator(mode="after")
    def _require_details(self) -> Self:
        if self.status == "pending" and self.uuid is None:
            raise ValueError("a pending merge has no details.uuid")
        if self.status == "failed" and "message" not in self.model_fields_set:
            raise ValueError("a failed merge has no details.message")
        return self


# Branch protection and rulesets


class ProtectionCheck(GitHubReply):
    context: str
    app_id: int | None = None


class ProtectionChecks(GitHubReply):
    enforcement_level: str | None = None
    checks: list[ProtectionCheck] | None = None
    contexts: list[str] | None = None


class ProtectionSwitch(GitHubReply):
    enabled: bool | None = None


class BranchProtection(GitHubReply):
    required_status_checks: ProtectionChecks | None = None
    required_linear_history: ProtectionSwitch | None = None


class BranchReply(GitHubReply):
    protection: BranchProtection | None = None


class RulesetCheck(GitHubReply):
    context: str
    integration_id: int | None = None


class RulesetWorkflow(GitHubReply):
    path: str


class RulesetParameters(GitHubReply):
    required_status_checks: list[RulesetCheck] = []
    workflows: list[RulesetWorkflow] = []
    allowed_merge_methods: list[str] | None = None


class RulesetRule(GitHubReply):
    type: str | None
    parameters: RulesetParameters | None = None


# CI


class ReplyWithId(GitHubReply):
    id: int


class GitHubApp(GitHubReply):
    id: int | None = None
    slug: str | None = None


class RunReply(ReplyWithId):
    """The fields that check runs, check suites and workflow runs share."""

    head_sha: str
    status: str | None
    conclusion: str | None = None
    html_url: str | None = None


class CheckRun(RunReply):
    name: str
    app: GitHubApp | None = None
    check_suite: ReplyWithId | None = None
    started_at: datetime | None = None
    completed_at: datetime | None = None


class CheckSuite(RunReply):
    app: GitHubApp | None = None


class WorkflowRun(RunReply):
    name: str | None = None
    path: str = ""
    workflow_id: int | None = None
    event: str = ""
    head_branch: str | None = None
    check_suite_id: int | None = None
    run_attempt: int = 1
    run_started_at: datetime | None = None


class CommitStatus(ReplyWithId):
    context: str
    state: str
    target_url: str | None = None
    avatar_url: str | None = None
    updated_at: datetime | None = None


class WorkflowReply(ReplyWithId):
    path: str
    state: str | None


EntryT = TypeVar("EntryT", bound=ReplyWithId)


class CountedPage(GitHubReply, Generic[EntryT]):
    """One page of a list that GitHub wraps in an object, together with the length of the whole list."""

    entries: list[EntryT] | None
    total_count: int | None = None


class CheckRunsPage(CountedPage[CheckRun]):
    entries: list[CheckRun] | None = Field(validation_alias="check_runs")


class CheckSuitesPage(CountedPage[CheckSuite]):
    entries: list[CheckSuite] | None = Field(validation_alias="check_suites")


class CommitStatusesPage(CountedPage[CommitStatus]):
    entries: list[CommitStatus] | None = Field(validation_alias="statuses")


class WorkflowRunsPage(CountedPage[WorkflowRun]):
    entries: list[WorkflowRun] | None = Field(validation_alias="workflow_runs")


class WorkflowsPage(CountedPage[WorkflowReply]):
    entries: list[WorkflowReply] | None = Field(validation_alias="workflows")


# GraphQL


class GraphQlProblem(GitHubReply):
    message: str | None = None
    type: str | None = None


class GraphQlErrorsReply(GitHubReply):
    errors: list[GraphQlProblem] | None = None


class GraphQlMutationReply(GitHubReply):
    data: object


class MergeQueueReply(GitHubReply):
    is_in_queue: bool | None = Field(validation_alias=AliasPath("data", "node", "isInMergeQueue"))
