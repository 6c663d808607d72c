"""The adapter for Claude Code."""

import glob
from collections.abc import Sequence

from rollproof_runtime.providers.event_stream import (
    Event,
    EventStreamAdapter,
    MalformedEventError,
    build_flags,
    read_count,
    read_object,
    read_objects,
    read_text,
    read_text_parts,
)
from rollproof_runtime.providers.interface import FailureKind, Invocation, TokenCounts

_FIXED_ARGUMENTS = (
    "-p",
    "--output-format",
    "stream-json",
    "--verbose",
    "--permission-mode",
    "acceptEdits",
    "--allowedTools=Bash",
)


class ClaudeAdapter(EventStreamAdapter):
    transcript_markers = (b'"usage"',)
    _is_logged_out = False
    _session_transcripts: Sequence[str] = ()

    def build_invocation(self) -> Invocation:
        request = self.request
        flags = build_flags(("--model", request.model), ("--effort", request.effort), ("--resume", request.session))
        return Invocation((*request.command, *_FIXED_ARGUMENTS, *flags), request.prompt)

    def handle_event(self, event: Event) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session)}:
                self.session = session
            case {"type": "system", "subtype": "api_retry"}:
                self._handle_retry(event)
            case {"type": "assistant", "error": "authentication_failed"}:
                self._is_logged_out = True
            case {"type": "assistant", "parent_tool_use_id": None, "message": {"content": _}}:
                if texts := read_text_parts(read_object(event, "message")):
                    self.record_response("".join(texts))
            case {"type": "result"}:
                self._handle_result(event)
        self._record_call(event)

    def find_transcripts(self, folder: str, session: str) -> list[str]:
        """Return the session's and its subagents' transcripts.

        Stdout has each call's usage from when the call began. The transcripts have it from when the call ended.
        """
        if not self._session_transcripts:
            self._session_transcripts = glob.glob(f"{folder}/*/{session}.jsonl")
        paths = list(self._session_transcripts)
        for path in self._session_transcripts:
            session_folder = glob.escape(path.removesuffix(".jsonl"))
            paths += glob.glob(f"{session_folder}/subagents/**/*.jsonl", recursive=True)
        return paths

    def handle_transcript_entry(self, path: str, entry: Event) -> None:
        self._record_call(entry)

    def _record_call(self, event: Event) -> None:
        match event:
            case {"type": "assistant", "message": {"id": str(call_id), "usage": dict(usage)}}:
                cache_read = _read_optional_count(usage, "cache_read_input_tokens")
                cache_written = _read_optional_count(usage, "cache_creation_input_tokens")
                input_tokens = read_count(usage, "input_tokens") + cache_read + cache_written
                self.calls.record(call_id, input_tokens, read_count(usage, "output_tokens"), cache_read)

    def _handle_retry(self, event: Event) -> None:
        status = event.get("error_status")
        # Claude Code retries rejected credentials for three minutes. It is allowed one retry, to refresh a login.
        if FailureKind.from_http_status(status) is FailureKind.AUTH and read_count(event, "attempt") > 1:
            self.record_failure(FailureKind.AUTH, f"The model's API rejected the credentials (HTTP {status}).")
            self.fatal = True
        else:
            self.last_error = f"Claude Code was retrying after {event.get('error')} (HTTP {status})."

    def _handle_result(self, event: Event) -> None:
        if "is_error" not in event:
            raise MalformedEventError("is_error is missing.")
        # The subtype alone is not enough, because a failure can have the subtype "success" too.
        if event["is_error"] or read_text(event, "subtype") != "success":
            kind = (
                FailureKind.AUTH if self._is_logged_out else FailureKind.from_http_status(event.get("api_error_status"))
            )
            self.record_failure(kind, event.get("result") or event.get("errors") or read_text(event, "subtype"))
        else:
            self.record_success()
        if "permission_denials" in event:
            denied_tools = {read_text(denial, "tool_name") for denial in read_objects(event, "permission_denials")}
            if denied_tools:
                self.notice = f"The worker was denied the use of {', '.join(sorted(denied_tools))}."
        self._record_totals(read_object(event, "modelUsage"))

    def _record_totals(self, usage_by_model: Event) -> None:
        """Record the result's totals, which include the subagents and the session's earlier turns."""
        models = [read_object(usage_by_model, name) for name in usage_by_model]
        if not models:
            return

        def add_up(key: str) -> int:
            return sum(read_count(model, key) for model in models)

        cache_read = add_up("cacheReadInputTokens")
        input_tokens = add_up("inputTokens") + cache_read + add_up("cacheCreationInputTokens")
        self.record_usage(TokenCounts(input_tokens, add_up("outputTokens"), cache_read), is_total=True)
        self.cost = float(sum(_read_cost(model) for model in models))


def _read_optional_count(usage: Event, key: str) -> int:
    return read_count(usage, key) if usage.get(key) else 0


def _read_cost(model_usage: Event) -> float:
    cost = model_usage.get("costUSD")
    if not isinstance(cost, int | float):
        raise MalformedEventError("costUSD is not a number.")
    return cost
