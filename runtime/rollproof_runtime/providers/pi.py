"""The adapter for Pi."""

from rollproof_runtime.providers.event_stream import (
    Event,
    EventStreamAdapter,
    build_flags,
    read_count,
    read_object,
    read_text_parts,
)
from rollproof_runtime.providers.interface import FailureKind, Invocation, TokenCounts

_FIXED_ARGUMENTS = ("--print", "--mode", "json")
_MAX_RETRY_MESSAGE_LENGTH = 500


class PiAdapter(EventStreamAdapter):
    def build_invocation(self) -> Invocation:
        request = self.request
        flags = build_flags(("--model", request.model), ("--thinking", request.effort), ("--session", request.session))
        return Invocation((*request.command, *_FIXED_ARGUMENTS, *flags), request.prompt)

    def handle_event(self, event: Event) -> None:
        match event:
            case {"type": "session", "id": str(session)}:
                self.session = session
            case {"type": "auto_retry_start", "errorMessage": str(error_message)}:
                self.notice = f"Pi retried after this error: {error_message[:_MAX_RETRY_MESSAGE_LENGTH]}"
            case {"type": "message_end", "message": {"role": "assistant", "stopReason": stop_reason}}:
                self._handle_message(read_object(event, "message"), stop_reason)

    def _handle_message(self, message: Event, stop_reason: object) -> None:
        # Pi exits with code 0 after a model's error, so only its last message tells whether the turn succeeded.
        if stop_reason == "stop":
            self.record_success()
        elif stop_reason != "toolUse":
            self.record_failure(FailureKind.MODEL, message.get("errorMessage", f"The model stopped: {stop_reason}."))
        if texts := read_text_parts(message):
            self.record_response("".join(texts))
        usage = read_object(message, "usage")
        cache_read = read_count(usage, "cacheRead")
        input_tokens = read_count(usage, "input") + cache_read + read_count(usage, "cacheWrite")
        self.record_usage(TokenCounts(input_tokens, read_count(usage, "output"), cache_read))
