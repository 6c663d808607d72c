"""One method for each tool: it takes the request apart, calls the runtime, and builds the result."""

from contextvars import ContextVar
from typing import BinaryIO

from rollproof_evidence.errors import RollproofError
from rollproof_runtime import profiles
from rollproof_runtime.agents import attribution, lifecycle, readiness, reconciliation, turns, verifiers, workspaces
from rollproof_runtime.agents.records import LISTED_PATHS, Agent, Contract, Workspace
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.git import readable
from rollproof_runtime.process.boundary import Ending
from rollproof_runtime.server import requests, results

_MAX_PATCH_BYTES = 60_000
CALL_ABANDONED: ContextVar[BinaryIO] = ContextVar("abandoned")
"""Becomes readable when the host no longer waits for this call."""


class ToolHandlers:
    def __init__(self, config: Config, store: AgentStore) -> None:
        self._config = config
        self._store = store

    def open_workspace(self, request: requests.OpenWorkspaceRequest) -> results.OpenedWorkspace:
        config, is_worktree = self._config, request.mode == "worktree"
        if is_worktree:
            workspace = workspaces.open_worktree(config, self._store, request.path, request.base_ref)
        elif request.base_ref is not None:
            raise RollproofError("INVALID_ARGUMENTS", "baseRef needs mode: worktree. A checkout is used as it is.")
        else:
            workspace = workspaces.open_checkout(config, self._store, request.path)
        source = workspaces.read_git_state(workspace.source)
        found = (
            profiles.catalogue(config, workspace.root)
            if config.file.agents.enabled
            else profiles.ProfileCatalogue({}, [])
        )
        return results.OpenedWorkspace(
            workspace_id=workspace.id,
            root=readable(workspace.root),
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
                for name, profile in found.profiles.items()
            ),
            profile_problems=tuple(map(readable, found.problems[:20])),
            toolchains=tuple(
                results.ToolchainSummary(id=each.id, verifiers=tuple(each.verifiers)) for each in config.file.toolchains
            ),
        )

    def agent_preflight(self, request: requests.AgentPreflightRequest) -> results.PreflightResult:
        workspace = self._workspace(request)
        lifecycle.end_lost_turns(self._store)
        found = readiness.assess_readiness(self._config, self._store, workspace, request.profile, request.toolchain_id)
        condition = _read_condition(workspace)
        if condition.dirty is None and found.runtime_ready:
            found.runtime_ready = None
            found.unknowns.append("runtimeReady: git cannot read this workspace, so changes cannot be attributed.")
        return results.PreflightResult(
            readiness=results.ReadinessParts(
                dispatch_state=found.dispatch,
                profile_resolved=found.profile_resolved,
                provider_configured=results.bool_or_unknown(found.provider_configured),
                auth_ready=results.bool_or_unknown(found.auth_ready),
                provider_reachable=results.bool_or_unknown(found.provider_reachable),
                runtime_ready=results.bool_or_unknown(found.runtime_ready),
                capacity_available=found.capacity_available,
                basis=found.basis,
                observed_at=results.format_timestamp(found.observed_at),
            ),
            blockers=tuple(results.Blocker(code=each.code, detail=readable(each.message)) for each in found.blockers),
            unknowns=tuple(found.unknowns),
            workspace=condition,
            toolchain=results.ToolchainState(id=request.toolchain_id, available=bool(found.toolchain_available))
            if request.toolchain_id
            else None,
        )

    def agent_start(self, request: requests.AgentStartRequest) -> results.AgentSummary:
        contract = request.execution_contract.contract() if request.execution_contract else Contract()
        workspace = self._workspace(request)
        return results.AgentSummary.of(
            turns.start(
                self._config,
                self._store,
                workspace,
                request.profile,
                request.prompt,
                contract,
                request.attempt_key,
            )
        )

    def agent_continue(self, request: requests.AgentContinueRequest) -> results.AgentSummary:
        workspace, agent = self._workspace(request), self._agent(request)
        return results.AgentSummary.of(turns.resume(self._config, self._store, workspace, agent, request.prompt))

    def agent_status(self, request: requests.AgentStatusRequest) -> results.AgentStatus:
        return results.build_status(lifecycle.wait(self._store, self._agent(request), request.wait_ms / 1000))

    def agent_cancel(self, request: requests.AgentRequest) -> results.AgentStatus:
        return results.build_status(lifecycle.cancel(self._store, self._agent(request)))

    def agent_list(self, request: requests.AgentListRequest) -> results.AgentList:
        return list_agents(self._store, self._workspace(request).id, request.limit)

    def agent_reconcile(self, request: requests.AgentReconcileRequest) -> results.ReconciledAgent:
        workspace, agent = self._workspace(request), self._agent(request)
        return reconcile(self._store, workspace, agent, include_patch=request.include_patch)

    def workspace_verify(self, request: requests.WorkspaceVerifyRequest) -> results.VerifierResult:
        workspace = self._workspace(request)
        workspaces.refuse_if_moved(workspace)
        command = verifiers.resolve_commands(self._config, request.toolchain_id, workspace.root, request.verifier)
        lifecycle.end_lost_turns(self._store)
        argv = (*command[request.verifier], *request.args)
        ran = verifiers.run_verifier(
            self._config, self._store, workspace, argv, request.timeout_ms / 1000, CALL_ABANDONED.get().fileno()
        )
        return results.VerifierResult(
            ok=ran.exit.code == 0,
            exit_code=ran.exit.code,
            timed_out=ran.exit.ending is Ending.TIMEOUT,
            duration_ms=ran.exit.duration_ms,
            stdout=ran.stdout.text(),
            stderr=ran.stderr.text(),
            stdout_bytes=ran.stdout.total,
            stderr_bytes=ran.stderr.total,
            truncated=ran.stdout.cut or ran.stderr.cut or len(ran.changed or ()) > LISTED_PATHS,
            head=ran.head,
            workspace_digest=ran.digest,
            changed_paths=None if ran.changed is None else attribution.display_paths(ran.changed, ran.workspace),
            changed_path_count=None if ran.changed is None else len(ran.changed),
        )

    def _workspace(self, request: requests.WorkspaceRequest) -> Workspace:
        return workspaces.find_workspace(self._config, self._store, request.workspace_id)

    def _agent(self, request: requests.AgentRequest) -> Agent:
        return lifecycle.find_agent(self._store, request.agent_id, self._workspace(request).id)


def list_agents(store: AgentStore, workspace_id: str | None, limit: int) -> results.AgentList:
    agents, total = store.agents(workspace_id, limit)
    summaries = tuple(results.AgentSummary.of(lifecycle.current(store, agent)) for agent in agents)
    return results.AgentList(agents=summaries, total=total, truncated=total > len(agents))


def reconcile(store: AgentStore, workspace: Workspace, agent: Agent, *, include_patch: bool) -> results.ReconciledAgent:
    found = reconciliation.reconcile(store, agent)
    patch = reconciliation.read_patch(store, agent, _MAX_PATCH_BYTES) if include_patch else None
    return results.ReconciledAgent(
        agent_id=agent.id,
        agent_state=agent.status,
        terminal_reason=agent.reason,
        workspace=_read_condition(workspace),
        candidate=results.CandidateView.of(found, patch, attribution.patch_path(store, agent), _MAX_PATCH_BYTES),
    )


def _read_condition(workspace: Workspace) -> results.WorkspaceCondition:
    found = workspaces.read_git_state(workspace.root)
    return results.WorkspaceCondition(head=found.head, dirty=found.dirty)
