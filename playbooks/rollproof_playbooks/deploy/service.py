"""An environment's server, or a private copy of it: its address, its token, and the variables that its commands get."""

import os
import secrets
import socket
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from rollproof_evidence import home
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import capture_output
from rollproof_playbooks.deploy.credentials import CredentialReader
from rollproof_playbooks.playbook.addresses import LOOPBACK
from rollproof_playbooks.playbook.servers import PORT_PLACEHOLDER, RuntimeSettings
from rollproof_runtime.client import Endpoint
from rollproof_runtime.client.endpoint import find_login_folder

EVIDENCE_FOLDER = "evidence"
_PRIVATE_FOLDERS = {
    "HOME": ".",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
    "XDG_RUNTIME_DIR": "run",
}
# Where toolchains keep their programs under the real HOME, unless these variables say otherwise.
_TOOLCHAINS = {
    "ASDF_DATA_DIR": ".asdf",
    "CARGO_HOME": ".cargo",
    "COREPACK_HOME": ".cache/node/corepack",
    "GOCACHE": ".cache/go-build",
    "GOPATH": "go",
    "MISE_DATA_DIR": ".local/share/mise",
    "PYENV_ROOT": ".pyenv",
    "PYTHONUSERBASE": ".local",
    "RUSTUP_HOME": ".rustup",
    "UV_CACHE_DIR": ".cache/uv",
    "UV_PYTHON_INSTALL_DIR": ".local/share/uv/python",
    "VOLTA_HOME": ".volta",
}


@dataclass
class Service:
    runtime: RuntimeSettings
    folder: Path
    """The folder for the service's checkouts, logs and state files."""
    url: str | None
    environment: dict[str, str]
    exit_stack: ExitStack | None = None
    """Set for a private copy, which is stopped when the stack closes."""
    cwd: str = ""
    """The folder within a checkout in which the commands run."""
    launch_folder: Path | None = None
    """For a preview, the checkout's folder that a stdio server and the credentials' commands run in."""

    @classmethod
    def real(cls, runtime: RuntimeSettings, environment: dict[str, str]) -> Self:
        variables = environment | {name: os.environ[name] for name in runtime.secret_variables if name in os.environ}
        folder = find_folder(runtime)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(runtime, folder, runtime.url, variables)

    @classmethod
    def private(
        cls,
        runtime: RuntimeSettings,
        folder: Path,
        environment: dict[str, str],
        exit_stack: ExitStack,
        own_secrets: Collection[str] = (),
    ) -> Self:
        """Describe a private copy of a server. It has a free port, its own HOME, and new values for its credentials.

        The variables in `own_secrets` are meant for the copy, and keep their values where they are set.
        """
        with socket.create_server(("127.0.0.1", 0)) as listener:
            _, port = listener.getsockname()
        parts = urlsplit(runtime.url or "")
        host = parts.netloc.rpartition(":")[0] if parts.hostname in LOOPBACK else "127.0.0.1"
        url = parts._replace(netloc=f"{host}:{port}").geturl() if runtime.url else None
        variables = _create_private_home(folder / "user", environment)
        variables |= {home.HOME_VARIABLE: str(folder / "home"), "ROLLPROOF_REHEARSAL": "1"}
        for name in runtime.secret_variables:
            variables[name] = (os.environ.get(name) if name in own_secrets else None) or secrets.token_urlsafe()
        folder.mkdir(parents=True, exist_ok=True)
        return cls(runtime, folder, url, variables, exit_stack)

    @property
    def evidence(self) -> Path:
        return self.folder / EVIDENCE_FOLDER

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

    def endpoint(self) -> Endpoint:
        variables = self.variables(self.runtime.env)
        if self.runtime.command:
            return Endpoint(
                command=self.runtime.command, folder=str(self.launch_folder or self.folder), environment=variables
            )
        url = str(self.url)
        login_folder = self.folder / "login" if self.exit_stack else find_login_folder(url)
        reader = CredentialReader(self.launch_folder or self.folder, variables, self.with_port)
        return reader.build_endpoint(url, self.runtime, login_folder)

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

    def refuse_missing_token(self) -> None:
        for name in self.runtime.secret_variables:
            if not self.variables(self.runtime.env).get(name):
                raise UnobservableError(codes.NO_TOKEN, f"The variable {name}, which holds a credential, is not set.")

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


def refuse_user_checkout(runtime: RuntimeSettings, user_checkout: str) -> None:
    prefix = os.path.join(user_checkout, "")
    if runtime.start and any(prefix in text for text in (*runtime.start, *runtime.env.values())):
        raise RollproofError(
            "BAD_PLAYBOOK",
            f"`start` or `env` points into your checkout, {user_checkout}, so the deployed commit would not run. "
            "Use paths relative to the playbook's folder.",
        )


def find_folder(runtime: RuntimeSettings) -> Path:
    """Return the folder of the environment at an endpoint. Every playbook that names that endpoint shares it."""
    return home.data_dir() / "served" / runtime.endpoint_key


def find_evidence(runtime: RuntimeSettings) -> Path:
    return find_folder(runtime) / EVIDENCE_FOLDER


def _create_private_home(folder: Path, variables: dict[str, str]) -> dict[str, str]:
    """Return the variables that give a server a fresh HOME, in which the user's toolchains still work."""
    real_home = Path(variables.get("HOME") or Path.home())
    toolchains = {name: str(real_home / path) for name, path in _TOOLCHAINS.items() if (real_home / path).is_dir()}
    private = {name: folder / path for name, path in _PRIVATE_FOLDERS.items()}
    for path in private.values():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return toolchains | variables | {name: str(path) for name, path in private.items()}
