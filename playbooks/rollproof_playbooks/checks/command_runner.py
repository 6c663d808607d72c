"""Running one of the playbook's commands inside the process boundary, with its log going into evidence."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.record import Blob
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook.model import Command, format_command
from rollproof_playbooks.progress import Progress
from rollproof_runtime.process.boundary import Boundary, Ending, Tail

_EXCERPT_BYTES = 2000
_CANNOT_RUN = {126: "could not be executed", 127: "was not found"}


@dataclass
class CommandRunner:
    """Collects the blobs and command lines of one step, for its record."""

    store: Store
    environment: dict[str, str]
    progress: Progress
    blobs: list[Blob] = field(default_factory=list)
    command_lines: list[str] = field(default_factory=list)
    _stop: int | None = None

    def store_blob(self, name: str, content: bytes) -> Blob:
        return self.add_blob(self.store.put(name, content))

    def add_blob(self, blob: Blob) -> Blob:
        self.blobs.append(blob)
        return blob

    @contextmanager
    def threads(self, count: int) -> Iterator[ThreadPoolExecutor]:
        """An interrupt does not reach other threads, so leaving this block stops their commands."""
        self._stop, trigger = os.pipe()
        pool = ThreadPoolExecutor(count)
        try:
            yield pool
        finally:
            os.close(trigger)
            pool.shutdown(cancel_futures=True)
            os.close(self._stop)
            self._stop = None

    def run(self, name: str, command: Command, folder: Path) -> tuple[Item, Blob]:
        """PASS for exit 0, FAIL for another or a timeout, UNKNOWN if it could not run."""
        self.command_lines.append(format_command(command.run))
        self.progress.activity(name, "")
        with self.store.writer(f"{name}.log") as log, Boundary(stop=self._stop, merge=True) as boundary:

            def on_output(data: bytes) -> None:
                if lines := log.write(data)[-500:].strip().splitlines():
                    self.progress.activity(name, lines[-1].decode(errors="replace"))

            boundary.launch(command.run, str(folder), self.environment | command.env, command.timeout)
            ended = boundary.wait(on_output)
            blob = self.add_blob(log.finish())

        if ended.ending is Ending.LAUNCH_FAILED:
            verdict, code, summary = Verdict.UNKNOWN, "PROGRAM_NOT_FOUND", f"Could not start {ended.failure}."
        elif ended.ending is Ending.TIMEOUT:
            verdict, code, summary = Verdict.FAIL, "TIMEOUT", f"Timed out after {command.timeout:g} s, and was killed."
        elif ended.code is None or not ended.all_gone:
            verdict, code, summary = Verdict.UNKNOWN, "INTERRUPTED", "It was interrupted, or could not be ended."
        elif ended.code in _CANNOT_RUN:
            said = self.excerpt(blob).rpartition("\n")[2][-200:]
            verdict, code, summary = (
                Verdict.UNKNOWN,
                "PROGRAM_NOT_FOUND",
                f"A program {_CANNOT_RUN[ended.code]}: {said}",
            )
        elif ended.code:
            how = f"Exited with code {ended.code}." if ended.code > 0 else f"Killed by signal {-ended.code}."
            verdict, code, summary = Verdict.FAIL, "CHECK_FAILED", how
        else:
            verdict, code, summary = Verdict.PASS, "PASSED", "Exited with code 0."
        item = Item(
            name=name,
            verdict=verdict,
            code=code,
            summary=summary,
            command=format_command(command.run),
            exit_code=ended.code,
            duration_ms=ended.duration_ms,
            log=blob.sha256,
            excerpt=None if verdict is Verdict.PASS else self.excerpt(blob),
        )
        return item, blob

    def excerpt(self, blob: Blob) -> str:
        return read_tail(self.store.path(blob), _EXCERPT_BYTES)


def capture_output(argv: tuple[str, ...], folder: Path, variables: dict[str, str]) -> str:
    """For a short answer, which may be a secret: it is not logged."""
    output, stderr = Tail(1 << 16), Tail(500)
    with Boundary() as boundary:
        boundary.launch(argv, str(folder), variables, 60)
        ended = boundary.wait(output.write, stderr.write)
    if ended.code != 0:
        why = ended.failure or stderr.text().strip() or ended.ending
        raise UnobservableError("COMMAND_FAILED", f"`{format_command(argv)}` did not succeed: {why}")
    return output.text().strip()


def read_tail(path: Path, size: int) -> str:
    """It starts on a whole line where there is one, so that no secret is cut in two and then missed."""
    with path.open("rb") as file:
        start = file.seek(max(0, path.stat().st_size - size))
        data = file.read(size).strip()
    return (data.split(b"\n", 1)[-1] if start else data).decode(errors="replace")
