"""What the server advertises, and the way from a call to its handler."""

import json
import sqlite3
from dataclasses import dataclass
from typing import Any, get_type_hints

from mcp import types
from pydantic import ValidationError
from pydantic.json_schema import JsonSchemaMode

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_runtime.git import readable
from rollproof_runtime.server.handlers import ToolHandlers
from rollproof_runtime.server.results import ToolErrorBody

INSTRUCTIONS = (
    "Runs local coding agents under an execution contract. The flow: open_workspace, agent_preflight, "
    "agent_start with an executionContract, agent_status with waitMs until terminal, workspace_verify, "
    "agent_reconcile. Trust the Candidate, not the worker's words. Nothing here accepts or merges a change."
)


@dataclass(frozen=True)
class _Effects:
    read_only: bool = False
    destructive: bool = False
    idempotent: bool = False
    open_world: bool = False


_READS = _Effects(read_only=True, idempotent=True)
_RUNS_PROGRAMS = _Effects(destructive=True, open_world=True)
_TOOLS = {
    "open_workspace": (
        _Effects(),
        "Open a folder, or make a git worktree of it. Call this first: it returns the workspaceId that the "
        "other tools take, HEAD, the worker profiles and the toolchains. Parallel agents need a worktree each.",
    ),
    "agent_preflight": (
        _READS,
        "Say whether a profile can start here: READY, BLOCKED (see blockers) or UNKNOWN. Starts nothing. "
        "UNKNOWN is usual before a provider's first turn, and does not prevent agent_start.",
    ),
    "agent_start": (
        _RUNS_PROGRAMS,
        "Start a worker, and return once it runs. Follow it with agent_status. Bound it with executionContract; "
        "without one it is only observed. In the contract, expectedHead is a full commit id of 40 or 64 hex digits, "
        "writePaths are literal relative paths with no globs or '..', maxFiles is 0 or more, and times are 1 or more.",
    ),
    "agent_continue": (
        _RUNS_PROGRAMS,
        "Give an agent another turn, in the same provider session and under the same contract. Refused after "
        "a violation, after others changed the workspace, or when attribution is unknown.",
    ),
    "agent_status": (
        _READS,
        "Report an agent's state and the paths changed so far. With waitMs (0 to 50000) it returns as soon as "
        "the turn ends. A completed turn is not an accepted change.",
    ),
    "agent_cancel": (
        _Effects(destructive=True, idempotent=True),
        "End an agent's turn, and return once all its processes are gone. Its changes stay.",
    ),
    "agent_list": (_READS, "List a workspace's agents, the newest first."),
    "agent_reconcile": (
        _READS,
        "Report what an agent physically changed over all its turns (the Candidate), whatever became of the "
        "provider, and what others have changed since.",
    ),
    "workspace_verify": (
        _RUNS_PROGRAMS,
        "Run a configured verifier, such as the tests, between turns. It may write to the workspace. "
        "It installs nothing: a missing one is TOOLCHAIN_UNAVAILABLE.",
    ),
}


class ToolDispatcher:
    def __init__(self, handlers: ToolHandlers, *, agents_enabled: bool) -> None:
        self._handlers = handlers
        self._requests: dict[str, type[Model]] = {}
        self.advertised: list[types.Tool] = []
        for name in _TOOLS if agents_enabled else ["open_workspace"]:
            hints = get_type_hints(getattr(handlers, name))
            self._requests[name] = hints["request"]
            self.advertised.append(_describe_tool(name, hints["request"], hints["return"]))

    def has(self, name: str) -> bool:
        return name in self._requests

    def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            result: Model = getattr(self._handlers, name)(_parse_arguments(self._requests[name], arguments))
        except RollproofError as error:
            return _error_result(error.code, error.message)
        except (OSError, sqlite3.Error) as error:
            return _error_result("RUNTIME_UNAVAILABLE", f"The runtime could not do this: {error}")
        content = result.model_dump(mode="json")
        text = types.TextContent(type="text", text=json.dumps(content, ensure_ascii=False))
        return types.CallToolResult(content=[text], structured_content=content)


def _parse_arguments(model: type[Model], arguments: dict[str, Any]) -> Model:
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        errors = error.errors()
    in_contract = all(each["loc"][:1] == ("executionContract",) for each in errors)
    problems = [
        f"{'.'.join(map(str, each['loc']))[:200]}: "
        + ("unknown argument" if each["type"] == "extra_forbidden" else each["msg"].removeprefix("Value error, "))
        for each in errors[:5]
    ]
    raise RollproofError("INVALID_EXECUTION_CONTRACT" if in_contract else "INVALID_ARGUMENTS", "; ".join(problems))


def _error_result(code: str, message: str) -> types.CallToolResult:
    problem = ToolErrorBody(code=code, message=readable(message))
    text = types.TextContent(type="text", text=f"{code}: {problem.message}")
    return types.CallToolResult(content=[text], structured_content={"error": problem.model_dump()}, is_error=True)


def _describe_tool(name: str, request: type[Model], result: type[Model]) -> types.Tool:
    effects, description = _TOOLS[name]
    # A refusal must fit the output schema too, and has none of the other fields.
    output = _build_schema(result, "serialization")
    output["properties"]["error"] = _build_schema(ToolErrorBody, "serialization")
    del output["required"]
    return types.Tool(
        name=name,
        description=description,
        input_schema=_build_schema(request, "validation"),
        output_schema=output,
        annotations=types.ToolAnnotations(
            read_only_hint=effects.read_only,
            destructive_hint=effects.destructive,
            idempotent_hint=effects.idempotent,
            open_world_hint=effects.open_world,
        ),
    )


def _build_schema(model: type[Model], mode: JsonSchemaMode) -> dict[str, Any]:
    """With references written out, as some hosts do not follow them, and without titles."""
    schema = model.model_json_schema(mode=mode)
    definitions = schema.pop("$defs", {})

    def flat(node: Any) -> Any:
        if isinstance(node, list):
            return [flat(item) for item in node]
        if not isinstance(node, dict):
            return node
        named = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else {}
        return {key: flat(value) for key, value in (named | node).items() if key not in ("$ref", "title")}

    return dict(flat(schema))
