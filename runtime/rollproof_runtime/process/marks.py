"""Every process that we start carries a mark in its environment.

The mark is the portable way to find a command's descendants, and the last resort where the
keeper was killed. It also lets `approve`, `ready` and `merge` refuse a worker or a check.
"""

import os
import time
from collections.abc import Mapping

MARK_VARIABLE = "ROLLPROOF_MARK"


def new() -> str:
    return os.urandom(12).hex()


def marked(environment: Mapping[str, str], mark: str) -> dict[str, str]:
    """Marks add up, so that an outer owner still finds what an inner one started."""
    return {**environment, MARK_VARIABLE: ":".join(filter(None, (os.environ.get(MARK_VARIABLE), mark)))}


def caller_is_marked() -> bool:
    return bool(os.environ.get(MARK_VARIABLE))


def sweep(mark: str) -> bool:
    """Kill every process with this mark. False if one would not go."""
    import psutil  # Slow to import, and seldom needed.

    for _ in range(500):
        carriers = [
            process
            for process in psutil.process_iter(["environ"])
            if mark in (process.info["environ"] or {}).get(MARK_VARIABLE, "").split(":")
        ]
        if not carriers:
            return True
        for process in carriers:
            try:
                process.kill()  # psutil refuses an id that has been reused.
            except psutil.Error:
                continue
        time.sleep(0.01)
    return False
