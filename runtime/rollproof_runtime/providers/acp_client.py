"""One turn as an ACP client: a request on stdin, and events on stdout for the adapter in `acp`.

It is a process of its own, inside the boundary, since the SDK is too heavy for a supervisor.
"""

import asyncio
import json
import os
import sys
from typing import Any, cast

import acp
from acp import schema
from acp.client.connection import ClientSideConnection

from rollproof_runtime.providers import opencode
from rollproof_runtime.providers.event_stream import MAX_LINE_BYTES
from rollproof_runtime.providers.interface import Failure, TurnRequest
from rollproof_runtime.workspace import scope
from rollproof_runtime.workspace.observation import ChangeKind

_WRITES = ("edit", "delete", "move")
_AUTH_REQUIRED = -32000


def _emit(**event: object) -> None:
    print(json.dumps(event), flush=True)


class _Client:
    def __init__(self, request: TurnRequest) -> None:
        self.prompted = False
        """Until then, updates are a loaded session's history."""
        self.worked = False
        self._bounds = scope.Bounds(request.write_paths)
        self._writes: dict[str, set[str]] = {}
        self._kinds: dict[str, str] = {}

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if not self.prompted:
            return
        self.worked |= isinstance(update, schema.AgentMessageChunk | schema.ToolCallStart)
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            _emit(text=update.content.text)
        elif isinstance(update, schema.SessionUpdateTokenUsage):
            used = update.usage
            output = used.output_tokens or 0
            _emit(used=[used.total_tokens - output, output, used.cached_read_tokens or 0], isTotal=False)
        else:
            if isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
                self._learn(update)
            _emit(activity=True)

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        self._learn(tool_call)
        named = self._writes[tool_call.tool_call_id] if self._kinds.get(tool_call.tool_call_id) in _WRITES else ()
        paths = {os.path.relpath(os.path.realpath(path)) for path in named}
        outside = {path for path in paths if path.split("/")[0] == ".."}
        outside.update(scope.judge(dict.fromkeys(paths, ChangeKind.FILE), self._bounds, "", unknown=False).unexpected)
        if outside:
            _emit(refused=sorted(outside))
        # Never "always", which would outlast the turn.
        chosen = next((o for o in options if o.kind == ("reject_once" if outside else "allow_once")), None)
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    def _learn(self, call: schema.ToolCallUpdate | schema.ToolCallStart) -> None:
        """A request for permission may hold only the id of a call that an update has described."""
        paths = self._writes.setdefault(call.tool_call_id, set())
        paths.update(location.path for location in call.locations or ())
        paths.update(part.path for part in call.content or () if isinstance(part, schema.FileEditToolCallContent))
        if call.kind:
            self._kinds[call.tool_call_id] = call.kind


async def _turn(request: TurnRequest) -> str | None:
    """Returns the session."""
    client, session = _Client(request), request.session
    spawned = acp.spawn_agent_process(
        cast(acp.Client, client), *request.command, env=os.environ, transport_kwargs={"limit": MAX_LINE_BYTES}
    )
    async with spawned as (agent, _):
        try:
            await agent.initialize(acp.PROTOCOL_VERSION)
            opened: schema.LoadSessionResponse | schema.NewSessionResponse
            if session:
                opened = await agent.load_session(cwd=os.getcwd(), session_id=session)
            else:
                opened = await agent.new_session(cwd=os.getcwd())
                _emit(session=(session := opened.session_id))
            await _choose(agent, session, opened.config_options, request)
            client.prompted = True
            prompt = schema.TextContentBlock(type="text", text=request.prompt)
            stop = (await agent.prompt(session_id=session, prompt=[prompt])).stop_reason
        except acp.RequestError as error:
            kind = Failure.MODEL if client.prompted else Failure.PROGRAM
            _emit(failure=Failure.AUTH if error.code == _AUTH_REQUIRED else kind, detail=str(error))
        else:
            if stop == "end_turn" and not client.worked:
                detail = "It said and did nothing. It may take a prompt that starts with / for a command."
                _emit(failure=Failure.PROGRAM, detail=detail)
            elif stop == "end_turn":
                _emit(finished=True)
            else:
                _emit(failure=Failure.MODEL, detail=f"The agent stopped: {stop}.")
    return session


async def _choose(agent: ClientSideConnection, session: str, options: Any, request: TurnRequest) -> None:
    """A model must be had as asked. Not every model has levels of effort."""
    for category, value in (("model", request.model), ("thought_level", request.effort)):
        option = next((each for each in options or () if each.category == category), None)
        if value and option:
            options = (await agent.set_config_option(option.id, session, value)).config_options
        elif value and category == "model":
            raise acp.RequestError(0, "It offers no choice of model. Put its own flag for that in `command`.")


def _main() -> None:
    request = TurnRequest(**json.load(sys.stdin))
    if is_opencode := request.provider == "opencode":
        os.environ |= opencode.build_edit_rule_variables(request.command[0], request.write_paths)
    try:
        session = asyncio.run(_turn(request))
    except OSError as error:
        sys.exit(f"{request.command[0]}: {error}")
    if is_opencode and session and (used := opencode.query_usage(request.command[0], session)):
        _emit(used=used, isTotal=True)


if __name__ == "__main__":
    _main()
