"""Text for a person. What comes from logs, commits and workers stays text."""

import os
import sys
from typing import TextIO

from rollproof_evidence.text import plain_text

_COLOURS = {"PASS": 32, "FAIL": 31, "UNKNOWN": 33, "STALE": 33, "WAITING": 36}
_INDENT = " " * 18


class Screen:
    """With --json, stdout is for the one object, so all else goes to stderr."""

    def __init__(self, *, json: bool) -> None:
        self.json = json
        self.is_terminal = self.stream.isatty() and os.environ.get("TERM") != "dumb"
        self._coloured = self.is_terminal and not os.environ.get("NO_COLOR")

    @property
    def stream(self) -> TextIO:
        return sys.stderr if self.json else sys.stdout

    def say(self, text: str = "") -> None:
        self._write(plain_text(text))

    def row(self, state: str, name: str, text: str, *, depth: int = 0) -> None:
        label = f"{state.lower().replace('_', ' ') if '_' in state else state:8}"
        if self._coloured:
            label = f"\x1b[{_COLOURS.get(state, 2)}m{label}\x1b[0m"
        words = plain_text(f"{name:8} {text}").rstrip().replace("\n", f"\n{_INDENT}")
        self._write(f"{'  ' * depth}{label} {words}")

    def quote(self, text: str) -> None:
        for line in plain_text(text).splitlines():
            self._write(f"{_INDENT[:11]}| {line}")

    def _write(self, line: str) -> None:
        encoding = self.stream.encoding or "utf-8"
        print(line.encode(encoding, errors="backslashreplace").decode(encoding), file=self.stream, flush=True)
