"""The parts of GitHub's replies that we read. A state is plain text, since GitHub adds new ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from pydantic import BaseModel, ConfigDict

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.forges.interface import PullRequest


@contextmanager
def understood() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        message = f"The forge's reply is not as GitHub describes it: {' '.join(str(error).split())[:300]}"
        raise UnobservableError("BAD_REPLY", message) from error


class GitHubReply(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True)


class GitHubUser(GitHubReply):
    login: str
    type: str = "User"


class PullRequestRef(GitHubReply):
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
    """Until the merge, that of a trial merge."""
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


class ReviewReply(GitHubReply):
    id: int
    user: GitHubUser | None
    state: str
    commit_id: str | None


class GitHubApp(GitHubReply):
    id: int | None = None
    slug: str | None = None


class CheckSuiteRef(GitHubReply):
    id: int


class RunReply(GitHubReply):
    id: int
    head_sha: str
    status: str | None
    conclusion: str | None = None
    html_url: str | None = None


class CheckRun(RunReply):
    name: str
    app: GitHubApp | None = None
    check_suite: CheckSuiteRef | None = None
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


class CommitStatus(GitHubReply):
    id: int
    context: str
    state: str
    target_url: str | None = None
    avatar_url: str | None = None
    updated_at: datetime | None = None
