"""Run a command so that none of its processes is left behind. Workers, verifiers and checks all run this way."""

import marshal
import math
import os
import select
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import IO, Any, Self, cast

from rollproof_evidence.diagnostics import debug, is_debugging, suppress_and_log
from rollproof_runtime.process import marks
from rollproof_runtime.process.environment import for_runtime_process

MECHANISM = "subreaper" if sys.platform == "linux" else "process group and mark"
_REAPER_SCRIPT = os.path.join(os.path.dirname(__file__), "reaper.py")
_CHUNK_BYTES = 1 << 16
_MAX_DRAIN_READS = 32
_INPUT_POLL_MS = 20

Sink = Callable[[bytes], object]


class Ending(StrEnum):
    """How a command ended. The reaper reports these values, except for REAPER_LOST."""

    EXITED = "exited"
    TIMEOUT = "timeout"
    STOPPED = "stopped"
    KILLED = "killed"
    LAUNCH_FAILED = "launch_failed"
    REAPER_LOST = "reaper_lost"


@dataclass(frozen=True)
class CommandExit:
    """The result of running a command."""

    ending: Ending
    code: int | None
    """The exit code, which is negative for a signal. None unless the command ended by itself."""
    failure: str
    """Why the command could not be launched, or an empty string."""
    all_gone: bool
    """Whether every descendant of the command is known to have ended."""
    duration_ms: int


