"""The adapter for Gemini CLI."""

import glob
import os

from rollproof_runtime.providers.event_stream import (
    Event,
    EventStreamAdapter,
    TurnFailure,
    build_flags,
    read_count,
    read_object,
    read_text,
)
from rollproof_runtime.providers.interface import MAX_DETAIL_LENGTH, FailureKind, Invocation, TokenCounts

_FIXED_ARGUMENTS = ("--output-format", "stream-json", "--approval-mode", "auto_edit", "--skip-trust")
_NOT_LOGGED_IN_EXIT_CODE = 41
# After an API error, Gemini CLI exits with the HTTP status, truncated to one byte.
_FAILURE_BY_EXIT_CODE = {
    _NOT_LOGGED_IN_EXIT_CODE: FailureKind.AUTH,
    **{status % 256: FailureKind.from_http_status(status) for status in (401, 403, 429)},
}

# Gemini CLI exits without waiting for a full pipe to drain, and would lose its result after a long prompt or answer.
_BLOCKING_STDOUT = {"NODE_OPTIONS": "--import=data:text/javascript,process.stdout._handle?.setBlocking?.(true)"}


class GeminiAdapter(EventStreamAdapter):
    transcript_markers = (b'"tokens"',)
    _in_response = False
    """Whether the last event was a piece of the response, so that the next piece continues it."""
    _chats_folder = ""

    def build_invocation(self) -> Invocation:
        request = self.request
        flags = build_flags(("--model", request.model), ("--resume", request.session))
        return Invocation((*request.command, *_FIXED_ARGUMENTS, *flags), request.prompt, _BLOCKING_STDOUT)

    def handle_event(self, event: Event) -> None:
        match event:
            case {"type": "init", "session_id": str(session)}:
                self.session = session
            case {"type": "message", "role": "assistant", "content": _}:
                self.record_response(read_text(event, "content"), append=self._in_response)
                self.last_error = ""
            case {"type": "error", "message": str(message)}:
                self.last_error = message[:MAX_DETAIL_LENGTH]
            case {"type": "result", "status": "success"} if self.last_error:
                # Gemini CLI reports success even after it has stopped a looping model. Its usage is then too low.
                self.record_failure(FailureKind.MODEL, self.last_error)
            case {"type": "result", "status": "success"}:
                self.record_success()
                self._record_stats(read_object(event, "stats"))
            case {"type": "result", "status": status}:
                error = read_object(event, "error") if "error" in event else {}
                self.record_failure(FailureKind.MODEL, error.get("message", self.last_error or status))
                self._record_stats(read_object(event, "stats"))
        self._in_response = event.get("role") == "assistant"

    def find_transcripts(self, folder: str, session: str) -> list[str]:
        session_pattern = f"session-*-{session[:8]}.jsonl"
        if not self._chats_folder:
            session_transcripts = glob.glob(f"{folder}/*/chats/{session_pattern}")
            if not session_transcripts:
                return []
            self._chats_folder = os.path.dirname(session_transcripts[0])
        chats_folder = glob.escape(self._chats_folder)
        return [*glob.glob(f"{chats_folder}/{session_pattern}"), *glob.glob(f"{chats_folder}/{session}/*.jsonl")]

    def handle_transcript_entry(self, path: str, entry: Event) -> None:
        match entry:
            case {"type": "gemini", "id": str(call_id), "tokens": dict(tokens)}:
                input_tokens = read_count(tokens, "input")
                output_tokens = read_count(tokens, "total") - input_tokens
                self.calls.record(call_id, input_tokens, output_tokens, read_count(tokens, "cached"))

    def find_failure(self, exit_code: int) -> TurnFailure | None:
        failure = super().find_failure(exit_code)
        if failure and exit_code in _FAILURE_BY_EXIT_CODE:
            return TurnFailure(_FAILURE_BY_EXIT_CODE[exit_code], failure.detail)
        return failure

    def _record_stats(self, stats: Event) -> None:
        input_tokens = read_count(stats, "input_tokens")
        # The total includes the model's thinking, which the output count leaves out.
        output_tokens = read_count(stats, "total_tokens") - input_tokens
        self.record_usage(TokenCounts(input_tokens, output_tokens, read_count(stats, "cached")))
