"""The adapter for any agent that speaks the Agent Client Protocol. The worker's process is `acp_client`."""

import json
import sys

from rollproof_runtime.providers import opencode
from rollproof_runtime.providers.event_stream import Event, EventStreamAdapter, read_texts
from rollproof_runtime.providers.interface import FailureKind, Invocation, TokenCounts

_CLIENT_MODULE = "rollproof_runtime.providers.acp_client"
"""The module is named in a string, because importing it would load the ACP SDK into the supervisor."""
_SESSION_TOTAL_ID = "all"
"""OpenCode's database has only totals, which are recorded as one call that grows."""
_MAX_REFUSED_PATHS_LENGTH = 1000


class AcpAdapter(EventStreamAdapter):
    always_reports_usage = False
    _in_response = False
    """Whether the last event was a piece of the response, so that the next piece continues it."""

    def build_invocation(self) -> Invocation:
        request_json = json.dumps(vars(self.request) | {"usage": None})
        return Invocation((sys.executable, "-P", "-m", _CLIENT_MODULE), request_json)

    def read_transcripts(self) -> None:
        if self.request.transcripts and self.session:
            tokens = opencode.read_live_usage(self.request.transcripts, self.session)
            if tokens is not None:
                self.calls.record(_SESSION_TOTAL_ID, *tokens)

    def handle_event(self, event: Event) -> None:
        match event:
            case {"session": str(session)}:
                self.session = session
            case {"text": str(text)}:
                self.record_response(text, append=self._in_response)
            case {"refused": _}:
                paths = ", ".join(read_texts(event, "refused"))[:_MAX_REFUSED_PATHS_LENGTH]
                self.notice = f"The worker was refused a write outside the contract: {paths}."
            case {"used": [int(input_tokens), int(output_tokens), int(cached_tokens)], "isTotal": bool(is_total)}:
                self.record_usage(TokenCounts(input_tokens, output_tokens, cached_tokens), is_total=is_total)
            case {"failure": str(kind), "detail": detail} if kind in list(FailureKind):
                self.record_failure(FailureKind(kind), detail)
            case {"finished": True}:
                self.record_success()
        self._in_response = "text" in event