class OutputTail:
    """The last `limit` bytes of a stream. `total` counts all of its bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = b""
        self.total = 0

    def write(self, data: bytes) -> None:
        self._kept = (self._kept + data)[-self._limit :]
        self.total += len(data)

    @property
    def truncated(self) -> bool:
        return self.total > self._limit

    def text(self) -> str:
        return self._kept.decode(errors="replace")


class Boundary:
    """One command, run under a reaper process. The reaper starts at once, so that it is ready by `launch`.

    When `cancel_fd` becomes readable, the command gets SIGTERM and a short grace period. Nothing is read from it,
    so one descriptor can stop many commands. With `merge_stderr`, the command's stderr goes to its stdout.
    """

    def __init__(self, *, cancel_fd: int | None = None, mark: str | None = None, merge_stderr: bool = False) -> None:
        self._mark = mark or marks.new_mark()
        self._kill_lock = threading.Lock()
        self._input_lock = threading.Lock()
        self._started = time.monotonic()
        command_read_fd, command_write_fd = os.pipe()
        report_read_fd, report_write_fd = os.pipe()
        self._command_pipe = os.fdopen(command_write_fd, "wb")
        self._report_pipe = os.fdopen(report_read_fd, "rb", buffering=0)
        self._report = b""
        reaper_fds = [command_read_fd, report_write_fd]
        if cancel_fd is not None:
            reaper_fds.append(cancel_fd)
        try:
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", _REAPER_SCRIPT, *map(str, reaper_fds)],
                pass_fds=reaper_fds,
                start_new_session=True,
                cwd="/",
                env=for_runtime_process(),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
            )
        finally:
            os.close(command_read_fd)
            os.close(report_write_fd)
        self._stdin = cast(IO[bytes], self._reaper.stdin)
        os.set_blocking(self._stdin.fileno(), False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        with self._reaper, self._report_pipe:
            self._reaper.wait()

    def launch(
        self,
        argv: Sequence[str],
        folder: str,
        environment: Mapping[str, str],
        timeout: float | None = None,
        *,
        log_arguments: bool = True,
    ) -> int | None:
        """Start the command, and return its process id once it runs. Return None if it never ran."""
        environment = marks.add_mark({**environment, "PWD": folder}, self._mark)
        if is_debugging():
            _log_launch(argv if log_arguments else argv[:1], folder, environment)
        self._started = time.monotonic()
        with suppress_and_log(BrokenPipeError):
            self._command_pipe.write(marshal.dumps((list(argv), folder, environment, timeout or math.inf)))
            self._command_pipe.flush()
        self._report = self._report_pipe.read(_CHUNK_BYTES)
        pid, _, _ = self._report.partition(b"\0")
        return int(pid) if pid else None

    def kill(self) -> None:
        """Have the reaper kill the command and its descendants, with no grace period. Any thread may call this."""
        with self._kill_lock, suppress(BrokenPipeError):
            self._command_pipe.close()

    def send_input(self, data: bytes) -> None:
        """Write to the command's stdin while another thread is in `wait` with `keep_stdin_open`."""
        unsent = memoryview(data)
        while unsent:
            with self._input_lock:
                if self._stdin.closed:
                    return
                writable = select.poll()
                writable.register(self._stdin, select.POLLOUT)
                writable.poll(_INPUT_POLL_MS)
                unsent = unsent[_write_some(self._stdin.fileno(), unsent) :]

    def close_input(self) -> None:
        with self._input_lock:
            self._stdin.close()

    def wait(
        self, stdout: Sink, stderr: Sink | None = None, stdin: bytes = b"", *, keep_stdin_open: bool = False
    ) -> CommandExit:
        """Send the command its input and pass on its output, until the command and its descendants have ended.

        With `keep_stdin_open`, the command's stdin stays open after the input has been sent.
        """
        sinks = {
            pipe.fileno(): sink
            for pipe, sink in ((self._reaper.stdout, stdout), (self._reaper.stderr, stderr or stdout))
            if pipe
        }
        self._relay_until_reaper_exits(sinks, memoryview(stdin), keep_stdin_open=keep_stdin_open)
        self._reaper.wait()
        duration_ms = round((time.monotonic() - self._started) * 1000)
        result = self._parse_result()
        all_gone = result["all_gone"] or marks.kill_marked(self._mark)
        for descriptor, sink in sinks.items():
            _drain(descriptor, sink)
        return CommandExit(Ending(result["ending"]), result["code"], result["failure"], all_gone, duration_ms)

    def _parse_result(self) -> dict[str, Any]:
        _, _, encoded = self._report.partition(b"\0")
        if not encoded:
            return {"ending": Ending.REAPER_LOST, "code": None, "failure": "", "all_gone": False}
        result: dict[str, Any] = marshal.loads(encoded)
        return result

    def _relay_until_reaper_exits(self, sinks: dict[int, Sink], unsent: memoryview, *, keep_stdin_open: bool) -> None:
        """Relay input and output until the reaper closes its report pipe.

        The output pipes cannot tell when the command has ended, because a stray process can hold them open.
        """
        stdin = self._stdin
        with selectors.DefaultSelector() as selector:
            if unsent or not keep_stdin_open:
                selector.register(stdin, selectors.EVENT_WRITE)
            for descriptor in (self._report_pipe.fileno(), *sinks):
                selector.register(descriptor, selectors.EVENT_READ)
            while True:
                for key, _ in selector.select():
                    if key.fileobj is stdin:
                        unsent = unsent[_write_some(key.fd, unsent) :]
                        if not unsent:
                            selector.unregister(stdin)
                            if not keep_stdin_open:
                                stdin.close()
                    elif data := os.read(key.fd, _CHUNK_BYTES):
                        sink = sinks.get(key.fd, self._append_to_report)
                        sink(data)
                    elif key.fd in sinks:
                        selector.unregister(key.fd)
                    else:
                        return

    def _append_to_report(self, data: bytes) -> None:
        self._report += data


def _log_launch(argv: Sequence[str], folder: str, environment: Mapping[str, str]) -> None:
    import shlex

    from rollproof_evidence.redaction import redact_text, remember_secrets_in

    remember_secrets_in(environment)
    debug(f"Launching {shlex.join(map(redact_text, argv))} (in {folder})")


def _write_some(descriptor: int, data: memoryview) -> int:
    """Write without blocking, and return the number of bytes to skip. That is all of them if the reader is gone."""
    try:
        return os.write(descriptor, data[:_CHUNK_BYTES])
    except BlockingIOError:
        return 0
    except BrokenPipeError:
        return len(data)


def _drain(descriptor: int, sink: Sink) -> None:
    """Read what is buffered in a pipe, which is 1 MiB at most. Do not wait for a writer that has escaped."""
    os.set_blocking(descriptor, False)
    with suppress(BlockingIOError):
        for _ in range(_MAX_DRAIN_READS):
            data = os.read(descriptor, _CHUNK_BYTES)
            if not data:
                return
            sink(data)
