"""Models for the parts of GitHub's replies that Rollproof reads.

Every reply is parsed into one of these models, and only a failed parse is BAD_REPLY. A state is a plain string and
not an enum, because GitHub adds new states.
"""

from datetime import datetime
from typing import Self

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
    full_name: str | None = None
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
    label: str | None = None
    """`owner:branch`. It is null once the owner's account is deleted."""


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
    mergeable_state: str = "unknown"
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


class CommitReply(GitHubReply):
    """The accounts of a commit. One is None if GitHub knows nobody by that email address."""

    author: str | None = Field(None, validation_alias=AliasPath("author", "login"))
    committer: str | None = Field(None, validation_alias=AliasPath("committer", "login"))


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
    commit: str | None = Field(None, validation_alias=AliasPath("commit", "sha"))
    protection: BranchProtection | None = None


class RulesetCheck(GitHubReply):
    context: str
    integration_id: int | None = None


class RulesetWorkflow(GitHubReply):
    path: str
    repository_id: int


class RulesetParameters(GitHubReply):
    required_status_checks: list[RulesetCheck] = []
    workflows: list[RulesetWorkflow] = []
    allowed_merge_methods: list[str] | None = None


class RulesetRule(GitHubReply):
    type: str | None
    parameters: RulesetParameters | None = None


# GraphQL


class GraphQlProblem(GitHubReply):
    message: str | None = None
    type: str | None = None


class GraphQlErrorsReply(GitHubReply):
    errors: list[GraphQlProblem] | None = None


class GraphQlMutationReply(GitHubReply):
    data: object


class MergeStateReply(GitHubReply):
    is_in_queue: bool | None = Field(validation_alias=AliasPath("data", "node", "isInMergeQueue"))
    has_queue: bool | None = Field(validation_alias=AliasPath("data", "node", "isMergeQueueEnabled"))
    review_decision: str | None = Field(None, validation_alias=AliasPath("data", "node", "reviewDecision"))
