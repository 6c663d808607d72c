"""Find the processes that serve a runtime. Rollproof never signals a process that it did not start."""

import ipaddress
import os
import shlex
import subprocess
from pathlib import Path

import psutil

from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_playbooks.deploy import log_filter
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_runtime.process import marks


def start_detached(
    argv: tuple[str, ...], folder: Path, variables: dict[str, str], log_path: Path
) -> "subprocess.Popen[bytes]":
    """Start a process that outlives this one."""
    debug(f"Starting `{format_command(argv)}` in {folder}")
    with log_filter.open_log(log_path, variables) as log:
        marked = marks.add_mark(variables, marks.new_mark())
        return subprocess.Popen(
            argv, cwd=folder, env=marked, start_new_session=True, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )


def find_listeners(port: int) -> list[int] | None:
    """Return the processes that listen on a local port, or None if one is hidden, as another user's process is."""
    with suppress_and_log(psutil.Error):
        owners = set()
        for connection in psutil.net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and connection.laddr and connection.laddr.port == port:
                address = ipaddress.ip_address(connection.laddr.ip)
                if address.is_loopback or address.is_unspecified:
                    owners.add(connection.pid)
        if owners and None not in owners:
            return sorted({pid for owner in owners for pid in _find_socket_sharers(psutil.Process(owner), port)})
    return None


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
        return any(
            connection.status == psutil.CONN_LISTEN and connection.laddr and connection.laddr.port == port
            for connection in process.net_connections("tcp")
        )
    return False


def is_alive(pid: int, started: float) -> bool:
    """Tell whether the process that started at that time is still running."""
    try:
        process = psutil.Process(pid)
        # The start time reveals a reused id. It shifts a little when the clock is set.
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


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
