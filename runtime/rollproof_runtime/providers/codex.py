"""Codex."""

import json

from rollproof_runtime.providers.event_stream import Event, EventStream, flags
from rollproof_runtime.providers.interface import Failure, Invocation

_MODE = ("exec", "--json", "--sandbox", "workspace-write", "--skip-git-repo-check", "-c", 'approval_policy="never"')


class Adapter(EventStream):
    def invocation(self) -> Invocation:
        request = self.request
        effort = request.effort and f"model_reasoning_effort={json.dumps(request.effort)}"
        chosen = flags(("--model", request.model), ("-c", effort), ("resume", request.session))
        return Invocation((*request.command, *_MODE, *chosen, "-"), request.prompt)

    def take(self, event: Event) -> None:
        # An event of the type "error" is not final, and a failure has no field for its kind.
        match event:
            case {"type": "thread.started", "thread_id": session}:
                self.session = session
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                self.say(text)
            case {"type": "error", "message": message}:
                self.trouble = message[:2000]
            case {"type": "turn.failed", "error": {"message": message}}:
                self.fail(Failure.MODEL, message)
            case {"type": "turn.completed", "usage": used}:
                self.succeed()
                self.spend(used["input_tokens"], used["output_tokens"], used["cached_input_tokens"], is_total=True)
