"""Process marks: every process that we start carries a mark in its environment.

The mark is the portable way to find a command's descendants, and the last resort when the
reaper was killed. It also lets `approve`, `ready` and `merge` refuse a worker or a check.
"""

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_runtime.polling import poll

if TYPE_CHECKING:
    import psutil

MARK_VARIABLE = "ROLLPROOF_MARK"
_GRACE_SECONDS = 1
_MAX_SWEEPS = 500
_SWEEP_PAUSE_SECONDS = 0.01


def new_mark() -> str:
    return os.urandom(12).hex()


def add_mark(environment: Mapping[str, str], mark: str) -> dict[str, str]:
    """Return the environment with a mark added. Our own marks stay, so an outer owner finds an inner one's children."""
    inherited = os.environ.get(MARK_VARIABLE)
    return {**environment, MARK_VARIABLE: f"{inherited}:{mark}" if inherited else mark}


def caller_is_marked() -> bool:
    """Return whether this process descends from a command that Rollproof started, such as a worker or a check."""
    return bool(os.environ.get(MARK_VARIABLE))


def end_marked(mark: str) -> None:
    """End every process with this mark. SIGTERM comes first, on which git removes its lock files."""
    import psutil  # Slow to import, and seldom needed.

    for process in find_marked(mark):
        with suppress_and_log(psutil.Error):
            process.terminate()
    for _ in poll(_GRACE_SECONDS, _SWEEP_PAUSE_SECONDS):
        if not find_marked(mark):
            return
    kill_marked(mark)


def kill_marked(mark: str) -> bool:
    """Kill every process with this mark. Return False if any of them survives."""
    import psutil

    for _ in range(_MAX_SWEEPS):
        marked_processes = find_marked(mark)
        if not marked_processes:
            return True
        for process in marked_processes:
            with suppress_and_log(psutil.Error):
                process.kill()  # psutil refuses a process id that has been reused.
        time.sleep(_SWEEP_PAUSE_SECONDS)
    return False


def find_marked(mark: str) -> "list[psutil.Process]":
    import psutil

    return [
        process
        for process in psutil.process_iter(["environ"])
        if mark in (process.info["environ"] or {}).get(MARK_VARIABLE, "").split(":")
    ]
