"""Reading the files in which a program logs each call to its model. They cover subagents, and grow during a turn."""

import json
from collections.abc import Iterable, Iterator

from rollproof_evidence.diagnostics import debug, suppress_and_log


def parse_json_object(text: str | bytes) -> dict[str, object] | None:
    """Parse a JSON object that a program wrote, or return None if the text is anything else."""
    try:
        value = json.loads(text)
    except (RecursionError, ValueError) as error:
        debug(f"Skipped output that is not JSON: {error}")
        return None
    if not isinstance(value, dict):
        debug("Skipped JSON output that is not an object.")
        return None
    return value


class TranscriptReader:
    """A reader that follows growing JSON Lines files. It parses only the lines that contain one of the `markers`."""

    def __init__(self, *markers: bytes) -> None:
        self._markers = markers
        self._offsets: dict[str, int] = {}

    def read_new_entries(self, paths: Iterable[str]) -> Iterator[tuple[str, dict[str, object]]]:
        """Yield the path and the entry for each complete line that was added since the last call."""
        for path in paths:
            with suppress_and_log(OSError), open(path, "rb") as file:
                file.seek(self._offsets.setdefault(path, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._offsets[path] += len(line)
                    if any(marker in line for marker in self._markers):
                        entry = parse_json_object(line)
                        if entry is not None:
                            yield path, entry
