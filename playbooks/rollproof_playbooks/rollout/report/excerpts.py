"""Read the parts of blobs that the page shows. Each part has a limit, so the page stays small for any size of log."""

import json
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from rollproof_evidence import layout
from rollproof_evidence.diagnostics import debug
from rollproof_evidence.readers import EvidenceReader
from rollproof_evidence.record import Blob
from rollproof_evidence.text import truncate

_MAX_LOG_BYTES = 12_000
_MAX_TOTAL_LOG_BYTES = 1_000_000
_MAX_BLOB_BYTES = 4 << 20
_MAX_FILE_LINES = 600
_MAX_LINE_LENGTH = 1000
_MAX_TOTAL_LINES = 5000
_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}
_FILE_HEADER = "diff --git "


@dataclass(frozen=True)
class LogExcerpt:
    text: str
    is_cut: bool


@dataclass
class ChangedFile:
    name: str
    added: int = 0
    removed: int = 0
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each line's CSS class and text."""
    is_cut: bool = False
    has_long_lines: bool = False


@dataclass(frozen=True)
class DiffExcerpt:
    files: list[ChangedFile]
    is_cut: bool


@dataclass(frozen=True)
class RecordedCall:
    tool: str
    arguments: str
    result: str


class _SdkExchange(BaseModel, defer_build=True):
    """A line of traffic.jsonl that the SDK's client recorded."""

    tool: str
    arguments: Any
    result: Any
    text: str

    def as_call(self) -> RecordedCall | None:
        return RecordedCall(self.tool, _format_json(self.arguments), _format_json(self.result or self.text))


class _RelayedRequest(BaseModel, defer_build=True):
    method: str
    params: dict[str, Any] = {}


class _RelayedExchange(BaseModel, defer_build=True):
    """A line of traffic.jsonl that a relay recorded between a real host and the server."""

    request: _RelayedRequest
    response: dict[str, Any]

    def as_call(self) -> RecordedCall | None:
        if self.request.method != "tools/call":
            return None
        result = self.response.get("result")
        structured = result.get("structuredContent") if isinstance(result, dict) else None
        params = self.request.params
        return RecordedCall(
            str(params.get("name")), _format_json(params.get("arguments")), _format_json(structured or self.response)
        )


class Excerpts:
    def __init__(self, reader: EvidenceReader) -> None:
        self._reader = reader
        self._log_bytes_left = _MAX_TOTAL_LOG_BYTES

    def log(self, blob: Blob) -> LogExcerpt | None:
        """Return the end of a log, or None once the page has no more room for logs."""
        if self._log_bytes_left <= 0:
            return None
        with self._reader.open_file(f"{layout.BLOBS}/{blob.sha256}") as (file, size):
            start = file.seek(max(0, size - _MAX_LOG_BYTES))
            data = file.read(_MAX_LOG_BYTES)
        self._log_bytes_left -= len(data)
        return LogExcerpt(data.decode(errors="replace"), is_cut=start > 0)

    def diff(self, blob: Blob) -> DiffExcerpt:
        """Split a patch into its files. Every line is counted, but only the first lines are kept."""
        files: list[ChangedFile] = []
        lines_left = _MAX_TOTAL_LINES
        in_hunk = is_binary = False
        for line in self._read_start(blob).removesuffix("\n").split("\n"):
            if line.startswith(_FILE_HEADER):
                files.append(ChangedFile(_parse_file_name(line)))
                in_hunk = is_binary = False
                continue
            is_header = not in_hunk and line.startswith(("index ", "--- ", "+++ "))
            if not files or is_binary or is_header:
                continue
            in_hunk = in_hunk or line.startswith("@@")
            is_binary = line == "GIT binary patch"
            file = files[-1]
            if line.startswith("+"):
                file.added += 1
            elif line.startswith("-"):
                file.removed += 1
            if lines_left <= 0 or len(file.lines) >= _MAX_FILE_LINES:
                file.is_cut = True
                continue
            file.lines.append((_LINE_KINDS.get(line[:1], ""), truncate(line.removesuffix("\r"), _MAX_LINE_LENGTH)))
            file.has_long_lines |= len(line) > _MAX_LINE_LENGTH
            lines_left -= 1
        return DiffExcerpt(files, is_cut=blob.size > _MAX_BLOB_BYTES)

    def calls(self, blob: Blob) -> list[RecordedCall]:
        """Return the tool calls in a traffic.jsonl."""
        adapter: TypeAdapter[_SdkExchange | _RelayedExchange] = TypeAdapter(_SdkExchange | _RelayedExchange)
        calls = []
        for line in self._read_start(blob).removesuffix("\n").split("\n"):
            try:
                exchange = adapter.validate_python(json.loads(line))
            except (json.JSONDecodeError, RecursionError, ValidationError) as error:  # The last line may be cut off.
                debug(f"Skipping a line of {blob.name}: {error}")
                continue
            if call := exchange.as_call():
                calls.append(call)
        return calls

    def _read_start(self, blob: Blob) -> str:
        with self._reader.open_file(f"{layout.BLOBS}/{blob.sha256}") as (file, _):
            return file.read(_MAX_BLOB_BYTES).decode(errors="replace")


def _parse_file_name(header: str) -> str:
    """Return the new path from a file's header. If git quoted the paths, return both as git wrote them."""
    if header.endswith('"'):
        return header.removeprefix(_FILE_HEADER)
    _, _, name = header.rpartition(" b/")
    return name


def _format_json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
