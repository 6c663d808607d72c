"""Run the reload or rollback command. It keeps running if Rollproof is killed, and the next run waits for it."""

import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner, read_tail
from rollproof_playbooks.deploy import observation, processes
from rollproof_playbooks.deploy.processes import StartedProcess
from rollproof_playbooks.deploy.target import Target
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.commands import Command
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_runtime.polling import poll

PREVIOUS_VARIABLE = "ROLLPROOF_PREVIOUS_COMMIT"
_STATE_FILE = "command.json"


@dataclass(frozen=True)
class CommandCall:
    name: str
    command: Command
    checkout: str
    commit: str
    previous: str | None


class _RunningCommand(StartedProcess):
    timeout: float


def wait_for_earlier(target: Target) -> None:
    stored = _RunningCommand.read(target.service.folder / _STATE_FILE)
    if stored is None:
        return
    command = stored.recover()
    for _ in poll(command.started + command.timeout - time.time(), 0.05):
        if not command.is_alive():
            return
        target.progress.activity("reload", f"waiting for an earlier run's command, process {command.pid}")
    raise UnobservableError(codes.RUNTIME_BUSY, f"An earlier run's command is still running, as process {command.pid}.")


def run(target: Target, call: CommandCall, commands: CommandRunner, note_start: Callable[[], None]) -> None:
    """Run the command outside the process boundary, because the server that it starts must live on.

    `note_start` is called at the last moment before the command starts.
    """
    command = call.command
    service = target.service
    argv = service.with_port(command.run)
    command_line = format_command(argv)
    commands.command_lines.append(command_line)
    # ROLLPROOF_REVISION is not set: a server that inherited it would report it, whatever code it runs.
    variables = service.variables(service.runtime.env | command.env) | {"ROLLPROOF_COMMIT": call.commit}
    if call.previous:
        variables[PREVIOUS_VARIABLE] = call.previous
    log = service.folder / f"{call.name}.log"
    log.unlink(missing_ok=True)  # A server that the last command started may still be writing to the old file.

    def announce(mark: str) -> None:
        _RunningCommand(mark=mark, timeout=command.timeout).write(service.folder / _STATE_FILE)
        note_start()

    try:
        process = processes.start_detached(argv, Path(call.checkout, service.cwd), variables, log, announce)
        _RunningCommand(timeout=command.timeout).with_pid(process.pid).write(service.folder / _STATE_FILE)
        exit_code = process.wait(command.timeout)
    except OSError as error:
        raise UnobservableError("PROGRAM_NOT_FOUND", f"`{command_line}` could not start: {error.strerror}.") from error
    except subprocess.TimeoutExpired:
        processes.signal_group(process.pid, signal.SIGKILL)
        exit_code = None
    observation.store_log(target, log, commands)
    if exit_code != 0:
        ending = f"timed out after {command.timeout:g} s" if exit_code is None else f"exited with code {exit_code}"
        raise StepFailedError(codes.RELOAD_FAILED, f"`{command_line}` {ending}. {read_tail(log, 500)}".strip())
