"""The protocol that every forge implements, and the data that it returns."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from rollproof_evidence.record import Subject
from rollproof_playbooks.checks.command_runner import CommandRunner


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    head: str
    draft: bool
    body: str
    merged: str | None
    """The merged commit, once the pull request is merged."""
    closed: bool = False
    """Whether the pull request was closed without a merge."""
    base: str | None = None
    """The commit that CI merges the head into, if the forge's CI tests a merge."""
    mergeable: bool | None = True
    """None until the forge has computed it."""


class Conclusion(StrEnum):
    SUCCESS = "success"
    FAILURE = "failure"
    SKIPPED = "skipped"
    PENDING = "pending"
    AWAITING_APPROVAL = "awaiting approval"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class CiResult:
    name: str
    head: str
    conclusion: Conclusion
    summary: str = ""
    log: str | None = None
    url: str | None = None
    app: int | None = None
    workflow_run: int | None = None


@dataclass(frozen=True)
class RequiredCheck:
    name: str
    app: int | None = None
    """The id of the app that must have reported the result. None accepts any app."""


@dataclass(frozen=True)
class CiSnapshot:
    """CI's state at one moment. The pull request is read last, to catch a head that moved during the reading."""

    results: tuple[CiResult, ...]
    required: tuple[RequiredCheck, ...]
    pull: PullRequest | None
    needs_pull: bool = True
    """False for the results of a commit that is upstream already."""


@dataclass(frozen=True)
class Timeouts:
    timeout: float = 0
    settle: float = 0
    """How long the results must stay unchanged, so that late checks have time to register."""
    polls_rarely: bool = False
    """Whether the forge allows so few requests that they must be spread over the whole wait."""


@dataclass(frozen=True)
class ApprovingReview:
    """A second person's approving review on the forge."""

    id: int
    reviewer: str


@dataclass(frozen=True)
class Reviews:
    ids: tuple[int, ...] = ()
    """The ids of every review so far."""
    approvals: tuple[ApprovingReview, ...] = ()
    changes_requested_by: tuple[str, ...] = ()


class Forge(Protocol):
    """A forge as one rollout sees it: one branch and one pull request."""

    @property
    def timeouts(self) -> Timeouts: ...

    @property
    def push_url(self) -> str:
        """The git URL that the branch is pushed to."""

    def branch_head(self) -> str | None: ...

    def has_merged(self, head: str) -> bool:
        """Tell whether an earlier pull request has merged this head, so that the branch may be used again."""

    def push(self, commit: str, lease: str | None) -> None:
        """Push the commit, but only if the branch is at `lease`. With no lease, the branch must not exist."""

    def pull_request(self) -> PullRequest | None: ...

    def open_draft(self, title: str) -> None: ...

    def set_body(self, body: str) -> None: ...

    def mark_ready(self) -> None: ...

    def start_ci(self, subject: Subject, commands: CommandRunner) -> None:
        """Run CI, on a forge where a push does not start it."""

    def ci(self, head: str) -> CiSnapshot: ...

    def commit_ci(self, commit: str) -> CiSnapshot:
        """Return the results for a commit that is upstream already. What a pull request must pass does not apply."""

    def reviews(self, head: str) -> Reviews: ...

    def fetch_target(self) -> str:
        """Fetch the branch that is merged into, and return its commit."""

    def may_merge(self) -> bool: ...

    def is_queued(self) -> bool: ...

    def merge(self, head: str, onto: str) -> None:
        """Merge the pull request, or add it to a merge queue.

        The pull request must be at `head`. If the forge can guarantee it, the target branch must also be at `onto`.
        """
