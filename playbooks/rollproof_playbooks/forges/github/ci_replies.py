"""Models for the parts of GitHub's replies about CI that Rollproof reads."""

from datetime import datetime
from typing import Generic, TypeVar

from pydantic import AliasPath, Field

from rollproof_playbooks.forges.github.replies import GitHubReply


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
    workflow_url: str = ""
    repository_id: int | None = Field(None, validation_alias=AliasPath("repository", "id"))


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
