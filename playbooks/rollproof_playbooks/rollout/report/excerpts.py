"""The parts of blobs that a page shows. Each has a limit, so a page stays small whatever the logs weigh."""

import json
from contextlib import suppress
from dataclasses import dataclass, field

from rollproof_evidence import layout
from rollproof_evidence.readers import EvidenceReader
from rollproof_evidence.record import Blob
from rollproof_evidence.text import truncate

_LOG_BYTES = 12_000
_ALL_LOGS_BYTES = 1_000_000
_HEAD_BYTES = 4 << 20
_FILE_LINES = 600
_LINE_LENGTH = 1000
_ALL_LINES = 5000
_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


@dataclass(frozen=True)
class Log:
    text: str
    is_cut: bool


@dataclass
class ChangedFile:
    name: str
    added: int = 0
    removed: int = 0
    lines: list[tuple[str, str]] = field(default_factory=list)
    is_cut: bool = False
    has_long_lines: bool = False


@dataclass(frozen=True)
class RecordedCall:
    tool: str
    arguments: str
    result: str


class Excerpts:
    def __init__(self, reader: EvidenceReader) -> None:
        self._reader = reader
        self._room = _ALL_LOGS_BYTES

    def log(self, blob: Blob) -> Log | None:
        """Its end. None once the page has no more room for logs."""
        if self._room <= 0:
            return None
        with self._reader.opened(f"{layout.BLOBS}/{blob.sha256}") as (file, size):
            start = file.seek(max(0, size - _LOG_BYTES))
            data = file.read(_LOG_BYTES)
        self._room -= len(data)
        return Log(data.decode(errors="replace"), start > 0)

    def diff(self, blob: Blob) -> tuple[list[ChangedFile], bool]:
        """The files, and whether more follow."""
        files: list[ChangedFile] = []
        room, in_hunk, is_binary = _ALL_LINES, False, False
        for line in self._head(blob).removesuffix("\n").split("\n"):
            if line.startswith("diff --git "):
                files.append(ChangedFile(line.rpartition(" b/")[2] if line[-1] != '"' else line[11:]))
                in_hunk = is_binary = False
            elif files and not is_binary and (in_hunk or not line.startswith(("index ", "--- ", "+++ "))):
                file, in_hunk, is_binary = files[-1], in_hunk or line.startswith("@@"), line == "GIT binary patch"
                file.added += line.startswith("+")
                file.removed += line.startswith("-")
                file.is_cut |= room <= 0 or len(file.lines) >= _FILE_LINES
                if not file.is_cut:
                    file.lines.append((_LINE_KINDS.get(line[:1], ""), truncate(line.removesuffix("\r"), _LINE_LENGTH)))
                    file.has_long_lines |= len(line) > _LINE_LENGTH
                    room -= 1
        return files, blob.size > _HEAD_BYTES

    def calls(self, blob: Blob) -> list[RecordedCall]:
        """From the SDK's exchanges, or from a relay's pairs of messages."""
        calls = []
        for line in self._head(blob).split("\n"):
            with suppress(AttributeError, KeyError, TypeError, ValueError, RecursionError):
                entry = json.loads(line)
                if "tool" in entry:
                    calls.append(
                        RecordedCall(entry["tool"], _json(entry["arguments"]), _json(entry["result"] or entry["text"]))
                    )
                elif entry["request"]["method"] == "tools/call":
                    asked, response = entry["request"]["params"], entry["response"]
                    result = response.get("result", {}).get("structuredContent") or response
                    calls.append(RecordedCall(asked["name"], _json(asked.get("arguments")), _json(result)))
        return calls

    def _head(self, blob: Blob) -> str:
        with self._reader.opened(f"{layout.BLOBS}/{blob.sha256}") as (file, _):
            return file.read(_HEAD_BYTES).decode(errors="replace")


def _json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
