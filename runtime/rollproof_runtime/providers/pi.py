"""Pi."""

from rollproof_runtime.providers.event_stream import Event, EventStreamAdapter, build_flags
from rollproof_runtime.providers.interface import Failure, Invocation


class PiAdapter(EventStreamAdapter):
    def invocation(self) -> Invocation:
        request = self.request
        chosen = build_flags(("--model", request.model), ("--thinking", request.effort), ("--session", request.session))
        return Invocation((*request.command, "--print", "--mode", "json", *chosen), request.prompt)

    def handle_event(self, event: Event) -> None:
        match event:
            case {"type": "session", "id": session}:
                self.session = session
            case {"type": "auto_retry_start", "errorMessage": message}:
                self.notice = f"It retried after: {message[:500]}"
            case {"type": "message_end", "message": {"role": "assistant", "stopReason": stop} as message}:
                # It exits 0 after a model's error, so its last message is all there is to go by.
                if stop == "stop":
                    self.record_success()
                elif stop != "toolUse":
                    self.record_failure(Failure.MODEL, message.get("errorMessage", f"The model stopped: {stop}."))
                if texts := [part["text"] for part in message["content"] if part["type"] == "text"]:
                    self.record_response("".join(texts))
                used = message["usage"]
                self.record_usage(
                    used["input"] + used["cacheRead"] + used["cacheWrite"], used["output"], used["cacheRead"]
                )
