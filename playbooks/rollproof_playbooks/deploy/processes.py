"""The processes that serve a runtime. Those that we did not start are only ever looked at."""

import ipaddress
import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from rollproof_playbooks.playbook.model import format_command
from rollproof_runtime.process import marks


def detach(argv: tuple[str, ...], folder: Path, variables: dict[str, str], output: Path) -> "subprocess.Popen[bytes]":
    """Start a process that outlives us."""
    with output.open("ab") as log:
        marked = marks.marked(variables, marks.new())
        return subprocess.Popen(
            argv, cwd=folder, env=marked, start_new_session=True, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )


def listening_on(port: int) -> list[int] | None:
    """None where one cannot be seen, as another user's cannot."""
    with suppress(psutil.Error):
        owners = {
            each.pid
            for each in psutil.net_connections("tcp")
            if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port
            if (address := ipaddress.ip_address(each.laddr.ip)).is_loopback or address.is_unspecified
        }
        if owners and None not in owners:
            return sorted({pid for owner in owners for pid in _sharing(psutil.Process(owner), port)})
    return None


def _sharing(listener: psutil.Process, port: int) -> set[int]:
    """psutil names one process for a socket, which a server that forks shares among its master and workers."""

    def holds(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            own = process.net_connections("tcp")
            return any(each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port for each in own)
        return False

    master = [listener, *filter(holds, listener.parents())][-1]
    return {listener.pid, master.pid, *(child.pid for child in master.children(recursive=True) if holds(child))}


def is_alive(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        # The start time tells a reused id. It shifts a little when the clock is set.
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def descends_from(pid: int, ancestor: int) -> bool:
    with suppress(psutil.Error, OSError):
        return ancestor in (pid, os.getsid(pid), *(parent.pid for parent in psutil.Process(pid).parents()))
    return False


def launched_as(command: tuple[str, ...], before: float) -> list[int]:
    """A script's command line begins with its interpreter, and a path may have been looked up."""
    try:
        program, *arguments = shlex.split(format_command(command))
    except ValueError:
        return []
    found = []
    for process in psutil.process_iter(["cmdline", "create_time"]):
        words = process.info["cmdline"] or []
        start = len(words) - len(arguments)
        is_same = words[start:] == arguments and os.path.basename(program) in map(os.path.basename, words[:start][:2])
        if is_same and 0 < start <= 2 and process.info["create_time"] < before:
            found.append(process.pid)
    return found
