"""The runtime as a process that we manage: started from a checkout of one commit, on one port."""

import os
import secrets
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import psutil

from rollproof_evidence import home
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks.playbook.model import PORT_PLACEHOLDER, Runtime, shown
from rollproof_playbooks.rollout.stored import Stored
from rollproof_runtime.process import marks
from rollproof_runtime.process.boundary import Boundary, Tail

_STOP_PATIENCE_SECONDS = 10


class Instance(Stored):
    revision: str
    folder: str
    start: tuple[str, ...]
    env: dict[str, str]
    definition: str
    pid: int
    started: float

    def is_alive(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            # The start time tells a reused id. It shifts a little when the clock is set.
            return abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


@dataclass
class Service:
    runtime: Runtime
    folder: Path
    url: str
    environment: dict[str, str]
    closing: ExitStack | None = None
    """Set for a private copy, which ends with it."""

    @classmethod
    def real(cls, runtime: Runtime | None, environment: dict[str, str]) -> Self:
        if runtime is None:
            raise RollproofError("NO_RUNTIME", "The playbook has no runtime.")
        token = runtime.token and runtime.token.env
        passed = {token: os.environ[token]} if token and token in os.environ else {}
        folder = home.data_dir() / "served" / str(urlsplit(runtime.url).port)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(runtime, folder, runtime.url, environment | passed)

    @classmethod
    def private(cls, runtime: Runtime, folder: Path, environment: dict[str, str], closing: ExitStack) -> Self:
        with socket.create_server(("127.0.0.1", 0)) as free:
            url = urlsplit(runtime.url)._replace(netloc=f"127.0.0.1:{free.getsockname()[1]}").geturl()
        own = {home.HOME_VARIABLE: str(folder / "home"), "ROLLPROOF_REHEARSAL": "1"}
        if runtime.token and runtime.token.env:
            own[runtime.token.env] = secrets.token_urlsafe()
        folder.mkdir(parents=True, exist_ok=True)
        return cls(runtime, folder, url, environment | own, closing)

    @property
    def log(self) -> Path:
        return self.folder / "server.log"

    @cached_property
    def token(self) -> str | None:
        source = self.runtime.token
        if source is None:
            return None
        token = self.ask(source.command, self.folder) if source.command else self.environment.get(str(source.env))
        if not token:
            raise UnobservableError("NO_TOKEN", f"runtime.token: {source.env or 'its command'} gives no token.")
        return token.strip()

    def serving(self) -> Instance | None:
        instance = Instance.read(self.folder / "instance.json")
        return instance if instance and instance.is_alive() else None

    def port_is_held(self) -> bool:
        parts = urlsplit(self.url)
        with suppress(OSError), socket.create_connection((parts.hostname, parts.port or 0), timeout=2):
            return True
        return False

    def ask(self, argv: tuple[str, ...], folder: Path) -> str:
        """The output of a probe or a token command."""
        output, complaint = Tail(1 << 16), Tail(500)
        with Boundary() as boundary:
            boundary.launch(tuple(map(self._filled, argv)), str(folder), self._variables(self.runtime.env), 60)
            ended = boundary.wait(output.write, complaint.write)
        if ended.code != 0:
            why = ended.failure or complaint.text().strip() or ended.ending
            raise UnobservableError("COMMAND_FAILED", f"`{shown(argv)}` did not succeed: {why}")
        return output.text().strip()

    def refuse_if_unusable(self, checkout: str) -> None:
        runtime = self.runtime
        if any(os.path.join(checkout, "") in text for text in (*runtime.start, *runtime.env.values())):
            message = (
                f"runtime: its start or env leads into your checkout, {checkout}, so the merged commit would not run."
            )
            raise RollproofError("BAD_PLAYBOOK", f"{message} Use paths relative to the repository.")
        if runtime.token and runtime.token.env and not self.environment.get(runtime.token.env):
            raise UnobservableError("NO_TOKEN", f"runtime.token: the variable {runtime.token.env} is not set.")

    def start(self, revision: str, folder: Path, definition: str) -> Instance:
        return self._start_as(revision, folder, definition, self.runtime.start, self.runtime.env)

    def start_again(self, old: Instance) -> Instance:
        return self._start_as(old.revision, Path(old.folder), old.definition, old.start, old.env)

    def _start_as(
        self, revision: str, folder: Path, definition: str, start: tuple[str, ...], env: dict[str, str]
    ) -> Instance:
        argv = tuple(map(self._filled, start))
        variables = self._variables(env) | {"ROLLPROOF_REVISION": revision}
        self.log.write_bytes(b"")
        try:
            pid = (
                self._start_tethered(argv, folder, variables) if self.closing else self._start(argv, folder, variables)
            )
            started = psutil.Process(pid).create_time()
        except (OSError, psutil.Error) as error:
            raise UnobservableError("START_FAILED", f"`{shown(argv)}` could not start: {error}") from error
        instance = Instance(
            revision=revision, folder=str(folder), start=start, env=env, definition=definition, pid=pid, started=started
        )
        instance.write(self.folder / "instance.json")
        return instance

    def stop(self, instance: Instance) -> None:
        """Its process group only: workers that it has detached outlive a reload."""
        if not instance.is_alive():
            return
        with suppress(ProcessLookupError):
            os.killpg(instance.pid, signal.SIGTERM)
            deadline = time.monotonic() + _STOP_PATIENCE_SECONDS
            while (instance.is_alive() or self.port_is_held()) and time.monotonic() < deadline:
                time.sleep(0.02)
            os.killpg(instance.pid, signal.SIGKILL)
            time.sleep(0.05)

    def _start(self, argv: tuple[str, ...], folder: Path, variables: dict[str, str]) -> int:
        with self.log.open("ab") as log:
            return subprocess.Popen(
                argv,
                cwd=folder,
                env=marks.marked(variables, marks.new()),
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            ).pid

    def _start_tethered(self, argv: tuple[str, ...], folder: Path, variables: dict[str, str]) -> int:
        assert self.closing
        log = self.closing.enter_context(self.log.open("ab", buffering=0))
        boundary = self.closing.enter_context(Boundary(merge=True))
        pid = boundary.launch(argv, str(folder), variables)
        if pid is None:
            raise OSError(boundary.wait(log.write).failure)
        pump = threading.Thread(target=boundary.wait, args=(log.write,), daemon=True)
        pump.start()
        self.closing.callback(pump.join)
        self.closing.callback(boundary.kill)
        return pid

    def _variables(self, env: dict[str, str]) -> dict[str, str]:
        declared = {name: self._filled(value) for name, value in env.items()}
        private = {name: self.environment[name] for name in [home.HOME_VARIABLE] if self.closing}
        return self.environment | declared | private

    def _filled(self, text: str) -> str:
        return text.replace(PORT_PLACEHOLDER, str(urlsplit(self.url).port))
