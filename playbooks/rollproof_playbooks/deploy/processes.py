"""Find the processes that serve a runtime. Rollproof never signals a process that it did not start."""

import ipaddress
import os
import shlex
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_playbooks.deploy import log_filter
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.process import marks

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class StartedProcess(StateFile):
    """A process that outlives Rollproof. It is stored with its mark before it starts, and again with its id."""

    version: int = 2
    pid: int = 0
    started: float = 0
    """The start time by the clock, which reveals a reused id. On Linux it shifts when the clock is set."""
    since_boot: str | None = None
    """On Linux, the boot's id and the clock ticks from the boot to the start."""
    mark: str | None = None

    def with_pid(self, pid: int) -> Self:
        process = psutil.Process(pid)
        identity = {"pid": pid, "started": process.create_time(), "since_boot": _read_since_boot(pid)}
        return self.model_copy(update=identity)

    def recover(self) -> Self:
        """Find the process by its mark, if Rollproof was killed just after it had started the process."""
        for process in marks.find_marked(self.mark) if self.mark and not self.pid else ():
            with suppress_and_log(psutil.Error, OSError):
                return self.with_pid(os.getsid(process.pid))
        return self

    def is_alive(self) -> bool:
        try:
            process = psutil.Process(self.pid) if self.pid else None
            if process is None or process.status() == psutil.STATUS_ZOMBIE:
                return False
            if self.since_boot:
                return _read_since_boot(self.pid) == self.since_boot
            return abs(process.create_time() - self.started) < 2
        except (psutil.Error, FileNotFoundError, ProcessLookupError):
            return False


def _read_since_boot(pid: int) -> str | None:
    if not _BOOT_ID.exists():
        return None
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return f"{_BOOT_ID.read_text().strip()} {int(fields[19])}"


def start_detached(
    argv: tuple[str, ...], folder: Path, variables: dict[str, str], log_path: Path, announce: Callable[[str], None]
) -> "subprocess.Popen[bytes]":
    """Start a process that outlives this one. `announce` gets the process's mark at the last moment before that."""
    debug(f"Starting `{format_command(argv)}` in {folder}")
    with log_filter.open_log(log_path, variables) as log:
        mark = marks.new_mark()
        marked = marks.add_mark(variables, mark)
        announce(mark)
        return subprocess.Popen(
            argv, cwd=folder, env=marked, start_new_session=True, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )


def find_listeners(port: int) -> list[int] | None:
    """Return the processes that listen on a local port, or None if one is hidden, as another user's process is."""
    with suppress_and_log(psutil.Error):
        owners = _find_port_owners(port)
        if owners and None not in owners:
            return sorted({pid for owner in owners for pid in _find_socket_sharers(psutil.Process(owner), port)})
    return None


def _find_port_owners(port: int) -> set[int | None]:
    try:
        return {connection.pid for connection in psutil.net_connections("tcp") if _is_listening(connection, port)}
    except psutil.AccessDenied:  # On macOS only root may list every socket, but a user may ask their own processes.
        return {process.pid for process in psutil.process_iter() if _listens_on(process, port)}


def _is_listening(connection: Any, port: int) -> bool:
    if connection.status != psutil.CONN_LISTEN or not connection.laddr or connection.laddr.port != port:
        return False
    address = ipaddress.ip_address(connection.laddr.ip)
    return address.is_loopback or address.is_unspecified


def _find_socket_sharers(listener: psutil.Process, port: int) -> set[int]:
    """Return a forking server's master and workers. They share one socket, for which psutil names one process."""
    master = listener
    for parent in listener.parents():
        if _listens_on(parent, port):
            master = parent
    workers = {child.pid for child in master.children(recursive=True) if _listens_on(child, port)}
    return {listener.pid, master.pid, *workers}


def _listens_on(process: psutil.Process, port: int) -> bool:
    with suppress_and_log(psutil.Error):
        return any(_is_listening(connection, port) for connection in process.net_connections("tcp"))
    return False


def signal_group(leader: int, number: int) -> None:
    """Signal a process group, unless it has ended. macOS answers EPERM for a group that has only zombies."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def descends_from(pid: int, ancestor: int) -> bool:
    with suppress_and_log(psutil.Error, OSError):
        return ancestor in (pid, os.getsid(pid), *(parent.pid for parent in psutil.Process(pid).parents()))
    return False


def find_by_command(command: tuple[str, ...], started_before: float) -> list[int]:
    """Return the processes that were started with this command before the given time."""
    try:
        program, *arguments = shlex.split(format_command(command))
    except ValueError as error:
        debug(f"Cannot look for processes, because the command does not split into words: {error}")
        return []
    return [
        process.pid
        for process in psutil.process_iter(["cmdline", "create_time"])
        if _is_same_command(process.info["cmdline"] or [], program, arguments)
        and process.info["create_time"] < started_before
    ]


def _is_same_command(command_line: list[str], program: str, arguments: list[str]) -> bool:
    """Compare by the program's base name. A script's command line has its interpreter before that name."""
    program_words = len(command_line) - len(arguments)
    if program_words not in (1, 2) or command_line[program_words:] != arguments:
        return False
    return os.path.basename(program) in map(os.path.basename, command_line[:program_words])
