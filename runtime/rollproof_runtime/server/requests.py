"""The tools' arguments. They are strict: a misspelt contract must never start an unbounded worker.

The models have no docstrings, because pydantic would publish them in the tools' schemas.
"""

import posixpath
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from rollproof_evidence.model import Model
from rollproof_runtime.agents.records import Contract

MAX_PROMPT_CHARACTERS = 1_000_000
_DAY_MS = 86_400_000


def _refuse_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _normalize_write_path(path: str) -> str:
    normalized = posixpath.normpath(path)
    if posixpath.isabs(normalized) or ".." in path.split("/"):
        raise ValueError("must be relative to the workspace, with no '..' in it")
    return normalized


Name = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_refuse_nul)]
Prompt = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS, description="The task for the worker.")]


class ToolRequest(Model):
    model_config = ConfigDict(strict=True, validate_by_name=False)


class OpenWorkspaceRequest(ToolRequest):
    path: Name = Field(description="An absolute path to a folder under the allowed roots.")
    mode: Literal["checkout", "worktree"] = Field(
        default="checkout", description="checkout works in place. worktree makes a new git worktree."
    )
    base_ref: Name | None = Field(default=None, description="The commit for a worktree. Default: HEAD.")


class WorkspaceRequest(ToolRequest):
    workspace_id: Name = Field(description="From open_workspace.")


class AgentPreflightRequest(WorkspaceRequest):
    profile: Name = Field(description="A name from open_workspace's agents.")
    toolchain_id: Name | None = None


class ExecutionContract(ToolRequest):
    expected_head: str | None = Field(
        default=None,
        pattern="^([0-9a-fA-F]{40}|[0-9a-fA-F]{64})$",
        description="A full commit id, 40 or 64 hex digits. With any other HEAD, no worker starts.",
    )
    write_paths: list[Annotated[Name, AfterValidator(_normalize_write_path)]] | None = Field(
        default=None,
        max_length=10_000,
        description="Literal files or folders, relative to the workspace; no globs. [] allows no writes. "
        "A change elsewhere is observed and the worker is killed; it is not prevented or undone.",
    )
    max_files: int | None = Field(
        default=None, ge=0, description="Most paths that the agent may change over all its turns; 0 or more."
    )
    toolchain_id: Name | None = Field(default=None, description="Must be available, or no worker starts.")
    max_wall_ms: int | None = Field(
        default=None, ge=1, le=30 * _DAY_MS, description="Time limit for each turn; 1 or more."
    )
    idle_timeout_ms: int | None = Field(
        default=None,
        ge=1,
        description="After this much silence, activity reads stalled. Never ends a worker.",
    )

    def to_contract(self) -> Contract:
        return Contract(
            expected_head=self.expected_head.lower() if self.expected_head else None,
            write_paths=None if self.write_paths is None else tuple(self.write_paths),
            max_files=self.max_files,
            toolchain_id=self.toolchain_id,
            max_wall_ms=self.max_wall_ms,
            idle_timeout_ms=self.idle_timeout_ms,
        )


class AgentStartRequest(WorkspaceRequest):
    profile: Name = Field(description="A name from open_workspace's agents.")
    prompt: Prompt
    execution_contract: ExecutionContract | None = None
    attempt_key: Name | None = Field(
        default=None, description="Makes a retry safe: the same key and request return the same agent."
    )


class AgentRequest(WorkspaceRequest):
    agent_id: Name = Field(description="From agent_start.")


class AgentContinueRequest(AgentRequest):
    prompt: Prompt


class AgentStatusRequest(AgentRequest):
    wait_ms: int = Field(default=0, ge=0, le=50_000, description="Wait for the turn to end; 0 to 50000.")


class AgentListRequest(WorkspaceRequest):
    limit: int = Field(default=20, ge=1, le=500, description="1 to 500.")


class AgentReconcileRequest(AgentRequest):
    include_patch: bool = False


class WorkspaceVerifyRequest(WorkspaceRequest):
    toolchain_id: Name
    verifier: Name
    args: list[Annotated[str, AfterValidator(_refuse_nul)]] = Field(
        default=[], description="Passed as they are, with no shell."
    )
    timeout_ms: int = Field(default=600_000, ge=1, le=_DAY_MS, description="1 to 86400000.")
