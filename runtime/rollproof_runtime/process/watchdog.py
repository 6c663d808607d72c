"""End the processes with a mark if their owner is killed, without taking them out of the owner's terminal.

A process boundary would do this too, but inside a boundary ssh and gpg cannot ask for a passphrase.
"""

import fcntl
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollproof_runtime.process import marks

# The shell only waits. It starts Python if its input ends without a line, which means that the owner has died.
_WAIT_FOR_OWNER = 'read -r line || exec "$@"'


@contextmanager
def watch(mark: str, lock_path: Path) -> Iterator[None]:
    """Watch during the block. The watchdog holds `lock_path`, so the next owner waits until it has done its work."""
    with lock_path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with subprocess.Popen(
            ["/bin/sh", "-c", _WAIT_FOR_OWNER, "sh", sys.executable, "-P", "-m", __name__, mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        ) as watchdog:
            was_interrupted = False
            try:
                yield
            except KeyboardInterrupt:
                was_interrupted = True
                raise
            finally:
                watchdog.communicate(b"" if was_interrupted else b"done\n")


if __name__ == "__main__":
    marks.end_marked(sys.argv[1])
