"""What a rollout needs of a forge."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from rollproof_evidence.record import Subject
from rollproof_playbooks.proving.shell import Shell


@dataclass(frozen=True)
class Pull:
    number: int
    url: str
    head: str
    draft: bool
    body: str
    merged: str | None
    """The commit that it was merged as."""


class Conclusion(StrEnum):
    SUCCESS = "success"
    FAILURE = "failure"
    SKIPPED = "skipped"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class CiResult:
    name: str
    head: str
    conclusion: Conclusion
    summary: str = ""
    log: str | None = None


class Forge(Protocol):
    """For one rollout, and so one branch and one pull request."""

    def branch_head(self) -> str | None: ...

    def push(self, commit: str, lease: str | None) -> None:
        """Only if the branch is at `lease`, or with None, is not there."""

    def pull(self) -> Pull | None: ...

    def open_draft(self, title: str) -> None: ...

    def set_body(self, body: str) -> None: ...

    def mark_ready(self) -> None: ...

    def await_ci(self, subject: Subject, shell: Shell) -> None: ...

    def ci_results(self, head: str) -> list[CiResult]: ...

    def fetch_target(self) -> str:
        """Fetch the branch that is merged into, and return its commit."""

    def merge(self, head: str, onto: str) -> None:
        """Only if the pull request is at `head`, and the target at `onto`."""
