"""Print text for a person. Control characters from logs, commits and workers never reach the terminal."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import TextIO

from rollproof_evidence.text import plain_text

_COLOURS = {"PASS": 32, "FAIL": 31, "UNKNOWN": 33, "STALE": 33, "WAITING": 36}
_COLOURS |= dict.fromkeys(("error", "breaking", "dropped", "lost"), 31) | {"warning": 33, "altered": 33, "shown": 32}
_DIM = 2
_ROW_INDENT = " " * 18
_QUOTE_INDENT = " " * 11


class Screen:
    """Where a task prints. With --json, stdout holds only the JSON object, so everything else goes to stderr."""

    def __init__(self, *, json: bool) -> None:
        self.json = json
        self.after_report: list[Callable[[], None]] = []
        """What to do once the task's whole result has been printed."""
        self.is_terminal = self.stream.isatty() and os.environ.get("TERM") != "dumb"
        self._coloured = self.is_terminal and not os.environ.get("NO_COLOR")

    @property
    def stream(self) -> TextIO:
        return sys.stderr if self.json else sys.stdout

    def say(self, text: str = "") -> None:
        self._write(plain_text(text))

    def row(self, state: str, name: str, text: str, *, depth: int = 0) -> None:
        """Print one row of a table: a state such as PASS, a name, and a summary."""
        word = state.lower().replace("_", " ") if "_" in state else state
        label = f"{word:8}"
        if self._coloured:
            label = f"\x1b[{_COLOURS.get(state, _DIM)}m{label}\x1b[0m"
        rest = plain_text(f"{name:8} {text}").rstrip().replace("\n", f"\n{_ROW_INDENT}")
        self._write(f"{'  ' * depth}{label} {rest}")

    def cells(self, cells: Sequence[str]) -> None:
        """Print a row of cells that are already padded. A cell after the first is coloured if it is a state."""
        first, *states = map(plain_text, cells)
        if self._coloured:
            states = [f"\x1b[{_COLOURS.get(state.strip(), 0)}m{state}\x1b[0m" for state in states]
        self._write("".join([first, *states]).rstrip())

    def quote(self, text: str) -> None:
        """Print text from elsewhere, such as a log, set off by a bar."""
        for line in plain_text(text).splitlines():
            self._write(f"{_QUOTE_INDENT}| {line}")

    def _write(self, line: str) -> None:
        encoding = self.stream.encoding or "utf-8"
        print(line.encode(encoding, errors="backslashreplace").decode(encoding), file=self.stream, flush=True)
