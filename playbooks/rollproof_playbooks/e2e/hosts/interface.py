"""What `e2e` needs to know about a host program."""

from dataclasses import dataclass, field
from typing import Protocol

from rollproof_runtime.client import Endpoint


@dataclass(frozen=True)
class HostInvocation:
    arguments: list[str]
    """The arguments between the program's name and the prompt."""
    environment: dict[str, str] = field(default_factory=dict)


class HostProgram(Protocol):
    """A host. Each host is a module with this function."""

    def build_invocation(self, server_name: str, server: Endpoint) -> HostInvocation:
        """Return how to run the host for one prompt, with this MCP server and no permission to edit or run commands.

        The server is named in arguments or variables, so that the user's settings stay unchanged.
        """
