"""The files in which a program logs each call to its model. They have the subagents, and grow during a turn."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any


class TranscriptReader:
    def __init__(self, *words: bytes) -> None:
        """Only a line with one of these words is parsed."""
        self._words = words
        self._read: dict[str, int] = {}

    def read_new_entries(self, paths: Iterable[str]) -> Iterator[tuple[str, Any]]:
        """Each whole line that has come since the last call, with its file."""
        for path in paths:
            with suppress(OSError), open(path, "rb") as file:
                file.seek(self._read.setdefault(path, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._read[path] += len(line)
                    if any(word in line for word in self._words):
                        with suppress(RecursionError, ValueError):
                            yield path, json.loads(line)
