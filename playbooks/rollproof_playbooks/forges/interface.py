"""What a rollout needs of a forge."""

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
    """The commit that it was merged as."""
    closed: bool = False
    """Without a merge."""
    base: str | None = None
    """The commit that CI merges the head into, on a forge whose CI does."""
    mergeable: bool | None = True
    """None until the forge has worked it out."""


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


@dataclass(frozen=True)
class RequiredCheck:
    name: str
    app: int | None = None
    """Only this app's result will do."""


@dataclass(frozen=True)
class CiSnapshot:
    """One reading. The pull request is read last, to catch a head that moved meanwhile."""

    results: tuple[CiResult, ...]
    required: tuple[RequiredCheck, ...]
    pull: PullRequest | None


@dataclass(frozen=True)
class Timeouts:
    timeout: float = 0
    settle: float = 0
    """How long results must stay as they are, for late ones to have registered."""


@dataclass(frozen=True)
class ApprovingReview:
    """A second person's approving review, on the forge."""

    id: int
    reviewer: str


@dataclass(frozen=True)
class Reviews:
    ids: tuple[int, ...] = ()
    """Of every review so far."""
    approvals: tuple[ApprovingReview, ...] = ()
    changes_requested_by: tuple[str, ...] = ()


class Forge(Protocol):
    """For one rollout, and so one branch and one pull request."""

    @property
    def timeouts(self) -> Timeouts: ...

    def branch_head(self) -> str | None: ...

    def push(self, commit: str, lease: str | None) -> None:
        """Only if the branch is at `lease`, or with None, is not there."""

    def pull_request(self) -> PullRequest | None: ...

    def open_draft(self, title: str) -> None: ...

    def set_body(self, body: str) -> None: ...

    def mark_ready(self) -> None: ...

    def start_ci(self, subject: Subject, commands: CommandRunner) -> None:
        """On a forge where a push does not."""

    def ci(self, head: str) -> CiSnapshot: ...

    def reviews(self, head: str) -> Reviews: ...

    def fetch_target(self) -> str:
        """Fetch the branch that is merged into, and return its commit."""

    def may_merge(self) -> bool: ...

    def is_queued(self) -> bool: ...

    def merge(self, head: str, onto: str) -> None:
        """Only if the pull request is at `head`, and where the forge can promise it, the target at `onto`.

        It may only join a queue.
        """
