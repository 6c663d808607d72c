"""Progress as it happens: plain lines, and on a terminal a live view of what is running."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rollproof_evidence import layout
from rollproof_evidence.record import Record
from rollproof_evidence.text import plain_text
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.forges.ci_verdict import PENDING
from rollproof_playbooks.outcome import Item, Step
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.rollout.status import BEFORE_RELOAD

if TYPE_CHECKING:
    from rich.console import RenderableType

_EXCERPT_LINES = 20
_TABLE_ROWS = 20
_STYLES = {Verdict.PASS: "green", Verdict.FAIL: "red", Verdict.UNKNOWN: "yellow"}


class LineProgress(Progress):
    def __init__(self, screen: Screen) -> None:
        self.evidence_dir = ""
        self.steps: set[str] = set()
        self._screen = screen
        self._lock = threading.RLock()
        self._shown: set[tuple[str, str, str | None]] = set()

    def item_finished(self, item: Item) -> None:
        took = f" ({item.duration_ms / 1000:.1f} s)" if item.duration_ms else ""
        with self._lock:
            self._screen.row(item.verdict, item.name, item.summary + took, depth=1)
            if item.verdict is not Verdict.PASS and item.log:
                self._screen.quote("\n".join((item.excerpt or "").splitlines()[-_EXCERPT_LINES:]))
                self._screen.say(f"           Log: {self.evidence_dir}/{layout.BLOBS}/{item.log}")

    def update_items(self, items: Sequence[Item]) -> None:
        """Each row as it changes."""
        for item in items:
            if (
                row := (item.name, item.summary, item.url)
            ) not in self._shown and not item.log:  # One with a log was shown as it ran.
                self._shown.add(row)
                link = f" {item.url}" if item.url and item.verdict is Verdict.FAIL else ""
                self._screen.row(_state(item), item.name, item.summary + link, depth=1)

    def notify(self, text: str) -> None:
        with self._lock:
            self._screen.say(text)

    def step_recorded(self, record: Record) -> None:
        if BEFORE_RELOAD not in record.details:
            self.steps.add(record.step)
        took = (record.finished_at - record.started_at).total_seconds()
        code = "" if record.verdict is Verdict.PASS else f" [{record.code}]"
        with self._lock:
            self._screen.row(record.verdict, record.step, f"{record.summary}{code} ({took:.1f} s)")


class _LiveProgress(LineProgress):
    def __init__(self, screen: Screen) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        super().__init__(screen)
        self._step: tuple[Step, float] | None = None
        self._running: dict[str, str] = {}
        self._table: Sequence[Item] = ()
        self._spinner = Spinner("dots")
        self._live = Live(console=Console(file=screen.stream), get_renderable=self._render, transient=True)

    def step_started(self, step: Step) -> None:
        self._step = step, time.monotonic()
        self._running, self._table = {}, ()
        self._live.start()

    def update_items(self, items: Sequence[Item]) -> None:
        self._table = items

    def activity(self, name: str, line: str) -> None:
        self._running[name] = line

    def item_finished(self, item: Item) -> None:
        self._running.pop(item.name, None)
        super().item_finished(item)

    def step_recorded(self, record: Record) -> None:
        self.pause()
        super().step_recorded(record)

    def pause(self) -> None:
        self._step = None
        self._live.stop()
        super().update_items(self._table)

    def _render(self) -> "RenderableType":
        from rich.console import Group
        from rich.text import Text

        if (step := self._step) is None:
            return ""
        self._spinner.update(text=Text(f"       {step[0]} ({time.monotonic() - step[1]:.0f} s)"))
        lines = [plain_text(f"           {name}: {line}") for name, line in list(self._running.items())]
        rows = [(line, "dim") for line in lines]
        table = sorted(self._table, key=lambda item: item.verdict is Verdict.PASS)
        width = max((len(item.name) for item in table[:_TABLE_ROWS]), default=0)
        rows += [
            (plain_text(f"  {_state(item):8} {item.name:{width}}  {item.summary}"), _STYLES[item.verdict])
            for item in table[:_TABLE_ROWS]
        ]
        if table:
            passed = sum(item.verdict is Verdict.PASS for item in table)
            rows.append((f"  {passed} of {len(table)} passed{'; settling' * (passed == len(table))}", "dim"))
        return Group(self._spinner, *(Text(line, style, no_wrap=True, overflow="ellipsis") for line, style in rows))


def _state(item: Item) -> str:
    return "pending" if item.code == PENDING else item.verdict


@contextmanager
def show_progress(screen: Screen) -> Iterator[LineProgress]:
    progress = _LiveProgress(screen) if screen.is_terminal else LineProgress(screen)
    try:
        yield progress
    finally:
        progress.pause()
