"""Progress as it happens: plain lines, and on a terminal a live view of what is running."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rollproof_evidence import layout
from rollproof_evidence.record import Record
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.screen import Screen, plain
from rollproof_playbooks.rollout.outcome import Item, Step
from rollproof_playbooks.rollout.plan import BEFORE_RELOAD
from rollproof_playbooks.rollout.progress import Progress

if TYPE_CHECKING:
    from rich.console import RenderableType

_EXCERPT_LINES = 20


class Lines(Progress):
    def __init__(self, screen: Screen) -> None:
        self.evidence_dir = ""
        self.steps: set[str] = set()
        self._screen = screen
        self._lock = threading.RLock()

    def settled(self, item: Item) -> None:
        took = f" ({item.duration_ms / 1000:.1f} s)" if item.duration_ms else ""
        with self._lock:
            self._screen.row(item.verdict, item.name, item.summary + took, depth=1)
            if item.verdict is not Verdict.PASS and item.log:
                self._screen.quote("\n".join((item.excerpt or "").splitlines()[-_EXCERPT_LINES:]))
                self._screen.say(f"           Log: {self.evidence_dir}/{layout.BLOBS}/{item.log}")

    def note(self, text: str) -> None:
        with self._lock:
            self._screen.say(text)

    def recorded(self, record: Record) -> None:
        if BEFORE_RELOAD not in record.details:
            self.steps.add(record.step)
        took = (record.finished_at - record.started_at).total_seconds()
        code = "" if record.verdict is Verdict.PASS else f" [{record.code}]"
        with self._lock:
            self._screen.row(record.verdict, record.step, f"{record.summary}{code} ({took:.1f} s)")


class _Live(Lines):
    def __init__(self, screen: Screen) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        super().__init__(screen)
        self._step: tuple[Step, float] | None = None
        self._running: dict[str, str] = {}
        self._spinner = Spinner("dots")
        self._live = Live(console=Console(file=screen.stream), get_renderable=self._render, transient=True)

    def began(self, step: Step) -> None:
        self._step = step, time.monotonic()
        self._running = {}
        self._live.start()

    def activity(self, name: str, line: str) -> None:
        self._running[name] = line

    def settled(self, item: Item) -> None:
        self._running.pop(item.name, None)
        super().settled(item)

    def recorded(self, record: Record) -> None:
        self.pause()
        super().recorded(record)

    def pause(self) -> None:
        self._step = None
        self._live.stop()

    def _render(self) -> "RenderableType":
        from rich.console import Group
        from rich.text import Text

        if (step := self._step) is None:
            return ""
        self._spinner.update(text=Text(f"       {step[0]} ({time.monotonic() - step[1]:.0f} s)"))
        lines = [plain(f"           {name}: {line}") for name, line in list(self._running.items())]
        return Group(self._spinner, *(Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in lines))


@contextmanager
def watching(screen: Screen) -> Iterator[Lines]:
    progress = _Live(screen) if screen.is_terminal else Lines(screen)
    try:
        yield progress
    finally:
        progress.pause()
