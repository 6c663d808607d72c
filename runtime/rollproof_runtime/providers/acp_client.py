"""An ACP client that runs one turn. It reads a request from stdin, and prints events for `AcpAdapter` on stdout.

It runs as a separate process inside the boundary, because the ACP SDK is too heavy for a supervisor.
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
from rollproof_runtime.providers.interface import FailureKind, TokenCounts, TurnRequest
from rollproof_runtime.workspace import scope
from rollproof_runtime.workspace.observation import ChangeKind

_WRITING_TOOL_KINDS = ("edit", "delete", "move")
_AUTH_REQUIRED_CODE = -32000


def _emit(**event: object) -> None:
    print(json.dumps(event), flush=True)


class _Client:
    """The handlers for the agent's updates and permission requests."""

    def __init__(self, request: TurnRequest) -> None:
        self.prompted = False
        """Whether the prompt has been sent. Earlier updates are the history of a loaded session."""
        self.has_responded = False
        """Whether the agent has sent any text or started any tool call."""
        self._bounds = scope.Bounds(request.write_paths)
        self._paths_by_call_id: dict[str, set[str]] = {}
        self._kind_by_call_id: dict[str, str] = {}

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if not self.prompted:
            return
        if isinstance(update, schema.AgentMessageChunk | schema.ToolCallStart):
            self.has_responded = True
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            _emit(text=update.content.text)
        elif isinstance(update, schema.SessionUpdateTokenUsage):
            usage = update.usage
            output_tokens = usage.output_tokens or 0
            tokens = TokenCounts(usage.total_tokens - output_tokens, output_tokens, usage.cached_read_tokens or 0)
            _emit(used=tokens, isTotal=False)
        else:
            if isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
                self._remember_tool_call(update)
            _emit(activity=True)

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        self._remember_tool_call(tool_call)
        forbidden_paths = self._find_forbidden_paths(tool_call.tool_call_id)
        if forbidden_paths:
            _emit(refused=sorted(forbidden_paths))
        # An "always" option is never chosen, because it would outlast the turn.
        wanted_kind = "reject_once" if forbidden_paths else "allow_once"
        for option in options:
            if option.kind == wanted_kind:
                outcome = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=outcome)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def _remember_tool_call(self, call: schema.ToolCallUpdate | schema.ToolCallStart) -> None:
        """Keep a call's kind and paths, because a later permission request may give only the call's id."""
        paths = self._paths_by_call_id.setdefault(call.tool_call_id, set())
        paths.update(location.path for location in call.locations or ())
        paths.update(part.path for part in call.content or () if isinstance(part, schema.FileEditToolCallContent))
        if call.kind:
            self._kind_by_call_id[call.tool_call_id] = call.kind

    def _find_forbidden_paths(self, call_id: str) -> set[str]:
        """Return the paths outside the workspace or the contract that a call would write, after resolving links."""
        if self._kind_by_call_id.get(call_id) not in _WRITING_TOOL_KINDS:
            return set()
        paths = {os.path.relpath(os.path.realpath(path)) for path in self._paths_by_call_id[call_id]}
        outside_workspace = {path for path in paths if path == ".." or path.startswith("../")}
        judgment = scope.judge(dict.fromkeys(paths, ChangeKind.FILE), self._bounds, "", unknown=False)
        return outside_workspace.union(judgment.unexpected)


async def _run_turn(request: TurnRequest) -> str | None:
    """Run the agent for one turn, and return its session id."""
    client = _Client(request)
    session = request.session
    agent_process = acp.spawn_agent_process(
        cast(acp.Client, client), *request.command, env=os.environ, transport_kwargs={"limit": MAX_LINE_BYTES}
    )
    async with agent_process as (agent, _):
        try:
            await agent.initialize(acp.PROTOCOL_VERSION)
            opened: schema.LoadSessionResponse | schema.NewSessionResponse
            if session:
                opened = await agent.load_session(cwd=os.getcwd(), session_id=session)
            else:
                opened = await agent.new_session(cwd=os.getcwd())
                session = opened.session_id
                _emit(session=session)
            await _set_model_and_effort(agent, session, opened.config_options, request.model, request.effort)
            client.prompted = True
            prompt = schema.TextContentBlock(type="text", text=request.prompt)
            response = await agent.prompt(session_id=session, prompt=[prompt])
        except acp.RequestError as error:
            _emit(failure=_classify_error(error, prompted=client.prompted), detail=str(error))
        else:
            _emit_result(response.stop_reason, has_responded=client.has_responded)
    return session


def _classify_error(error: acp.RequestError, *, prompted: bool) -> FailureKind:
    if error.code == _AUTH_REQUIRED_CODE:
        return FailureKind.AUTH
    return FailureKind.MODEL if prompted else FailureKind.PROGRAM


def _emit_result(stop_reason: str, *, has_responded: bool) -> None:
    if stop_reason != "end_turn":
        _emit(failure=FailureKind.MODEL, detail=f"The agent stopped: {stop_reason}.")
    elif has_responded:
        _emit(finished=True)
    else:
        detail = "The agent sent no text and called no tool. It may treat a prompt that starts with / as a command."
        _emit(failure=FailureKind.PROGRAM, detail=detail)


async def _set_model_and_effort(
    agent: ClientSideConnection, session: str, options: Any, model: str | None, effort: str | None
) -> None:
    """Set the model, or fail if it cannot be set. Set the effort only where the model has levels of effort."""
    if model:
        model_option = _find_option(options, "model")
        if model_option is None:
            message = "The agent offers no choice of model. Put the agent's own model flag in the profile's `command`."
            raise acp.RequestError(0, message)
        options = (await agent.set_config_option(model_option.id, session, model)).config_options
    effort_option = _find_option(options, "thought_level")
    if effort and effort_option:
        await agent.set_config_option(effort_option.id, session, effort)


def _find_option(options: Any, category: str) -> Any:
    for option in options or ():
        if option.category == category:
            return option
    return None


def _main() -> None:
    request = TurnRequest(**json.load(sys.stdin))
    program = request.command[0]
    is_opencode = request.provider == "opencode"
    if is_opencode:
        os.environ |= opencode.build_edit_rule_variables(program, request.write_paths)
    try:
        session = asyncio.run(_run_turn(request))
    except OSError as error:
        sys.exit(f"{program}: {error}")
    if is_opencode and session:
        tokens = opencode.query_usage(program, session)
        if tokens is not None:
            _emit(used=tokens, isTotal=True)


if __name__ == "__main__":
    _main()
