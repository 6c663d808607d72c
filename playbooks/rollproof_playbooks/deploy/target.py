"""Everything that is needed to serve one commit in one place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollproof_evidence.redaction import Redactor
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.playbook.commands import Setup
from rollproof_playbooks.progress import Progress
from rollproof_runtime.git import Git


@dataclass(frozen=True)
class ObservedTarget:
    """What is needed to observe a server, without changing it."""

    service: Service
    git: Git
    """Looks up the commits that the server names."""
    redactor: Redactor


@dataclass(frozen=True)
class Target(ObservedTarget):
    clone: Clone
    """The repository that holds the commits to serve."""
    setup: Sequence[Setup]
    """The commands that prepare a checkout, before the runtime's own build commands."""
    fetch_upstream: Callable[[], str]
    """Fetches the branch that the environment serves into the clone, and returns its commit."""
    progress: Progress


@dataclass(frozen=True)
class ServeRequest:
    revision: str
    definition: str
    """The digest of the launch settings. A revision that is serving is deployed again only if it changes."""
    restart_id: str | None = None
    """If set, a new instance is needed, unless the serving one was started for this same id."""
    is_rollback: bool = False
    was_serving: bool = False
    """Whether the revision was already in place, so that what it once replaced must not come back if it fails."""
    may_go_back: bool = False
    """Whether the revision may replace a commit that contains it."""
    may_leave_history: bool = False
    """Whether the revision may replace a commit that is on another line of history."""

    def is_met_by(self, revision: str, definition: str, restart_id: str | None) -> bool:
        return (revision, definition) == (self.revision, self.definition) and self.restart_id in (None, restart_id)
