"""What a way to deploy must provide. A module with these functions satisfies the protocol."""

from typing import Protocol

from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import ServeRequest, Target
from rollproof_playbooks.details import ReloadDetails
from rollproof_playbooks.playbook.servers import RuntimeSettings


class DeployMethod(Protocol):
    def applies_to(self, runtime: RuntimeSettings) -> bool: ...

    def refuse_if_impossible(self, target: Target, request: ServeRequest) -> None:
        """Raise if the request must not be tried, such as for an older commit than the one that is serving."""

    def deploy(self, target: Target, request: ServeRequest, commands: CommandRunner) -> ReloadDetails:
        """Serve the revision and prove it, or raise. After a kill, a second call must repeat no side effect."""

    def list_checkouts_in_use(self, service: Service) -> list[str]:
        """Return the checkouts that a server may be running from, or that have its data."""

    def has_started_deploying(self, target: Target, revision: str) -> bool:
        """Tell whether an earlier run began to deploy `revision`, so that it may be what is serving now."""

    def needs_rollback_after(self, code: str) -> bool:
        """Tell whether a deployment that failed with this code may have left the new revision in place."""

    def roll_back(self, target: Target, revision: str, commands: CommandRunner) -> str:
        """Replace `revision` with what served before it, and prove that. Return a sentence for the summary.

        After a kill, a second call must repeat no side effect.
        """
