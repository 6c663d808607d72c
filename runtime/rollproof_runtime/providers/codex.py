"""Codex. Its own total leaves out its subagents, so they are read from its transcripts."""

import glob
import json
import os
from contextlib import suppress
from dataclasses import replace

from rollproof_runtime.providers.calls import Calls
from rollproof_runtime.providers.event_stream import Event, EventStreamAdapter, build_flags
from rollproof_runtime.providers.interface import Failure, Invocation, TurnRequest, Usage

_MODE = ("exec", "--json", "--sandbox", "workspace-write", "--skip-git-repo-check", "-c", 'approval_policy="never"')


class CodexAdapter(EventStreamAdapter):
    transcript_markers = (b'"token_usage_record"', b'"task_started"', b'"task_complete"')

    def __init__(self, request: TurnRequest) -> None:
        super().__init__(request)
        self._delegated = Calls()
        self._spawned: set[str] = set()
        self._working: dict[str, bool] = {}
        """For each subagent that has a transcript, whether it may have a call under way."""
        self._heard_from: set[str] = set()
        self._sessions: dict[str, str] = {}
        self._first_day = ""

    def invocation(self) -> Invocation:
        request = self.request
        effort = request.effort and f"model_reasoning_effort={json.dumps(request.effort)}"
        chosen = build_flags(("--model", request.model), ("-c", effort), ("resume", request.session))
        return Invocation((*request.command, *_MODE, *chosen, "-"), request.prompt)

    def handle_event(self, event: Event) -> None:
        # An event of the type "error" is not final, and a failure has no field for its kind.
        match event:
            case {"type": "thread.started", "thread_id": session}:
                self.session = session
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                self.record_response(text)
            case {"type": "item.completed", "item": {"tool": "spawn_agent", "receiver_thread_ids": threads}}:
                self._spawned = self._spawned.union(threads)
            case {"type": "error", "message": message}:
                self.last_error = message[:2000]
            case {"type": "turn.failed", "error": {"message": message}}:
                self.record_failure(Failure.MODEL, message)
            case {"type": "turn.completed", "usage": used}:
                self.record_success()
                self.record_usage(*_figures(used), is_total=True)

    def transcripts(self, folder: str, session: str) -> list[str]:
        """They are in a folder for each day, and a subagent's is no older than its session's."""
        if not self._first_day:
            own = glob.glob(f"{folder}/*/*/*/rollout-*-{session}.jsonl")
            self._first_day = os.path.dirname(own[0]) if own else ""
        days = [day for day in glob.glob(f"{folder}/*/*/*") if self._first_day and day >= self._first_day]
        paths = [path for day in days for path in glob.glob(f"{glob.escape(day)}/rollout-*.jsonl")]
        return [path for path in paths if self._session_of(path) == self.session]

    def handle_transcript_entry(self, path: str, entry: Event) -> None:
        match entry:
            case {"type": "token_usage_record", "payload": {"thread_id": thread, "response_id": call, "usage": used}}:
                self.calls.note(call, *_figures(used))
                if thread != self.session:
                    self._delegated.note(call, *_figures(used))
                    self._heard_from.add(thread)
            case {"payload": {"type": "task_started" | "task_complete" as kind}} if str(self.session) not in path:
                self._working[path] = kind == "task_started"

    def reported_usage(self) -> Usage | None:
        if not (self.usage and self.usage_reported):
            return self.usage
        whole = self._spawned <= self._heard_from and not any(self._working.values())
        return replace(self.usage.plus(*self._delegated.total()), complete=self.usage.complete and whole)

    def _session_of(self, path: str) -> str | None:
        if path not in self._sessions:
            with suppress(LookupError, OSError, TypeError, ValueError), open(path, "rb") as file:
                about = json.loads(file.readline())["payload"]
                self._sessions[path] = about.get("session_id") or about["id"]
        return self._sessions.get(path)


def _figures(used: Event) -> tuple[int, int, int]:
    return used["input_tokens"], used["output_tokens"], used["cached_input_tokens"]
