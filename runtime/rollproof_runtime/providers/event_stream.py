"""The base class for adapters whose programs print one JSON event per line.

An event comes from another program, so its shape is never assumed. Adapters take values from it with typed `match`
patterns or with the `read_*` functions here. Only MalformedEventError is ignored: any other exception is our bug.
"""

import glob
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_runtime.process.boundary import OutputTail
from rollproof_runtime.providers.interface import (
    MAX_DETAIL_LENGTH,
    MAX_RESPONSE_BYTES,
    FailureKind,
    Invocation,
    TokenCounts,
    TurnReport,
    TurnRequest,
    Usage,
    describe_exit,
)
from rollproof_runtime.providers.model_calls import ModelCalls
from rollproof_runtime.providers.transcripts import TranscriptReader, parse_json_object

MAX_LINE_BYTES = 64 << 20
"""A longer line counts as activity, but is not parsed."""

Event = dict[str, object]


class MalformedEventError(Exception):
    """A program printed or logged an event that lacks a field, or has a field of the wrong type."""


class TurnFailure(NamedTuple):
    kind: FailureKind
    detail: str


def read_text(event: Event, key: str) -> str:
    value = event.get(key)
    if not isinstance(value, str):
        raise MalformedEventError(f"{key} is not a string.")
    return value


def read_count(event: Event, key: str) -> int:
    value = event.get(key)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int):
        raise MalformedEventError(f"{key} is not a whole number.")
    return value


def read_object(event: Event, key: str) -> Event:
    value = event.get(key)
    if not isinstance(value, dict):
        raise MalformedEventError(f"{key} is not an object.")
    return value


def read_objects(event: Event, key: str) -> list[Event]:
    value = event.get(key)
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise MalformedEventError(f"{key} is not a list of objects.")
    return value


def read_texts(event: Event, key: str) -> list[str]:
    value = event.get(key)
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise MalformedEventError(f"{key} is not a list of strings.")
    return value


def read_text_parts(message: Event) -> list[str]:
    """Return the text parts of a model's message."""
    return [read_text(part, "text") for part in read_objects(message, "content") if read_text(part, "type") == "text"]


def build_flags(*pairs: tuple[str, str | None]) -> list[str]:
    """Return the command-line words for each flag that has a value."""
    return [word for flag, value in pairs if value for word in (flag, value)]


