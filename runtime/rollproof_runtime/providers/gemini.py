"""Gemini CLI."""

import glob
import os

from rollproof_runtime.providers.event_stream import Event, EventStreamAdapter, build_flags
from rollproof_runtime.providers.interface import Failure, Invocation

_MODE = ("--output-format", "stream-json", "--approval-mode", "auto_edit", "--skip-trust")
# It exits with its own code for a missing login, or with the HTTP status, cut to one byte.
_BY_EXIT_CODE = {41: Failure.AUTH} | {status % 256: Failure.from_http_status(status) for status in (401, 403, 429)}

# It exits without waiting for a full pipe, and would lose its result after a long prompt or answer.
_WRITE_IT_ALL = {"NODE_OPTIONS": "--import=data:text/javascript,process.stdout._handle?.setBlocking?.(true)"}


class GeminiAdapter(EventStreamAdapter):
    transcript_markers = (b'"tokens"',)
    _in_response = False
    _chats = ""

    def invocation(self) -> Invocation:
        request = self.request
        chosen = build_flags(("--model", request.model), ("--resume", request.session))
        return Invocation((*request.command, *_MODE, *chosen), request.prompt, _WRITE_IT_ALL)

    def handle_event(self, event: Event) -> None:
        match event:
            case {"type": "init", "session_id": session}:
                self.session = session
            case {"type": "message", "role": "assistant", "content": text}:
                self.record_response(text, append=self._in_response)
                self.last_error = ""
            case {"type": "error", "message": message}:
                self.last_error = message[:2000]
            case {"type": "result", "status": status}:
                if status == "success" and not self.last_error:
                    self.record_success()
                elif status == "success":  # It says so even after it has stopped a model that loops.
                    self.record_failure(Failure.MODEL, self.last_error)
                    return  # Its count is then short, too.
                else:
                    self.record_failure(Failure.MODEL, event.get("error", {}).get("message", self.last_error or status))
                used = event["stats"]
                # Its total has the thinking, which its output leaves out.
                self.record_usage(used["input_tokens"], used["total_tokens"] - used["input_tokens"], used["cached"])
        self._in_response = event.get("role") == "assistant"

    def transcripts(self, folder: str, session: str) -> list[str]:
        own = f"session-*-{session[:8]}.jsonl"
        self._chats = self._chats or next(map(os.path.dirname, glob.glob(f"{folder}/*/chats/{own}")), "")
        names = (own, f"{session}/*.jsonl") if self._chats else ()
        return [path for name in names for path in glob.glob(f"{glob.escape(self._chats)}/{name}")]

    def handle_transcript_entry(self, path: str, entry: Event) -> None:
        match entry:
            case {"type": "gemini", "id": call, "tokens": {"input": given, "total": total, "cached": cached}}:
                self.calls.note(call, given, total - given, cached)

    def find_failure(self, exit_code: int) -> tuple[Failure, str] | None:
        found = super().find_failure(exit_code)
        return found and (_BY_EXIT_CODE.get(exit_code, found[0]), found[1])
