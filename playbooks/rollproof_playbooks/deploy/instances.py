"""Start, find and stop the server process that Rollproof manages."""

import os
import signal
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from rollproof_evidence import durable
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import log_filter, processes
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.polling import poll
from rollproof_runtime.process.boundary import Boundary

_STATE_FILE = "instance.json"
_STOP_TIMEOUT_SECONDS = 10


class ManagedProcess(StateFile):
    revision: str
    folder: str
    start: tuple[str, ...]
    env: dict[str, str]
    definition: str
    """The digest of the runtime settings that the process was started with."""
    pid: int
    started: float

    def is_alive(self) -> bool:
        return processes.is_alive(self.pid, self.started)


def find_running(service: Service) -> ManagedProcess | None:
    process = ManagedProcess.read(service.folder / _STATE_FILE)
    return process if process and process.is_alive() else None


def start(service: Service, revision: str, folder: Path, definition: str) -> ManagedProcess:
    return _start(service, revision, folder, definition, service.runtime.start or (), service.runtime.env)


def restart(service: Service, old: ManagedProcess) -> ManagedProcess:
    """Start a stopped process again, with the command and variables that it had."""
    return _start(service, old.revision, Path(old.folder), old.definition, old.start, old.env)


def stop(service: Service, process: ManagedProcess) -> None:
    """Stop the process and its process group. Workers that it has detached outlive a reload."""
    if not process.is_alive():
        return
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        for _ in poll(_STOP_TIMEOUT_SECONDS, 0.02):
            if not process.is_alive() and not service.port_is_held():
                break
        os.killpg(process.pid, signal.SIGKILL)
        time.sleep(0.05)


def stop_running(service: Service) -> ManagedProcess | None:
    """Wait for any reload in progress, then stop the running process and return it."""
    with durable.locked(service.folder):
        process = find_running(service)
        if process:
            stop(service, process)
    return process


def _start(
    service: Service, revision: str, folder: Path, definition: str, command: tuple[str, ...], env: dict[str, str]
) -> ManagedProcess:
    argv = service.with_port(command)
    variables = service.variables(env) | {"ROLLPROOF_REVISION": revision}
    service.log.write_bytes(b"")
    try:
        if service.exit_stack:
            pid = _start_temporary(service.exit_stack, argv, folder, variables, service.log)
        else:
            pid = processes.start_detached(argv, folder, variables, service.log).pid
        started = psutil.Process(pid).create_time()
    except (OSError, psutil.Error) as error:
        raise UnobservableError(codes.START_FAILED, f"`{format_command(argv)}` could not start: {error}") from error
    process = ManagedProcess(
        revision=revision, folder=str(folder), start=command, env=env, definition=definition, pid=pid, started=started
    )
    process.write(service.folder / _STATE_FILE)
    return process


def _start_temporary(
    exit_stack: ExitStack, argv: tuple[str, ...], folder: Path, variables: dict[str, str], log_path: Path
) -> int:
    """Start a process that is killed, with all its descendants, when `exit_stack` closes."""
    log = exit_stack.enter_context(log_filter.open_log(log_path, variables))
    boundary = exit_stack.enter_context(Boundary(merge_stderr=True))
    pid = boundary.launch(argv, str(folder), variables)
    if pid is None:
        raise OSError(boundary.wait(log.write).failure)
    log_writer = threading.Thread(target=boundary.wait, args=(log.write,), daemon=True)
    log_writer.start()
    exit_stack.callback(log_writer.join)
    exit_stack.callback(boundary.kill)
    return pid
