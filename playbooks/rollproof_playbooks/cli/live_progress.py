"""Show progress as it happens: as plain lines, and on a terminal also as a live view of what is running."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rollproof_evidence import layout
from rollproof_evidence.diagnostics import is_debugging
from rollproof_evidence.record import Record
from rollproof_evidence.text import plain_text
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.deploy.status import is_baseline
from rollproof_playbooks.forges.ci_verdict import CI_PENDING
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.step_specs import Step

if TYPE_CHECKING:
    from rich.console import RenderableType

_EXCERPT_LINES = 20
_TABLE_ROWS = 20
_STYLES = {Verdict.PASS: "green", Verdict.FAIL: "red", Verdict.UNKNOWN: "yellow"}


class LineProgress(Progress):
    """Prints one line for each finished item and each recorded step."""

    def __init__(self, screen: Screen) -> None:
        self._evidence_dir = Path()
        self.steps_shown: set[str] = set()
        self._screen = screen
        self._lock = threading.RLock()
        self._rows_shown: set[tuple[str, str, str | None]] = set()

    def evidence_opened(self, folder: Path) -> None:
        self._evidence_dir = folder

    def item_finished(self, item: Item) -> None:
        duration = f" ({item.duration_ms / 1000:.1f} s)" if item.duration_ms else ""
        with self._lock:
            self._screen.row(item.verdict, item.name, item.summary + duration, depth=1)
            if item.verdict is not Verdict.PASS and item.log:
                self._screen.quote("\n".join((item.excerpt or "").splitlines()[-_EXCERPT_LINES:]))
                self._screen.say(f"           Log: {self._evidence_dir}/{layout.BLOBS}/{item.log}")

    def update_items(self, items: Sequence[Item]) -> None:
        """Print each item that has changed. An item with a log was already printed when it ran."""
        for item in items:
            row = (item.name, item.summary, item.url)
            if row in self._rows_shown or item.log:
                continue
            self._rows_shown.add(row)
            link = f" {item.url}" if item.url and item.verdict is Verdict.FAIL else ""
            self._screen.row(_state_label(item), item.name, item.summary + link, depth=1)

    def notify(self, text: str) -> None:
        with self._lock:
            self._screen.say(text)

    def step_recorded(self, record: Record) -> None:
        if not is_baseline(record):
            self.steps_shown.add(record.step)
        duration = (record.finished_at - record.started_at).total_seconds()
        code = "" if record.verdict is Verdict.PASS else f" [{record.code}]"
        with self._lock:
            self._screen.row(record.verdict, record.step, f"{record.summary}{code} ({duration:.1f} s)")


class _LiveProgress(LineProgress):
    """Also draws the running step, with each running command's latest line of output."""

    def __init__(self, screen: Screen) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        super().__init__(screen)
        self._step: Step | None = None
        self._step_started = 0.0
        self._latest_lines: dict[str, str] = {}
        self._items: Sequence[Item] = ()
        self._spinner = Spinner("dots")
        self._live = Live(console=Console(file=screen.stream), get_renderable=self._render, transient=True)

    def step_started(self, step: Step) -> None:
        self._step_started = time.monotonic()
        self._step = step
        self._latest_lines = {}
        self._items = ()
        self._live.start()

    def update_items(self, items: Sequence[Item]) -> None:
        self._items = items

    def activity(self, name: str, line: str) -> None:
        self._latest_lines[name] = line

    def item_finished(self, item: Item) -> None:
        self._latest_lines.pop(item.name, None)
        super().item_finished(item)

    def step_recorded(self, record: Record) -> None:
        self.pause()
        super().step_recorded(record)

    def pause(self) -> None:
        self._step = None
        self._live.stop()
        super().update_items(self._items)

    def _render(self) -> "RenderableType":
        from rich.console import Group
        from rich.text import Text

        step = self._step
        if step is None:
            return ""
        self._spinner.update(text=Text(f"       {step} ({time.monotonic() - self._step_started:.0f} s)"))
        rows = [(f"           {name}: {line}", "dim") for name, line in list(self._latest_lines.items())]
        rows += _format_items(self._items)
        lines = (Text(plain_text(line), style, no_wrap=True, overflow="ellipsis") for line, style in rows)
        return Group(self._spinner, *lines)


def _format_items(items: Sequence[Item]) -> list[tuple[str, str]]:
    """Return each line of the items' table with its style. Items that have not passed come first."""
    if not items:
        return []
    shown = sorted(items, key=lambda item: item.verdict is Verdict.PASS)[:_TABLE_ROWS]
    width = max(len(item.name) for item in shown)
    rows = [(f"  {_state_label(item):8} {item.name:{width}}  {item.summary}", _STYLES[item.verdict]) for item in shown]
    passed = sum(item.verdict is Verdict.PASS for item in items)
    total = f"  {passed} of {len(items)} passed"
    if passed == len(items):
        total += "; settling"
    return [*rows, (total, "dim")]


def _state_label(item: Item) -> str:
    return "pending" if item.code == CI_PENDING else item.verdict


@contextmanager
def show_progress(screen: Screen) -> Iterator[LineProgress]:
    # The live view would draw over the debug log.
    progress = _LiveProgress(screen) if screen.is_terminal and not is_debugging() else LineProgress(screen)
    try:
        yield progress
    finally:
        progress.pause()
