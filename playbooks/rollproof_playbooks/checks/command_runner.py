"""Run a playbook's command inside the process boundary, and store its log as evidence."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.record import Blob
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks import shell
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook.commands import Command
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.progress import Progress
from rollproof_runtime.process.boundary import Boundary, CommandExit, Ending, OutputTail

_EXCERPT_BYTES = 2000
# The exit codes with which a shell reports that it could not start a program.
_CANNOT_RUN = {126: "could not be executed", 127: "was not found"}


class _ExitJudgment(NamedTuple):
    verdict: Verdict
    code: str
    summary: str


@dataclass
class CommandRunner:
    """The runner of one step's commands. It collects their blobs and command lines for the step's record."""

    store: Store
    environment: dict[str, str]
    progress: Progress
    cwd: str = ""
    """The playbook's folder within a checkout."""
    blobs: list[Blob] = field(default_factory=list)
    command_lines: list[str] = field(default_factory=list)
    _stop_fd: int | None = None

    def store_blob(self, name: str, content: bytes, *, keep_names: bool = False) -> Blob:
        """Store content as a blob of the step's record. See `Store.put` for `keep_names`."""
        return self.add_blob(self.store.put(name, content, keep_names=keep_names))

    def add_blob(self, blob: Blob) -> Blob:
        """Add a blob that is already staged to the step's record."""
        self.blobs.append(blob)
        return blob

    def folder_in(self, checkout: Path) -> Path:
        """Return the folder of a checkout in which the playbook's commands run."""
        return checkout / self.cwd

    @contextmanager
    def threads(self, count: int) -> Iterator[ThreadPoolExecutor]:
        """Yield a thread pool for commands. Leaving the block stops them, as an interrupt reaches no other thread."""
        self._stop_fd, write_end = os.pipe()
        pool = ThreadPoolExecutor(count)
        try:
            yield pool
        finally:
            os.close(write_end)
            pool.shutdown(cancel_futures=True)
            os.close(self._stop_fd)
            self._stop_fd = None

    def run(self, name: str, command: Command, folder: Path, raw_log: IO[bytes] | None = None) -> tuple[Item, Blob]:
        """Run a command, and return its result and its log. `raw_log` gets the output before it is redacted.

        Exit code 0 is PASS. Another exit code or a timeout is FAIL. A command that could not run is UNKNOWN.
        """
        command_line = format_command(command.run)
        self.command_lines.append(command_line)
        self.progress.activity(name, "")
        variables = self.environment | command.env
        argv = shell.build_argv(command, variables)
        with self.store.writer(f"{name}.log") as log, Boundary(cancel_fd=self._stop_fd, merge_stderr=True) as boundary:

            def on_output(data: bytes) -> None:
                if raw_log:
                    raw_log.write(data)
                redacted = log.write(data)
                lines = redacted[-500:].strip().splitlines()
                if lines:
                    self.progress.activity(name, lines[-1].decode(errors="replace"))

            debug(f"{name}: starting `{command_line}` (in {folder})")
            boundary.launch(argv, str(folder), variables, command.timeout)
            result = boundary.wait(on_output)
            debug(f"{name}: {_describe_exit(result)}")
            blob = self.add_blob(log.finish())

        judgment = self._judge_exit(result, command.timeout, blob)
        item = Item(
            name=name,
            verdict=judgment.verdict,
            code=judgment.code,
            summary=judgment.summary,
            command=command_line,
            exit_code=result.code,
            duration_ms=result.duration_ms,
            log=blob.sha256,
            excerpt=None if judgment.verdict is Verdict.PASS else self.excerpt(blob),
        )
        return item, blob

    def excerpt(self, blob: Blob) -> str:
        """Return the end of a log."""
        return read_tail(self.store.path(blob), _EXCERPT_BYTES)

    def _judge_exit(self, result: CommandExit, timeout: float, log: Blob) -> _ExitJudgment:
        if result.ending is Ending.LAUNCH_FAILED:
            return _ExitJudgment(Verdict.UNKNOWN, "PROGRAM_NOT_FOUND", f"Could not start {result.failure}.")
        if result.ending is Ending.TIMEOUT:
            return _ExitJudgment(Verdict.FAIL, codes.TIMEOUT, f"Timed out after {timeout:g} s, and was killed.")
        if result.code is None or not result.all_gone:
            summary = "The command was interrupted, or some of its processes could not be stopped."
            return _ExitJudgment(Verdict.UNKNOWN, "INTERRUPTED", summary)
        if result.code in _CANNOT_RUN:
            _, _, last_line = self.excerpt(log).rpartition("\n")
            summary = f"A program {_CANNOT_RUN[result.code]}: {last_line[-200:]}"
            return _ExitJudgment(Verdict.UNKNOWN, "PROGRAM_NOT_FOUND", summary)
        if result.code > 0:
            return _ExitJudgment(Verdict.FAIL, codes.CHECK_FAILED, f"Exited with code {result.code}.")
        if result.code < 0:
            return _ExitJudgment(Verdict.FAIL, codes.CHECK_FAILED, f"Killed by signal {-result.code}.")
        return _ExitJudgment(Verdict.PASS, "PASSED", "Exited with code 0.")


def capture_output(argv: tuple[str, ...], folder: Path, variables: dict[str, str]) -> str:
    """Run a short command, and return its stdout. The output may be a secret, so it is never logged or stored."""
    stdout = OutputTail(1 << 16)
    stderr = OutputTail(500)
    with Boundary() as boundary:
        # The arguments may spell out the output, as in `echo TOKEN`. They are logged once the output can be masked.
        boundary.launch(argv, str(folder), variables, 60, log_arguments=False)
        result = boundary.wait(stdout.write, stderr.write)
    output = stdout.text().strip()
    masked = tuple(word.replace(output, "[redacted]") for word in argv) if output else argv
    debug(f"`{format_command(masked)}` {_describe_exit(result)}")
    if result.code != 0:
        reason = result.failure or stderr.text().strip() or result.ending
        raise UnobservableError("COMMAND_FAILED", f"`{format_command(argv)}` did not succeed: {reason}")
    return output


def _describe_exit(result: CommandExit) -> str:
    """Say how a command ended, for the debug log."""
    if result.code is None:
        description = f"ended without an exit code ({result.failure or result.ending})"
    else:
        description = f"exited with code {result.code}"
    description += f" after {result.duration_ms} ms"
    if not result.all_gone:
        description += "; some of its processes could not be stopped"
    return description


def read_tail(path: Path, size: int) -> str:
    """Return at most the last `size` bytes of a file, as text.

    The text starts at a whole line if possible, so that no secret is cut in two and then missed by redaction.
    """
    with path.open("rb") as file:
        start = file.seek(max(0, path.stat().st_size - size))
        data = file.read(size).strip()
    if start > 0 and b"\n" in data:
        _partial_line, _, data = data.partition(b"\n")
    return data.decode(errors="replace")
