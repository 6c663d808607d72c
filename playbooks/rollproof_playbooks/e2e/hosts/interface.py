"""What `e2e` and `compat` need to know about a host program."""

from dataclasses import dataclass, field
from typing import Protocol

from rollproof_runtime.client import Endpoint

PATIENCE_SECONDS = 3600
"""What a host's own timeouts are set to. Rollproof's timeout is the one that counts."""


@dataclass(frozen=True)
class HostInvocation:
    arguments: list[str]
    """The arguments between the program's name and the prompt."""
    environment: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """Files for the empty folder that the host runs in."""
    scripted_arguments: list[str] = field(default_factory=list)
    """More arguments, which are safe only because the scripted model calls nothing but the server's tools."""


class HostProgram(Protocol):
    """A host. Each host is a module with these members."""

    PACKAGE: str
    """The npm package that installs it."""
    LOAD_FAILURE: str | None
    """What it prints if it exits because it could not load the server. None if it goes on without the server."""

    def build_invocation(self, server_name: str, server: Endpoint) -> HostInvocation:
        """Return how to run the host for one prompt, with this MCP server and no permission to edit or run commands.

        The user's own settings stay unchanged.
        """
