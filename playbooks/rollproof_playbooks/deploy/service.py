"""The playbook's runtime, or a private copy of it: where it is reached, and what its commands are given."""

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
from rollproof_playbooks.checks.command_runner import capture_output
from rollproof_playbooks.playbook.addresses import LOOPBACK
from rollproof_playbooks.playbook.model import PORT_PLACEHOLDER, RuntimeSettings

if TYPE_CHECKING:
    from rollproof_runtime.client import Endpoint


@dataclass
class Service:
    runtime: RuntimeSettings
    folder: Path
    url: str | None
    environment: dict[str, str]
    closing: ExitStack | None = None
    """Set for a private copy, which ends with it."""

    @classmethod
    def real(cls, runtime: RuntimeSettings | None, environment: dict[str, str]) -> Self:
        if runtime is None:
            raise RollproofError("NO_RUNTIME", "The playbook has no runtime.")
        token = runtime.token and runtime.token.env
        passed = {token: os.environ[token]} if token and token in os.environ else {}
        parts = urlsplit(runtime.url or "")
        is_here = parts.port and (runtime.start or parts.hostname in LOOPBACK)
        name = parts.port if is_here else hashlib.sha256(repr(runtime.url or runtime.command).encode()).hexdigest()[:12]
        folder = home.data_dir() / "served" / str(name)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(runtime, folder, runtime.url, environment | passed)

    @classmethod
    def private(cls, runtime: RuntimeSettings, folder: Path, environment: dict[str, str], closing: ExitStack) -> Self:
        with socket.create_server(("127.0.0.1", 0)) as free:
            url = urlsplit(str(runtime.url))._replace(netloc=f"127.0.0.1:{free.getsockname()[1]}").geturl()
        own = {home.HOME_VARIABLE: str(folder / "home"), "ROLLPROOF_REHEARSAL": "1"}
        if runtime.token and runtime.token.env:
            own[runtime.token.env] = secrets.token_urlsafe()
        folder.mkdir(parents=True, exist_ok=True)
        return cls(runtime, folder, url, environment | own, closing)

    @property
    def log(self) -> Path:
        return self.folder / "server.log"

    @property
    def port(self) -> int:
        parts = urlsplit(self.url or "")
        return parts.port or (443 if parts.scheme == "https" else 80)

    def endpoint(self) -> "Endpoint":
        from rollproof_runtime.client import Endpoint  # The SDK is slow to import.

        if self.runtime.command:
            variables = self.variables(self.runtime.env)
            return Endpoint(command=self.runtime.command, folder=str(self.folder), environment=variables)
        return Endpoint(url=self.url, token=self.token())

    def token(self) -> str | None:
        """Asked for each time: a reload may end the old one."""
        source = self.runtime.token
        if source is None:
            return None
        token = self.ask(source.command, self.folder) if source.command else self.environment.get(str(source.env))
        if not token:
            raise UnobservableError("NO_TOKEN", f"runtime.token: {source.env or 'its command'} gives no token.")
        return token.strip()

    def port_is_held(self) -> bool:
        """Of a host elsewhere, only a refusal is a no: it may be behind a proxy."""
        if self.url is None:
            return False
        host = urlsplit(self.url).hostname
        try:
            socket.create_connection((host, self.port), timeout=2).close()
        except OSError as error:
            return host not in LOOPBACK and not isinstance(error, ConnectionRefusedError)
        return True

    def ask(self, argv: tuple[str, ...], folder: Path, more: dict[str, str] | None = None) -> str:
        """The output of a probe or a token command."""
        return capture_output(self.filled(argv), folder, self.variables(self.runtime.env) | (more or {}))

    def refuse_if_unusable(self, checkout: str) -> None:
        runtime = self.runtime
        if runtime.start and any(
            os.path.join(checkout, "") in text for text in (*runtime.start, *runtime.env.values())
        ):
            message = (
                f"runtime: its start or env leads into your checkout, {checkout}, so the merged commit would not run."
            )
            raise RollproofError("BAD_PLAYBOOK", f"{message} Use paths relative to the repository.")
        if runtime.token and runtime.token.env and not self.environment.get(runtime.token.env):
            raise UnobservableError("NO_TOKEN", f"runtime.token: the variable {runtime.token.env} is not set.")

    def variables(self, env: dict[str, str]) -> dict[str, str]:
        declared = {name: self._filled(value) for name, value in env.items()}
        private = {name: self.environment[name] for name in [home.HOME_VARIABLE] if self.closing}
        return self.environment | declared | private

    def filled(self, argv: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(self._filled, argv))

    def _filled(self, text: str) -> str:
        return text.replace(PORT_PLACEHOLDER, str(self.port))
