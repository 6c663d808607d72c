"""The tool handlers. Each one unpacks its request, calls the runtime and builds the result."""

import os
from contextvars import ContextVar
from typing import BinaryIO

from rollproof_evidence.errors import RollproofError
from rollproof_runtime import profiles
from rollproof_runtime.agents import attribution, lifecycle, readiness, reconciliation, turns, verifiers, workspaces
from rollproof_runtime.agents.output_redactor import OutputRedactor
from rollproof_runtime.agents.records import MAX_LISTED_PATHS, Agent, Contract, Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.git import escape_undecodable
from rollproof_runtime.process.boundary import Ending
from rollproof_runtime.server import requests, results

_MAX_PATCH_BYTES = 60_000
CALL_ABANDONED: ContextVar[BinaryIO] = ContextVar("abandoned")
"""A pipe that becomes readable when the host stops waiting for the current call."""


class ToolHandlers:
    """One method for each tool, with the tool's name. Its type hints give the tool's input and output schemas."""

    def __init__(self, config: Config, store: AgentStore) -> None:
        self._config = config
        self._store = store

    def open_workspace(self, request: requests.OpenWorkspaceRequest) -> results.OpenedWorkspace:
        config = self._config
        is_worktree = request.mode == "worktree"
        if is_worktree:
            workspace = workspaces.open_worktree(config, self._store, request.path, request.base_ref)
        elif request.base_ref is not None:
            raise RollproofError("INVALID_ARGUMENTS", "baseRef needs mode: worktree. A checkout is used as it is.")
        else:
            workspace = workspaces.open_checkout(config, self._store, request.path)
        source = workspaces.read_git_state(workspace.source)
        if config.file.agents.enabled:
            catalogue = profiles.load_catalogue(config, workspace.root)
        else:
            catalogue = profiles.ProfileCatalogue(profiles={}, problems=[])
        return results.OpenedWorkspace(
            workspace_id=workspace.id,
            root=escape_undecodable(workspace.root),
            mode=request.mode,
            head=workspace.base or source.head,
            dirty=False if is_worktree else source.dirty,
            base=workspace.base,
            source_dirty=source.dirty if is_worktree else None,
            agents=tuple(
                results.ProfileSummary(
                    name=name,
                    description=profile.settings.description,
                    provider=profile.settings.provider,
                    model=profile.settings.model,
                )
                for name, profile in catalogue.profiles.items()
            ),
            profile_problems=tuple(map(escape_undecodable, catalogue.problems[:20])),
            toolchains=tuple(
                results.ToolchainSummary(id=toolchain.id, verifiers=tuple(toolchain.verifiers))
                for toolchain in config.file.toolchains
            ),
        )

    def agent_preflight(self, request: requests.AgentPreflightRequest) -> results.PreflightResult:
        workspace = self._find_workspace(request)
        lifecycle.end_lost_turns(self._store)
        assessment = readiness.assess_readiness(
            self._config, self._store, workspace, request.profile, request.toolchain_id
        )
        condition = _read_condition(workspace)
        if condition.dirty is None and assessment.runtime_ready:
            assessment.runtime_ready = None
            assessment.unknowns.append("runtimeReady: git cannot read this workspace, so changes cannot be attributed.")
        toolchain = None
        if request.toolchain_id:
            toolchain = results.ToolchainState(id=request.toolchain_id, available=bool(assessment.toolchain_available))
        return results.PreflightResult(
            readiness=results.ReadinessParts(
                dispatch_state=assessment.dispatch_state,
                profile_resolved=assessment.profile_resolved,
                provider_configured=results.bool_or_unknown(assessment.provider_configured),
                auth_ready=results.bool_or_unknown(assessment.auth_ready),
                provider_reachable=results.bool_or_unknown(assessment.provider_reachable),
                runtime_ready=results.bool_or_unknown(assessment.runtime_ready),
                capacity_available=assessment.capacity_available,
                basis=assessment.basis,
                observed_at=results.format_timestamp(assessment.observed_at),
            ),
            blockers=tuple(
                results.Blocker(code=error.code, detail=escape_undecodable(error.message))
                for error in assessment.blockers
            ),
            unknowns=tuple(assessment.unknowns),
            workspace=condition,
            toolchain=toolchain,
        )

    def agent_start(self, request: requests.AgentStartRequest) -> results.AgentSummary:
        contract = request.execution_contract.to_contract() if request.execution_contract else Contract()
        workspace = self._find_workspace(request)
        agent = turns.start_agent(
            self._config, self._store, workspace, request.profile, request.prompt, contract, request.attempt_key
        )
        return results.AgentSummary.from_agent(agent)

    def agent_continue(self, request: requests.AgentContinueRequest) -> results.AgentSummary:
        workspace = self._find_workspace(request)
        agent = turns.continue_agent(self._config, self._store, workspace, self._find_agent(request), request.prompt)
        return results.AgentSummary.from_agent(agent)

    def agent_status(self, request: requests.AgentStatusRequest) -> results.AgentStatus:
        return results.build_status(
            lifecycle.wait_for_turn(self._store, self._find_agent(request), request.wait_ms / 1000)
        )

    def agent_cancel(self, request: requests.AgentRequest) -> results.AgentStatus:
        return results.build_status(lifecycle.cancel_turn(self._store, self._find_agent(request)))

    def agent_list(self, request: requests.AgentListRequest) -> results.AgentList:
        return list_agents(self._store, self._find_workspace(request).id, request.limit)

    def agent_reconcile(self, request: requests.AgentReconcileRequest) -> results.ReconciledAgent:
        workspace = self._find_workspace(request)
        return reconcile(self._store, workspace, self._find_agent(request), include_patch=request.include_patch)

    def workspace_verify(self, request: requests.WorkspaceVerifyRequest) -> results.VerifierResult:
        workspace = self._find_workspace(request)
        workspaces.refuse_if_moved(workspace)
        commands = verifiers.resolve_commands(self._config, request.toolchain_id, workspace.root, request.verifier)
        lifecycle.end_lost_turns(self._store)
        run = verifiers.run_verifier(
            self._store,
            workspace,
            self._config.file.protected_paths,
            argv=(*commands[request.verifier], *request.args),
            timeout=request.timeout_ms / 1000,
            cancel_fd=CALL_ABANDONED.get().fileno(),
        )
        redactor = OutputRedactor(os.environ)
        return results.VerifierResult(
            ok=run.exit.code == 0,
            exit_code=run.exit.code,
            timed_out=run.exit.ending is Ending.TIMEOUT,
            duration_ms=run.exit.duration_ms,
            stdout=redactor.clean(run.stdout.text()),
            stderr=redactor.clean(run.stderr.text()),
            stdout_bytes=run.stdout.total,
            stderr_bytes=run.stderr.total,
            truncated=run.stdout.truncated or run.stderr.truncated or len(run.changed or ()) > MAX_LISTED_PATHS,
            head=run.head,
            workspace_digest=run.workspace_digest,
            changed_paths=None if run.changed is None else attribution.display_paths(run.changed, run.workspace),
            changed_path_count=None if run.changed is None else len(run.changed),
        )

    def _find_workspace(self, request: requests.WorkspaceRequest) -> Workspace:
        return workspaces.find_workspace(self._config, self._store, request.workspace_id)

    def _find_agent(self, request: requests.AgentRequest) -> Agent:
        return lifecycle.find_agent(self._store, request.agent_id, self._find_workspace(request).id)


def list_agents(store: AgentStore, workspace_id: str | None, limit: int) -> results.AgentList:
    agents, total = store.agents(workspace_id, limit)
    summaries = tuple(results.AgentSummary.from_agent(lifecycle.refresh_agent(store, agent)) for agent in agents)
    return results.AgentList(agents=summaries, total=total, truncated=total > len(agents))


def reconcile(store: AgentStore, workspace: Workspace, agent: Agent, *, include_patch: bool) -> results.ReconciledAgent:
    reconciled = reconciliation.reconcile(store, agent)
    patch = reconciliation.read_patch(store, agent, _MAX_PATCH_BYTES) if include_patch else None
    return results.ReconciledAgent(
        agent_id=agent.id,
        agent_state=agent.status,
        terminal_reason=agent.reason,
        workspace=_read_condition(workspace),
        candidate=results.CandidateView.from_reconciliation(reconciled, patch),
    )


def _read_condition(workspace: Workspace) -> results.WorkspaceCondition:
    git_state = workspaces.read_git_state(workspace.root)
    return results.WorkspaceCondition(head=git_state.head, dirty=git_state.dirty)
