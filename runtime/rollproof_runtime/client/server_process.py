"""A stdio server, run inside the process boundary so that its children end with it."""

import os
import threading
from collections.abc import Callable
from typing import Self

from rollproof_runtime.client.endpoint import Endpoint
from rollproof_runtime.client.errors import MAX_MESSAGE_BYTES, NoAnswerError
from rollproof_runtime.process.boundary import Boundary, CommandExit, OutputTail
from rollproof_runtime.process.environment import minimal_environment

_MAX_STDERR_BYTES = 1000
_SECONDS_TO_EXIT = 0.05
_SECONDS_TO_EXIT_AFTER_A_CALL = 2.0


class ServerProcess:
    """The server starts at once. Its output waits in the pipe until `start_reading`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.stderr = OutputTail(_MAX_STDERR_BYTES)
        self.exit: CommandExit | None = None
        self.has_overlong_line = False
        self._grace_seconds = _SECONDS_TO_EXIT
        """How long the server may take to exit once its stdin is closed, before it gets SIGTERM."""
        self._endpoint = endpoint
        self._unfinished_line = bytearray()
        self._reader: threading.Thread | None = None
        self._cancel_fd, self._cancelling_fd = os.pipe()
        self._boundary = Boundary(cancel_fd=self._cancel_fd)
        variables = minimal_environment() | dict(endpoint.environment)
        self.pid = self._boundary.launch(endpoint.command, endpoint.folder or os.getcwd(), variables)

    def __enter__(self) -> Self:
        if self.pid is None:
            failure = self._boundary.wait(self.stderr.write).failure
            self.__exit__()
            raise NoAnswerError(self._endpoint.name, f"Could not start {failure}.")
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._reader:
                self._boundary.close_input()
                self._reader.join(self._grace_seconds)
        finally:
            os.close(self._cancelling_fd)
            if self._reader:
                self._reader.join()
            self._boundary.__exit__()
            os.close(self._cancel_fd)

    def start_reading(self, on_line: Callable[[bytes], object], on_exit: Callable[[], object]) -> None:
        """Call `on_line` with each line of stdout, and then `on_exit`, from another thread."""

        def on_output(data: bytes) -> None:
            *ends, rest = data.split(b"\n")
            for end in ends:
                line = bytes(self._unfinished_line) + end
                self._unfinished_line.clear()
                on_line(line)
            self._unfinished_line += rest
            if len(self._unfinished_line) > MAX_MESSAGE_BYTES:
                self.has_overlong_line = True
                self._unfinished_line.clear()
                self.kill()

        def read() -> None:
            try:
                self.exit = self._boundary.wait(on_output, self.stderr.write, keep_stdin_open=True)
                if self._unfinished_line and not self.has_overlong_line:
                    on_line(bytes(self._unfinished_line))
            finally:
                on_exit()

        self._reader = threading.Thread(target=read, daemon=True)
        self._reader.start()

    def send(self, line: bytes) -> None:
        self._boundary.send_input(line + b"\n")

    def allow_time_to_finish(self) -> None:
        """Note that the server has had a call, so that it may have something to save when its stdin closes."""
        self._grace_seconds = _SECONDS_TO_EXIT_AFTER_A_CALL

    def kill(self) -> None:
        self._boundary.kill()

    def describe_exit(self) -> str:
        """Say how the server ended, with the end of its stderr."""
        code = self.exit.code if self.exit else None
        if code is None:
            ending = "It was stopped."
        else:
            ending = f"It was killed by signal {-code}." if code < 0 else f"It exited with code {code}."
        return f"{ending} {self.describe_stderr()}".strip()

    def describe_stderr(self) -> str:
        text = self.stderr.text().strip()
        if self.stderr.truncated:  # The first line is cut, and may end with a part of a secret.
            text = text.partition("\n")[2] or text
        return f"Its stderr ends:\n{text}" if text else ""
