"""Running a command so that nothing of it is left: workers, verifiers and checks alike."""

import marshal
import math
import os
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import IO, Self, cast

from rollproof_runtime.process import marks
from rollproof_runtime.process.environment import for_runtime_process

MECHANISM = "subreaper" if sys.platform == "linux" else "process group and mark"
_REAPER_SCRIPT = os.path.join(os.path.dirname(__file__), "reaper.py")
_CHUNK_BYTES = 1 << 16

Sink = Callable[[bytes], object]


class Ending(StrEnum):
    EXITED = "exited"
    TIMEOUT = "timeout"
    STOPPED = "stopped"
    KILLED = "killed"
    LAUNCH_FAILED = "launch_failed"
    REAPER_LOST = "keeper_lost"


@dataclass(frozen=True)
class Exit:
    ending: Ending
    code: int | None
    """Negative for a signal. None unless the command ended by itself."""
    failure: str
    all_gone: bool
    duration_ms: int


class Tail:
    """The end of a stream, in bounded memory."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = b""
        self.total = 0

    def write(self, data: bytes) -> None:
        self._kept = (self._kept + data)[-self._limit :]
        self.total += len(data)

    @property
    def cut(self) -> bool:
        return self.total > self._limit

    def text(self) -> str:
        return self._kept.decode(errors="replace")


class Boundary:
    """One command behind its keeper. The keeper starts at once, to be ready by `launch`.

    When `stop` becomes readable the command gets SIGTERM and a moment's grace. Nothing is read
    from it, so one descriptor can stop many commands.
    """

    def __init__(self, *, stop: int | None = None, mark: str | None = None, merge: bool = False) -> None:
        self._mark = mark or marks.new()
        self._closing = threading.Lock()
        self._started = time.monotonic()
        lifeline, held = os.pipe()
        on_output, report = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        self._report = os.fdopen(on_output, "rb", buffering=0)
        self._heard = b""
        passed = [lifeline, report] if stop is None else [lifeline, report, stop]
        try:
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", _REAPER_SCRIPT, *map(str, passed)],
                pass_fds=passed,
                start_new_session=True,
                cwd="/",
                env=for_runtime_process(),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge else subprocess.PIPE,
            )
        finally:
            os.close(lifeline)
            os.close(report)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        with self._reaper, self._report:
            self._reaper.wait()

    def launch(
        self, argv: Sequence[str], folder: str, environment: Mapping[str, str], timeout: float | None = None
    ) -> int | None:
        """Returns the command's process id once it runs, or None if it never did."""
        environment = marks.marked({**environment, "PWD": folder}, self._mark)
        self._started = time.monotonic()
        with suppress(BrokenPipeError):
            self._lifeline.write(marshal.dumps((list(argv), folder, environment, timeout or math.inf)))
            self._lifeline.flush()
        self._heard = self._report.read(_CHUNK_BYTES)
        pid = self._heard.partition(b"\0")[0]
        return int(pid) if pid else None

    def kill(self) -> None:
        """End everything now, with no grace. Any thread may call this."""
        with self._closing, suppress(BrokenPipeError):
            self._lifeline.close()

    def wait(self, stdout: Sink, stderr: Sink | None = None, stdin: bytes = b"", *, hold: bool = False) -> Exit:
        """Feed the command and pass on its output, until all of it has ended. With `hold`, its stdin stays open."""
        outputs = {
            pipe.fileno(): sink
            for pipe, sink in ((self._reaper.stdout, stdout), (self._reaper.stderr, stderr or stdout))
            if pipe
        }
        self._pump(outputs, memoryview(stdin), hold)
        self._reaper.wait()
        duration_ms = round((time.monotonic() - self._started) * 1000)
        report = self._heard.partition(b"\0")[2]
        ending, code, failure, gone = marshal.loads(report) if report else (Ending.REAPER_LOST, None, "", False)
        gone = gone or marks.sweep(self._mark)
        for descriptor, sink in outputs.items():
            _drain(descriptor, sink)
        return Exit(Ending(ending), code, failure, gone, duration_ms)

    def _pump(self, outputs: dict[int, Sink], unsent: memoryview, hold: bool) -> None:
        """Until the keeper exits. The output pipes closing would say nothing: a stray can hold them."""
        feed = cast(IO[bytes], self._reaper.stdin)
        os.set_blocking(feed.fileno(), False)
        with selectors.DefaultSelector() as selector:
            selector.register(feed, selectors.EVENT_WRITE)
            for source in (self._report.fileno(), *outputs):
                selector.register(source, selectors.EVENT_READ)
            while True:
                for key, _ in selector.select():
                    if key.fileobj is feed:
                        unsent = unsent[_send(key.fd, unsent) :]
                        if not unsent:
                            selector.unregister(feed)
                            if not hold:
                                feed.close()
                    elif data := os.read(key.fd, _CHUNK_BYTES):
                        outputs.get(key.fd, self._hear)(data)
                    elif key.fd in outputs:
                        selector.unregister(key.fd)
                    else:
                        return

    def _hear(self, data: bytes) -> None:
        self._heard += data


def _send(descriptor: int, data: memoryview) -> int:
    try:
        return os.write(descriptor, data[:_CHUNK_BYTES])
    except BlockingIOError:
        return 0
    except BrokenPipeError:
        return len(data)


def _drain(descriptor: int, sink: Sink) -> None:
    """Read what is buffered. A pipe holds 1 MiB at most, and a writer that escaped is not waited for."""
    os.set_blocking(descriptor, False)
    with suppress(BlockingIOError):
        for _ in range(32):
            if not (data := os.read(descriptor, _CHUNK_BYTES)):
                return
            sink(data)