class EventStreamAdapter(ABC):
    """A `Provider` that splits stdout into events. A subclass handles each event by calling the `record_*` methods."""

    always_reports_usage = True
    """Whether the program reports usage for every turn that reached the model."""
    transcript_markers: tuple[bytes, ...] = ()
    """The byte strings that mark the transcript lines that `handle_transcript_entry` needs."""

    def __init__(self, request: TurnRequest) -> None:
        self.fatal = False
        self.request = request
        self.session = request.session
        self.usage = request.usage
        self.calls = ModelCalls()
        self.cost: float | None = None
        self.notice = ""
        """A sentence to add to the report's detail, however the turn ends."""
        self.last_error = ""
        """The latest error after which the program meant to retry. It is reported if the turn does not finish."""
        self.usage_reported = False
        """Whether the program has reported usage in this turn."""
        self._transcript_reader = TranscriptReader(*self.transcript_markers)
        self._finished = False
        self._failure: TurnFailure | None = None
        self._response = OutputTail(MAX_RESPONSE_BYTES)
        self._stderr = OutputTail(MAX_DETAIL_LENGTH)
        self._partial_line: bytearray | None = bytearray()
        """The start of the next line, or None while a line that is too long is being skipped."""

    @abstractmethod
    def build_invocation(self) -> Invocation: ...

    @abstractmethod
    def handle_event(self, event: Event) -> None:
        """Handle one event from stdout. Raise MalformedEventError to skip the rest of a malformed event."""

    def find_transcripts(self, folder: str, session: str) -> list[str]:
        """Return the session's transcript files. Both arguments are already escaped for a glob."""
        return []

    def handle_transcript_entry(self, path: str, entry: Event) -> None:
        """Handle one entry of a transcript file. Raise MalformedEventError to skip a malformed entry."""
        return

    def reported_usage(self) -> Usage | None:
        """Return the program's own total, before it is compared with the individual calls."""
        return self.usage

    def find_failure(self, exit_code: int) -> TurnFailure | None:
        """Return why the turn failed, or None if it succeeded, given that the program exited by itself."""
        if self._failure:
            return self._failure
        if exit_code:
            return TurnFailure(FailureKind.PROGRAM, describe_exit(exit_code, self._stderr.text()))
        if self._finished:
            return None
        return TurnFailure(
            FailureKind.PROGRAM, describe_exit(exit_code, f"No result was reported. {self._stderr.text()}")
        )

    def record_response(self, text: str, *, append: bool = False) -> None:
        if not append:
            self._response = OutputTail(MAX_RESPONSE_BYTES)
        self._response.write(text.encode(errors="replace"))

    def record_usage(self, tokens: TokenCounts, *, is_total: bool = False) -> None:
        """Add tokens to the usage. With `is_total` they replace it, because a total covers the earlier turns too."""
        usage = self.usage or Usage(complete=self.request.session is None)
        if is_total:
            usage = Usage(complete=usage.complete)
        self.usage = usage.plus(*tokens)
        self.usage_reported = True

    def record_success(self) -> None:
        self._finished = True
        self._failure = None

    def record_failure(self, kind: FailureKind, detail: object) -> None:
        self._finished = True
        self._failure = TurnFailure(kind, str(detail)[:MAX_DETAIL_LENGTH])

    def feed_stdout(self, data: bytes) -> None:
        *line_ends, next_line_start = data.split(b"\n")
        for line_end in line_ends:
            line_start = self._partial_line
            self._partial_line = bytearray()
            if line_start is not None:
                self._handle_line(line_start + line_end)
        if self._partial_line is not None:
            self._partial_line += next_line_start
            if len(self._partial_line) > MAX_LINE_BYTES:
                self._partial_line = None

    def feed_stderr(self, data: bytes) -> None:
        self._stderr.write(data)

    def read_transcripts(self) -> None:
        if not self.request.transcripts or self.session is None:
            return
        paths = self.find_transcripts(glob.escape(self.request.transcripts), glob.escape(self.session))
        for path, entry in self._transcript_reader.read_new_entries(paths):
            with suppress_and_log(MalformedEventError):
                self.handle_transcript_entry(path, entry)

    def report(self, exit_code: int | None) -> TurnReport:
        failure = None
        if self.fatal:
            failure = self._failure
        elif exit_code is not None:
            failure = self.find_failure(exit_code)
        usage = self.calls.reconcile(self.reported_usage())
        if usage and not (self.usage_reported and self._finished and exit_code is not None):
            usage = replace(usage, complete=False)
        failure_detail = failure.detail if failure else ""
        last_error = "" if self._finished else self.last_error
        return TurnReport(
            session=self.session,
            response=self._response.text(),
            response_bytes=self._response.total,
            usage=usage,
            failure=failure.kind if failure else None,
            detail=f"{failure_detail} {self.notice} {last_error}".strip(),
            reached_model=self._has_reached_model(usage),
            cost=self.cost if usage and usage.complete else None,
        )

    def _handle_line(self, line: bytearray) -> None:
        """Handle a line, or skip it if it is malformed. A turn whose final event is skipped fails."""
        event = parse_json_object(line.decode(errors="replace"))
        if event is not None:
            with suppress_and_log(MalformedEventError):
                self.handle_event(event)

    def _has_reached_model(self, usage: Usage | None) -> bool:
        if usage is None:
            return not self.always_reports_usage
        usage_before = self.request.usage or Usage()
        return usage.output_tokens > usage_before.output_tokens
