"""What adapters share whose programs print one JSON event a line."""

import glob
import json
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rollproof_runtime.process.boundary import Tail
from rollproof_runtime.providers.calls import Calls
from rollproof_runtime.providers.interface import (
    RESPONSE_LIMIT,
    Failure,
    Invocation,
    TurnReport,
    TurnRequest,
    Usage,
    describe_exit,
)
from rollproof_runtime.providers.transcripts import TranscriptReader

MAX_LINE_BYTES = 64 << 20
"""A longer line is activity, and is not read."""

Event = dict[str, Any]
_OTHER_SHAPE = (AttributeError, LookupError, RecursionError, TypeError, ValueError)


def build_flags(*pairs: tuple[str, str | None]) -> list[str]:
    return [word for flag, value in pairs if value for word in (flag, value)]


class EventStreamAdapter(ABC):
    always_reports_usage = True
    """Whether a turn that reached the model always reports its usage."""
    transcript_markers: tuple[bytes, ...] = ()
    """What marks the lines of a transcript that `take_logged` wants."""

    def __init__(self, request: TurnRequest) -> None:
        self.fatal = False
        self.request = request
        self.session = request.session
        self.usage = request.usage
        self.calls = Calls()
        self.cost: float | None = None
        self.notice = ""
        self.last_error = ""
        """The latest error that it means to try again after."""
        self.usage_reported = False
        self._transcripts = TranscriptReader(*self.transcript_markers)
        self._finished = False
        self._failure: tuple[Failure, str] | None = None
        self._response = Tail(RESPONSE_LIMIT)
        self._stderr = Tail(2000)
        self._line: bytearray | None = bytearray()

    @abstractmethod
    def invocation(self) -> Invocation: ...

    @abstractmethod
    def handle_event(self, event: Event) -> None: ...

    def transcripts(self, folder: str, session: str) -> list[str]:
        """The session's files. Both arguments are escaped for a glob."""
        return []

    def handle_transcript_entry(self, path: str, entry: Event) -> None:
        return

    def reported_usage(self) -> Usage | None:
        return self.usage

    def catch_up(self) -> None:
        if self.request.transcripts and isinstance(self.session, str):
            paths = self.transcripts(glob.escape(self.request.transcripts), glob.escape(self.session))
            for path, entry in self._transcripts.read_new_entries(paths):
                with suppress(*_OTHER_SHAPE):
                    self.handle_transcript_entry(path, entry)

    def record_response(self, text: str, *, append: bool = False) -> None:
        if not append:
            self._response = Tail(RESPONSE_LIMIT)
        self._response.write(text.encode(errors="replace"))

    def record_usage(self, input_tokens: int, output_tokens: int, cached: int, *, is_total: bool = False) -> None:
        """A total covers the earlier turns too."""
        so_far = self.usage or Usage(complete=self.request.session is None)
        self.usage = (Usage(complete=so_far.complete) if is_total else so_far).plus(input_tokens, output_tokens, cached)
        self.usage_reported = True

    def record_success(self) -> None:
        self._finished, self._failure = True, None

    def record_failure(self, failure: Failure, detail: object) -> None:
        self._finished, self._failure = True, (failure, str(detail)[:2000])

    def stdout(self, data: bytes) -> None:
        *ends, start = data.split(b"\n")
        for end in ends:
            line, self._line = self._line, bytearray()
            # A line that is not an event of the shape we know says nothing. With no final event, the turn fails.
            with suppress(*_OTHER_SHAPE):
                if line is not None:
                    self.handle_event(json.loads((line + end).decode(errors="replace")))
        if self._line is not None:
            self._line += start
            self._line = self._line if len(self._line) <= MAX_LINE_BYTES else None

    def stderr(self, data: bytes) -> None:
        self._stderr.write(data)

    def find_failure(self, exit_code: int) -> tuple[Failure, str] | None:
        if self._failure or (self._finished and not exit_code):
            return self._failure
        unfinished = "" if exit_code else "It reported no result. "
        return Failure.PROGRAM, describe_exit(exit_code, unfinished + self._stderr.text())

    def report(self, exit_code: int | None) -> TurnReport:
        found = self._failure if self.fatal else None if exit_code is None else self.find_failure(exit_code)
        failure, detail = found or (None, "")
        usage = self.calls.under(self.reported_usage())
        if usage and not (self.usage_reported and self._finished and exit_code is not None):
            usage = replace(usage, complete=False)
        detail = f"{detail} {self.notice} {'' if self._finished else self.last_error}".strip()
        reached = (
            usage.output_tokens > (self.request.usage or Usage()).output_tokens
            if usage
            else not self.always_reports_usage
        )
        cost = self.cost if usage and usage.complete else None
        return TurnReport(
            self.session, self._response.text(), self._response.total, usage, failure, detail, reached, cost
        )
