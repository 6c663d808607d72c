"""The playbook's runtime, or a private copy of it: its address, its token, and the variables that its commands get."""

import hashlib
import os
import secrets
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from rollproof_evidence import home
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import capture_output
from rollproof_playbooks.playbook.addresses import LOOPBACK
from rollproof_playbooks.playbook.model import PORT_PLACEHOLDER, RuntimeSettings

if TYPE_CHECKING:
    from rollproof_runtime.client import Endpoint


@dataclass
class Service:
    runtime: RuntimeSettings
    folder: Path
    """The folder for the service's checkouts, logs and state files."""
    url: str | None
    environment: dict[str, str]
    exit_stack: ExitStack | None = None
    """Set for a private copy, which is stopped when the stack closes."""

    @classmethod
    def real(cls, runtime: RuntimeSettings | None, environment: dict[str, str]) -> Self:
        if runtime is None:
            raise RollproofError("NO_RUNTIME", "The playbook has no runtime.")
        variables = dict(environment)
        if runtime.token_variable and runtime.token_variable in os.environ:
            variables[runtime.token_variable] = os.environ[runtime.token_variable]
        folder = home.data_dir() / "served" / _folder_name(runtime)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(runtime, folder, runtime.url, variables)

    @classmethod
    def private(
        cls, runtime: RuntimeSettings, folder: Path, environment: dict[str, str], exit_stack: ExitStack
    ) -> Self:
        """Describe a rehearsal's copy of the runtime. It has a free port, a new token and its own ROLLPROOF_HOME."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            _, port = listener.getsockname()
        url = urlsplit(str(runtime.url))._replace(netloc=f"127.0.0.1:{port}").geturl()
        variables = environment | {home.HOME_VARIABLE: str(folder / "home"), "ROLLPROOF_REHEARSAL": "1"}
        if runtime.token_variable:
            variables[runtime.token_variable] = secrets.token_urlsafe()
        folder.mkdir(parents=True, exist_ok=True)
        return cls(runtime, folder, url, variables, exit_stack)

    @property
    def log(self) -> Path:
        return self.folder / "server.log"

    @property
    def port(self) -> int:
        parts = urlsplit(self.url or "")
        return parts.port or (443 if parts.scheme == "https" else 80)

    @property
    def is_local(self) -> bool:
        return urlsplit(self.url or "").hostname in LOOPBACK

    def endpoint(self) -> "Endpoint":
        from rollproof_runtime.client import Endpoint  # The MCP SDK is slow to import.

        if self.runtime.command:
            variables = self.variables(self.runtime.env)
            return Endpoint(command=self.runtime.command, folder=str(self.folder), environment=variables)
        return Endpoint(url=self.url, token=self._read_token())

    def port_is_held(self) -> bool:
        """Tell whether something listens on the port.

        For a remote host, only a refused connection means no, because the host may be behind a proxy.
        """
        if self.url is None:
            return False
        try:
            socket.create_connection((urlsplit(self.url).hostname, self.port), timeout=2).close()
        except OSError as error:
            return not self.is_local and not isinstance(error, ConnectionRefusedError)
        return True

    def capture(self, argv: tuple[str, ...], folder: Path, extra_variables: dict[str, str] | None = None) -> str:
        """Run a probe, instance or token command, and return its output."""
        return capture_output(self.with_port(argv), folder, self.variables(self.runtime.env) | (extra_variables or {}))

    def refuse_if_unusable(self, user_checkout: str) -> None:
        """Raise if the runtime would run the user's checkout, or if its token variable is not set."""
        runtime = self.runtime
        prefix = os.path.join(user_checkout, "")
        if runtime.start and any(prefix in text for text in (*runtime.start, *runtime.env.values())):
            raise RollproofError(
                "BAD_PLAYBOOK",
                f"runtime: `start` or `env` points into your checkout, {user_checkout}, so the merged commit would "
                "not run. Use paths relative to the repository.",
            )
        if runtime.token_variable and not self.environment.get(runtime.token_variable):
            raise UnobservableError(codes.NO_TOKEN, f"runtime.token: the variable {runtime.token_variable} is not set.")

    def variables(self, declared: dict[str, str]) -> dict[str, str]:
        """Return the environment for a command that declares these variables."""
        variables = self.environment | {name: self._fill_port(value) for name, value in declared.items()}
        if self.exit_stack:  # The playbook must not be able to point a private copy at the real ROLLPROOF_HOME.
            variables[home.HOME_VARIABLE] = self.environment[home.HOME_VARIABLE]
        return variables

    def with_port(self, argv: tuple[str, ...]) -> tuple[str, ...]:
        """Replace {port} in a command."""
        return tuple(map(self._fill_port, argv))

    def _fill_port(self, text: str) -> str:
        return text.replace(PORT_PLACEHOLDER, str(self.port))

    def _read_token(self) -> str | None:
        """Read the token again for each connection, because a reload may revoke the old token."""
        source = self.runtime.token
        if source is None:
            return None
        token = self.capture(source.command, self.folder) if source.command else self.environment.get(str(source.env))
        if not token:
            raise UnobservableError(codes.NO_TOKEN, f"runtime.token: {source.env or 'the command'} gives no token.")
        return token.strip()


def _folder_name(runtime: RuntimeSettings) -> str:
    """Name a service by its local port, so that all rollouts on that port share its state."""
    parts = urlsplit(runtime.url or "")
    if parts.port and (runtime.start or parts.hostname in LOOPBACK):
        return str(parts.port)
    return hashlib.sha256(repr(runtime.url or runtime.command).encode()).hexdigest()[:12]
