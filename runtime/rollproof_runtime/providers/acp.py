"""Any agent that speaks the Agent Client Protocol, by way of `acp_client`, which is the worker's process."""

import json
import sys

from rollproof_runtime.providers import opencode
from rollproof_runtime.providers.event_stream import Event, EventStreamAdapter
from rollproof_runtime.providers.interface import Failure, Invocation


class AcpAdapter(EventStreamAdapter):
    always_reports_usage = False
    _in_response = False

    def invocation(self) -> Invocation:
        order = json.dumps(vars(self.request) | {"usage": None})
        return Invocation((sys.executable, "-P", "-m", f"{__package__}.acp_client"), order)

    def catch_up(self) -> None:
        folder = self.request.transcripts
        if folder and self.session and (used := opencode.read_live_usage(folder, self.session)):
            self.calls.note("all", *used)

    def handle_event(self, event: Event) -> None:
        match event:
            case {"session": session}:
                self.session = session
            case {"text": text}:
                self.record_response(text, append=self._in_response)
            case {"refused": paths}:
                self.notice = f"It was refused a write outside the contract: {', '.join(paths)[:1000]}."
            case {"used": [input_tokens, output_tokens, cached], "isTotal": is_total}:
                self.record_usage(input_tokens, output_tokens, cached, is_total=is_total)
            case {"failure": failure, "detail": detail}:
                self.record_failure(Failure(failure), detail)
            case {"finished": True}:
                self.record_success()
        self._in_response = "text" in event
