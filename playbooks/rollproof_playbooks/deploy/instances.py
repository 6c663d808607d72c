"""Start, find and stop the server process that Rollproof manages."""

import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from rollproof_evidence import durable
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import log_filter, processes
from rollproof_playbooks.deploy.processes import StartedProcess
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import ServeRequest
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_runtime.polling import poll
from rollproof_runtime.process.boundary import Boundary

_STATE_FILE = "instance.json"
_STOP_TIMEOUT_SECONDS = 10


class ManagedProcess(StartedProcess):
    revision: str
    folder: str
    start: tuple[str, ...]
    env: dict[str, str]
    definition: str
    """The digest of the launch settings that the process was started with."""
    cwd: str = ""
    restart_id: str | None = None


def read_last(service: Service) -> ManagedProcess | None:
    """Return the process that was started last, whether or not it still runs."""
    return read_from(service.folder)


def read_from(folder: Path) -> ManagedProcess | None:
    process = ManagedProcess.read(folder / _STATE_FILE)
    return process.recover() if process else None


def write(service: Service, process: ManagedProcess) -> None:
    process.write(service.folder / _STATE_FILE)


def find_running(service: Service) -> ManagedProcess | None:
    process = read_last(service)
    return process if process and process.is_alive() else None


def describe(service: Service, request: ServeRequest, folder: Path) -> ManagedProcess:
    """Describe a process that has yet to be started."""
    return ManagedProcess(
        revision=request.revision,
        folder=str(folder),
        start=service.runtime.start or (),
        env=service.runtime.env,
        definition=request.definition,
        cwd=service.cwd,
        restart_id=request.restart_id,
    )


def start(service: Service, planned: ManagedProcess) -> ManagedProcess:
    """Start a process. One that has run before gets the command and the variables that it had."""
    process = planned.model_copy(update={"pid": 0, "mark": None})

    def announce(mark: str) -> None:
        write(service, process.model_copy(update={"mark": mark}))

    argv = service.with_port(process.start)
    folder = Path(process.folder, process.cwd)
    variables = service.variables(process.env) | {"ROLLPROOF_REVISION": process.revision, "PWD": str(folder)}
    service.log.write_bytes(b"")
    try:
        if service.exit_stack:
            pid = _start_temporary(service.exit_stack, argv, folder, variables, service.log)
        else:
            pid = processes.start_detached(argv, folder, variables, service.log, announce).pid
        process = process.with_pid(pid)
    except (OSError, psutil.Error) as error:
        raise UnobservableError(codes.START_FAILED, f"`{format_command(argv)}` could not start: {error}") from error
    write(service, process)
    return process


def stop(service: Service, process: ManagedProcess) -> None:
    """Stop the process and its process group. Workers that it has detached outlive a reload."""
    if not process.is_alive():
        return
    processes.signal_group(process.pid, signal.SIGTERM)
    for _ in poll(_STOP_TIMEOUT_SECONDS, 0.02):
        if not process.is_alive() and not service.port_is_held():
            break
    processes.signal_group(process.pid, signal.SIGKILL)
    time.sleep(0.05)


def stop_running(service: Service) -> ManagedProcess | None:
    """Wait for any reload in progress, then stop the running process and return it."""
    with durable.locked(service.folder):
        process = find_running(service)
        if process:
            stop(service, process)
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
