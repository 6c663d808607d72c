"""Write a server's output to its log file with the secrets redacted.

The server outlives Rollproof, so the filter is a process of its own. It ends when the last writer closes the pipe.
"""

import fcntl
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from rollproof_evidence import redaction
from rollproof_runtime.polling import poll

_MAX_WAIT_SECONDS = 0.3


@contextmanager
def open_log(path: Path, variables: Mapping[str, str]) -> Iterator[IO[bytes]]:
    """Start a filter for the secrets of this process and of `variables`, and yield the pipe that leads to it."""
    redaction.remember_secrets_in(variables)
    with path.open("ab") as log:
        fcntl.flock(log, fcntl.LOCK_SH)  # The filter inherits the lock, and holds it until it ends.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            bufsize=0,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    assert process.stdin
    assert process.stderr
    with process.stdin, process.stderr:
        process.stdin.write(json.dumps(redaction.create_process_redactor().secrets).encode() + b"\n")
        process.stderr.read()  # The filter closes its stderr once it is ready.
        yield process.stdin


def wait_until_written(path: Path) -> None:
    """Give a log's filter a moment to write what it has. It goes on for as long as a server keeps the pipe open."""
    with path.open("rb") as log:
        for _ in poll(_MAX_WAIT_SECONDS, 0.01):
            with suppress(BlockingIOError):
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return


def _write(data: bytes) -> None:
    with suppress(OSError):  # The filter must keep reading on a full disk, or the server would get SIGPIPE.
        while data:
            data = data[os.write(1, data) :]


def _main() -> None:
    redactor = redaction.Redactor({})
    for secret in json.loads(sys.stdin.buffer.readline()):
        redactor.add(secret)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    unwritten = b""
    while data := os.read(0, 1 << 16):
        clean, unwritten = redactor.split(unwritten + data)
        _write(clean)
    _write(redactor.clean(unwritten))


if __name__ == "__main__":
    _main()
