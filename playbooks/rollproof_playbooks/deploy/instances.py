"""The process that serves a runtime which we manage: starting it, knowing it again, and stopping it."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rollproof_evidence import durable
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.deploy import processes
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.playbook.model import format_command
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.process.boundary import Boundary

_STATE = "instance.json"
_STOP_PATIENCE_SECONDS = 10


class ManagedProcess(StateFile):
    revision: str
    folder: str
    start: tuple[str, ...]
    env: dict[str, str]
    definition: str
    pid: int
    started: float

    def is_alive(self) -> bool:
        return processes.is_alive(self.pid, self.started)


def find_running(service: Service) -> ManagedProcess | None:
    found = ManagedProcess.read(service.folder / _STATE)
    return found if found and found.is_alive() else None


def start(service: Service, revision: str, folder: Path, definition: str) -> ManagedProcess:
    return _start(service, revision, folder, definition, service.runtime.start or (), service.runtime.env)


def start_again(service: Service, old: ManagedProcess) -> ManagedProcess:
    return _start(service, old.revision, Path(old.folder), old.definition, old.start, old.env)


def stop(service: Service, instance: ManagedProcess) -> None:
    """Its process group only: workers that it has detached outlive a reload."""
    if not instance.is_alive():
        return
    with suppress(ProcessLookupError):
        os.killpg(instance.pid, signal.SIGTERM)
        deadline = time.monotonic() + _STOP_PATIENCE_SECONDS
        while (instance.is_alive() or service.port_is_held()) and time.monotonic() < deadline:
            time.sleep(0.02)
        os.killpg(instance.pid, signal.SIGKILL)
        time.sleep(0.05)


def stop_serving(service: Service) -> ManagedProcess | None:
    """Whichever one serves, once no reload is under way."""
    with durable.locked(service.folder):
        if found := find_running(service):
            stop(service, found)
    return found


def _start(
    service: Service, revision: str, folder: Path, definition: str, command: tuple[str, ...], env: dict[str, str]
) -> ManagedProcess:
    argv, variables = service.filled(command), service.variables(env) | {"ROLLPROOF_REVISION": revision}
    service.log.write_bytes(b"")
    try:
        if service.closing:
            pid = _start_tethered(service, argv, folder, variables)
        else:
            pid = processes.detach(argv, folder, variables, service.log).pid
        started = psutil.Process(pid).create_time()
    except (OSError, psutil.Error) as error:
        raise UnobservableError("START_FAILED", f"`{format_command(argv)}` could not start: {error}") from error
    instance = ManagedProcess(
        revision=revision, folder=str(folder), start=command, env=env, definition=definition, pid=pid, started=started
    )
    instance.write(service.folder / _STATE)
    return instance


def _start_tethered(service: Service, argv: tuple[str, ...], folder: Path, variables: dict[str, str]) -> int:
    closing = service.closing
    assert closing
    log = closing.enter_context(service.log.open("ab", buffering=0))
    boundary = closing.enter_context(Boundary(merge=True))
    pid = boundary.launch(argv, str(folder), variables)
    if pid is None:
        raise OSError(boundary.wait(log.write).failure)
    pump = threading.Thread(target=boundary.wait, args=(log.write,), daemon=True)
    pump.start()
    closing.callback(pump.join)
    closing.callback(boundary.kill)
    return pid
