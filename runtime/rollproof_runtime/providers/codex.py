"""The adapter for Codex. Codex's own total leaves out its subagents, so their usage is read from its transcripts."""

import glob
import json
import os
from dataclasses import replace

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_runtime.providers.event_stream import (
    Event,
    EventStreamAdapter,
    MalformedEventError,
    build_flags,
    read_count,
    read_object,
    read_text,
    read_texts,
)
from rollproof_runtime.providers.interface import (
    MAX_DETAIL_LENGTH,
    FailureKind,
    Invocation,
    TokenCounts,
    TurnRequest,
    Usage,
)
from rollproof_runtime.providers.model_calls import ModelCalls
from rollproof_runtime.providers.transcripts import parse_json_object

_FIXED_ARGUMENTS = (
    "exec",
    "--json",
    "--sandbox",
    "workspace-write",
    "--skip-git-repo-check",
    "-c",
    'approval_policy="never"',
)


class CodexAdapter(EventStreamAdapter):
    transcript_markers = (b'"token_usage_record"', b'"task_started"', b'"task_complete"')

    def __init__(self, request: TurnRequest) -> None:
        super().__init__(request)
        self._subagent_calls = ModelCalls()
        self._spawned_threads: set[str] = set()
        self._threads_with_usage: set[str] = set()
        self._is_subagent_working: dict[str, bool] = {}
        """For each subagent's transcript, whether the subagent may have a call in progress."""
        self._session_by_transcript: dict[str, str] = {}
        self._first_day_folder = ""

    def build_invocation(self) -> Invocation:
        request = self.request
        effort = f"model_reasoning_effort={json.dumps(request.effort)}" if request.effort else None
        flags = build_flags(("--model", request.model), ("-c", effort), ("resume", request.session))
        return Invocation((*request.command, *_FIXED_ARGUMENTS, *flags, "-"), request.prompt)

    def handle_event(self, event: Event) -> None:
        match event:
            case {"type": "thread.started", "thread_id": str(session)}:
                self.session = session
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                self.record_response(text)
            case {"type": "item.completed", "item": {"tool": "spawn_agent"}}:
                threads = read_texts(read_object(event, "item"), "receiver_thread_ids")
                self._spawned_threads = self._spawned_threads.union(threads)
            case {"type": "error", "message": str(message)}:  # This event does not end the turn.
                self.last_error = message[:MAX_DETAIL_LENGTH]
            case {"type": "turn.failed", "error": {"message": message}}:  # No field gives the kind of failure.
                self.record_failure(FailureKind.MODEL, message)
            case {"type": "turn.completed", "usage": _}:
                self.record_success()
                self.record_usage(_read_tokens(read_object(event, "usage")), is_total=True)

    def find_transcripts(self, folder: str, session: str) -> list[str]:
        """Return the session's and its subagents' transcripts.

        Codex has a folder for each day, and a subagent's transcript is never older than its session's.
        """
        if not self._first_day_folder:
            session_transcripts = glob.glob(f"{folder}/*/*/*/rollout-*-{session}.jsonl")
            if not session_transcripts:
                return []
            self._first_day_folder = os.path.dirname(session_transcripts[0])
        day_folders = [day for day in glob.glob(f"{folder}/*/*/*") if day >= self._first_day_folder]
        paths = [path for day in day_folders for path in glob.glob(f"{glob.escape(day)}/rollout-*.jsonl")]
        return [path for path in paths if self._read_session_id(path) == self.session]

    def handle_transcript_entry(self, path: str, entry: Event) -> None:
        match entry:
            case {
                "type": "token_usage_record",
                "payload": {"thread_id": str(thread), "response_id": str(call_id), "usage": dict(usage)},
            }:
                tokens = _read_tokens(usage)
                self.calls.record(call_id, *tokens)
                if thread != self.session:
                    self._subagent_calls.record(call_id, *tokens)
                    self._threads_with_usage.add(thread)
            case {"payload": {"type": "task_started" | "task_complete" as kind}} if str(self.session) not in path:
                self._is_subagent_working[path] = kind == "task_started"

    def reported_usage(self) -> Usage | None:
        """Return Codex's total plus its subagents' calls. It is incomplete while any subagent is unaccounted for."""
        if not (self.usage and self.usage_reported):
            return self.usage
        has_every_subagent = self._spawned_threads <= self._threads_with_usage
        complete = self.usage.complete and has_every_subagent and not any(self._is_subagent_working.values())
        return replace(self.usage.plus(*self._subagent_calls.total()), complete=complete)

    def _read_session_id(self, path: str) -> str | None:
        """Return the session that a transcript belongs to, or None if its first line cannot be read yet."""
        if path not in self._session_by_transcript:
            with suppress_and_log(OSError, MalformedEventError), open(path, "rb") as file:
                header = read_object(parse_json_object(file.readline()) or {}, "payload")
                key = "session_id" if header.get("session_id") else "id"
                self._session_by_transcript[path] = read_text(header, key)
        return self._session_by_transcript.get(path)


def _read_tokens(usage: Event) -> TokenCounts:
    return TokenCounts(
        read_count(usage, "input_tokens"), read_count(usage, "output_tokens"), read_count(usage, "cached_input_tokens")
    )
