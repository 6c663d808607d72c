"""Everything that is needed to serve one commit in one place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollproof_evidence.redaction import Redactor
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.playbook.commands import Setup
from rollproof_playbooks.progress import Progress


@dataclass(frozen=True)
class Target:
    service: Service
    clone: Clone
    """The repository that holds the commits to serve."""
    setup: Sequence[Setup]
    """The commands that prepare a checkout, before the runtime's own build commands."""
    fetch_upstream: Callable[[], str]
    """Fetches upstream's branch into the clone, and returns its commit."""
    redactor: Redactor
    progress: Progress
