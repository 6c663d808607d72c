"""Gemini CLI."""

from rollproof_runtime.providers.event_stream import Event, EventStream, flags
from rollproof_runtime.providers.interface import Failure, Invocation

_MODE = ("--output-format", "stream-json", "--approval-mode", "auto_edit", "--skip-trust")
# It exits with its own code for a missing login, or with the HTTP status, cut to one byte.
_BY_EXIT_CODE = {41: Failure.AUTH} | {status % 256: Failure.of_status(status) for status in (401, 403, 429)}


class Adapter(EventStream):
    _speaking = False

    def invocation(self) -> Invocation:
        request = self.request
        chosen = flags(("--model", request.model), ("--resume", request.session))
        return Invocation((*request.command, *_MODE, *chosen), request.prompt)

    def take(self, event: Event) -> None:
        match event:
            case {"type": "init", "session_id": session}:
                self.session = session
            case {"type": "message", "role": "assistant", "content": text}:
                self.say(text, goes_on=self._speaking)
            case {"type": "result", "status": status}:
                if status == "success":
                    self.succeed()
                else:
                    self.fail(Failure.MODEL, event.get("error", {}).get("message", status))
                used = event["stats"]
                # Its total has the thinking, which its output leaves out.
                self.spend(used["input_tokens"], used["total_tokens"] - used["input_tokens"], used["cached"])
        self._speaking = event.get("role") == "assistant"

    def failure_at(self, exit_code: int) -> tuple[Failure, str] | None:
        found = super().failure_at(exit_code)
        return found and (_BY_EXIT_CODE.get(exit_code, found[0]), found[1])
