"""Claude Code."""

import glob
from collections.abc import Sequence

from rollproof_runtime.providers.event_stream import Event, EventStreamAdapter, build_flags
from rollproof_runtime.providers.interface import Failure, Invocation

_MODE = ("-p", "--output-format", "stream-json", "--verbose", "--permission-mode", "acceptEdits", "--allowedTools=Bash")


class ClaudeAdapter(EventStreamAdapter):
    transcript_markers = (b'"usage"',)
    _logged_out = False
    _own: Sequence[str] = ()

    def invocation(self) -> Invocation:
        request = self.request
        chosen = build_flags(("--model", request.model), ("--effort", request.effort), ("--resume", request.session))
        return Invocation((*request.command, *_MODE, *chosen), request.prompt)

    def handle_event(self, event: Event) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": session}:
                self.session = session
            # It would retry for three minutes. One retry is left to it, to refresh a login.
            case {"type": "system", "subtype": "api_retry", "error_status": 401 | 403 as status} if (
                event["attempt"] > 1
            ):
                self.record_failure(Failure.AUTH, f"The model's API rejected the credentials (HTTP {status}).")
                self.fatal = True
            case {"type": "system", "subtype": "api_retry"}:
                self.last_error = f"It was retrying after {event.get('error')} (HTTP {event.get('error_status')})."
            case {"type": "assistant", "error": "authentication_failed"}:
                self._logged_out = True
            case {"type": "assistant", "parent_tool_use_id": None, "message": {"content": parts}}:
                if texts := [part["text"] for part in parts if part["type"] == "text"]:
                    self.record_response("".join(texts))
            case {"type": "result"}:
                self._take_result(event)
        self.handle_transcript_entry("", event)

    def transcripts(self, folder: str, session: str) -> list[str]:
        """Its output has each call as it began. These have the call as it ended."""
        self._own = self._own or glob.glob(f"{folder}/*/{session}.jsonl")
        below = (f"{glob.escape(path.removesuffix('.jsonl'))}/subagents/**/*.jsonl" for path in self._own)
        return [*self._own, *(path for pattern in below for path in glob.glob(pattern, recursive=True))]

    def handle_transcript_entry(self, path: str, entry: Event) -> None:
        match entry:
            case {"type": "assistant", "message": {"id": call, "usage": used}}:
                read, written = (used.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
                self.calls.note(call, used["input_tokens"] + read + written, used["output_tokens"], read)

    def _take_result(self, event: Event) -> None:
        # A failure has the subtype "success" too.
        if event["is_error"] or event["subtype"] != "success":
            kind = Failure.AUTH if self._logged_out else Failure.from_http_status(event.get("api_error_status"))
            self.record_failure(kind, event.get("result") or event.get("errors") or event["subtype"])
        else:
            self.record_success()
        if denied := sorted({each["tool_name"] for each in event.get("permission_denials", ())}):
            self.notice = f"It was denied the use of {', '.join(denied)}."
        # This has the subagents, and the session's earlier turns.
        if models := list(event["modelUsage"].values()):
            kinds = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
            fresh, read, written, output = (sum(model[kind] for model in models) for kind in kinds)
            self.record_usage(fresh + read + written, output, read, is_total=True)
            self.cost = float(sum(model["costUSD"] for model in models))
