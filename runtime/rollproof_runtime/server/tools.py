"""The tools that the server advertises, and the dispatch of a call to its handler."""

import json
import sqlite3
from dataclasses import dataclass
from typing import Any, get_type_hints

from mcp import types
from pydantic import ValidationError
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import ErrorDetails

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.text import list_some
from rollproof_runtime.git import escape_undecodable
from rollproof_runtime.server.handlers import ToolHandlers
from rollproof_runtime.server.results import ToolErrorBody

INSTRUCTIONS = (
    "Runs local coding agents under an execution contract. The flow: open_workspace, agent_preflight, "
    "agent_start with an executionContract, agent_status with waitMs until terminal, workspace_verify, "
    "agent_reconcile. Trust the Candidate, not the worker's words. Nothing here accepts or merges a change."
)


@dataclass(frozen=True)
class _ToolEffects:
    """The hints in a tool's MCP annotations."""

    read_only: bool = False
    destructive: bool = False
    idempotent: bool = False
    open_world: bool = False


_READ_ONLY = _ToolEffects(read_only=True, idempotent=True)
_RUNS_PROGRAMS = _ToolEffects(destructive=True, open_world=True)
_TOOLS = {
    "open_workspace": (
        _ToolEffects(),
        "Open a folder, or make a git worktree of it. Call this first: it returns the workspaceId that the "
        "other tools take, HEAD, the worker profiles and the toolchains. Parallel agents need a worktree each.",
    ),
    "agent_preflight": (
        _READ_ONLY,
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
        _READ_ONLY,
        "Report an agent's state and the paths changed so far. With waitMs (0 to 50000) it returns as soon as "
        "the turn ends. A completed turn is not an accepted change.",
    ),
    "agent_cancel": (
        _ToolEffects(destructive=True, idempotent=True),
        "End an agent's turn, and return once all its processes are gone. Its changes stay.",
    ),
    "agent_list": (_READ_ONLY, "List a workspace's agents, the newest first."),
    "agent_reconcile": (
        _READ_ONLY,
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
    """The advertised tools, each with its request model and its handler."""

    def __init__(self, handlers: ToolHandlers, *, agents_enabled: bool) -> None:
        self._handlers = handlers
        self._request_models: dict[str, type[Model]] = {}
        self.advertised: list[types.Tool] = []
        names = list(_TOOLS) if agents_enabled else ["open_workspace"]
        for name in names:
            hints = get_type_hints(getattr(handlers, name))
            self._request_models[name] = hints["request"]
            self.advertised.append(_describe_tool(name, hints["request"], hints["return"]))

    def has_tool(self, name: str) -> bool:
        return name in self._request_models

    def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Run a tool, and return its result or a structured error. No exception escapes, so the server goes on."""
        handler = getattr(self._handlers, name)
        try:
            result: Model = handler(_parse_arguments(self._request_models[name], arguments))
            content = result.model_dump(mode="json")
        except RollproofError as error:
            return _error_result(error.code, error.message)
        except (OSError, sqlite3.OperationalError) as error:
            return _error_result("RUNTIME_UNAVAILABLE", f"The runtime could not complete the call: {error}")
        except Exception as error:
            from rollproof_evidence import crash

            internal_error = crash.report(error)
            return _error_result(internal_error.code, internal_error.message)
        text = types.TextContent(type="text", text=json.dumps(content, ensure_ascii=False))
        return types.CallToolResult(content=[text], structured_content=content)


def _parse_arguments(model: type[Model], arguments: dict[str, Any]) -> Model:
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        problems = error.errors()
    only_in_contract = all(problem["loc"][:1] == ("executionContract",) for problem in problems)
    code = "INVALID_EXECUTION_CONTRACT" if only_in_contract else "INVALID_ARGUMENTS"
    raise RollproofError(code, list_some(map(_describe_problem, problems), separator="; "))


def _describe_problem(problem: ErrorDetails) -> str:
    argument = ".".join(map(str, problem["loc"]))[:200]
    if problem["type"] == "extra_forbidden":
        return f"{argument}: unknown argument"
    return f"{argument}: {problem['msg'].removeprefix('Value error, ')}"


def _error_result(code: str, message: str) -> types.CallToolResult:
    body = ToolErrorBody(code=code, message=escape_undecodable(message))
    text = types.TextContent(type="text", text=f"{code}: {body.message}")
    return types.CallToolResult(content=[text], structured_content={"error": body.model_dump()}, is_error=True)


def _describe_tool(name: str, request: type[Model], result: type[Model]) -> types.Tool:
    effects, description = _TOOLS[name]
    # An error must fit the output schema too, and has none of the other fields.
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
    """Return a model's JSON schema without titles, and with references inlined, as some hosts do not follow them."""
    schema = model.model_json_schema(mode=mode)
    definitions = schema.pop("$defs", {})

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        definition = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else {}
        return {key: inline(value) for key, value in (definition | node).items() if key not in ("$ref", "title")}

    return dict(inline(schema))
