"""Start and continue agents. Every check that can refuse a turn runs before a worker is started."""

import hashlib
import json
import os
import pickle
import select
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.text import list_some
from rollproof_runtime.agents import (
    control_fifo,
    lifecycle,
    readiness,
    reconciliation,
    supervisor,
    verifiers,
    workspaces,
)
from rollproof_runtime.agents.readiness import Worker
from rollproof_runtime.agents.records import Agent, Contract, TurnSpec, TurnStatus, Workspace
from rollproof_runtime.agents.store import SUPERVISOR_LOG, AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.git import GitError
from rollproof_runtime.process import environment
from rollproof_runtime.providers.interface import TurnRequest
from rollproof_runtime.providers.registry import PROGRAMS
from rollproof_runtime.workspace.repository import Repository
from rollproof_runtime.workspace.scope import ScopeState

_START_TIMEOUT_MS = 30_000


@dataclass(frozen=True)
class TurnOwner:
    """A caller in this process that supplies the worker itself, and whose turns must end when the caller does."""

    worker: Worker
    cancel_fd: int
    """The read end of a pipe. When the write end is closed, for whatever reason, the turn is cancelled."""


class _AlreadyStartedError(Exception):
    """The same attempt key and request have already started an agent."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent


def start_agent(
    config: Config,
    store: AgentStore,
    workspace: Workspace,
    profile: str,
    prompt: str,
    contract: Contract,
    attempt_key: str | None,
    owner: TurnOwner | None = None,
) -> Agent:
    """Start a new agent's first turn. A repeated `attempt_key` returns the agent that the key started before."""
    request_digest = hashlib.sha256(json.dumps([profile, prompt, vars(contract)]).encode()).hexdigest()
    now = time.time()
    agent = Agent(
        id=f"agt_{os.urandom(8).hex()}",
        workspace_id=workspace.id,
        checkout=workspace.checkout,
        profile=profile,
        contract=contract,
        turn=1,
        status=TurnStatus.STARTING,
        created_at=now,
        started_at=now,
    )

    def reserve() -> None:
        _raise_if_already_started(store, workspace.id, attempt_key, request_digest)
        readiness.refuse_if_busy_or_full(config, store, workspace)
        store.add_agent(agent, attempt_key, request_digest)

    try:
        _raise_if_already_started(store, workspace.id, attempt_key, request_digest)
        worker = _admit_worker(config, workspace, agent, owner)
        if contract.expected_head:
            _refuse_other_head(workspace.root, contract.expected_head)
        spec = _build_spec(config, store.folder, workspace.root, agent, worker, prompt, owner)
        return _launch(store, spec, reserve)
    except _AlreadyStartedError as error:
        return lifecycle.refresh_agent(store, error.agent)


def continue_agent(
    config: Config,
    store: AgentStore,
    workspace: Workspace,
    previous: Agent,
    prompt: str,
    owner: TurnOwner | None = None,
) -> Agent:
    """Start an agent's next turn, in the same provider session and under the same contract."""
    already_running = RollproofError(
        "AGENT_ALREADY_RUNNING", f"Agent {previous.id} is in a turn. Wait for it, or cancel it."
    )
    if previous.active:
        raise already_running
    worker = _admit_worker(config, workspace, previous, owner)
    agent = replace(
        previous,
        turn=previous.turn + 1,
        status=TurnStatus.STARTING,
        started_at=time.time(),
        reason=None,
        ended_at=None,
        progress=replace(previous.progress, response="", response_bytes=0, detail="", failure=None, last_activity=None),
    )

    def refuse_if_another_turn_began() -> None:
        if store.agent(previous.id) != previous:
            raise already_running
        readiness.refuse_if_busy_or_full(config, store, workspace)

    def reserve() -> None:
        refuse_if_another_turn_began()
        store.begin_turn(agent)

    if blocker := _find_continuation_blocker(store, previous):
        lifecycle.end_lost_turns(store)
        refuse_if_another_turn_began()  # What looked like drift may be the work of a turn that has just begun.
        raise RollproofError("CONTINUATION_ADMISSION_FAILED", f"{blocker} Start a new agent.")
    spec = _build_spec(config, store.folder, workspace.root, agent, worker, prompt, owner)
    return _launch(store, spec, reserve)


def _raise_if_already_started(
    store: AgentStore, workspace_id: str, attempt_key: str | None, request_digest: str
) -> None:
    attempt = None if attempt_key is None else store.find_attempt(workspace_id, attempt_key)
    if attempt is None:
        return
    agent, stored_digest = attempt
    if stored_digest != request_digest:
        message = f"This attemptKey started agent {agent.id} with a different request. Use a new attemptKey."
        raise RollproofError("ATTEMPT_REPLAY_CONFLICT", message)
    raise _AlreadyStartedError(agent)


def _admit_worker(config: Config, workspace: Workspace, agent: Agent, owner: TurnOwner | None) -> Worker:
    """Return the worker to run, after checking that the workspace, the program and the toolchain are there."""
    workspaces.refuse_if_moved(workspace)
    if owner:
        worker = owner.worker
    else:
        worker = readiness.find_worker(readiness.find_profile(config, workspace.root, agent.profile), workspace.root)
    if agent.contract.toolchain_id is not None:
        verifiers.resolve_commands(config, agent.contract.toolchain_id, workspace.root)
    return worker


def _refuse_other_head(root: str, expected_head: str) -> None:
    try:
        head = Repository.discover(root).head()
    except GitError as error:
        raise RollproofError("STALE_WORKSPACE", f"HEAD cannot be read: {error.message}") from error
    if head != expected_head:
        raise RollproofError("STALE_WORKSPACE", f"Expected HEAD {expected_head}, found {head or 'no commit'}.")


def _find_continuation_blocker(store: AgentStore, agent: Agent) -> str | None:
    """Return the reason why the agent may not have another turn, if there is one."""
    if agent.progress.scope is ScopeState.SCOPE_VIOLATION:
        return "The agent violated its scope."
    reconciled = reconciliation.reconcile(store, agent)
    if agent.progress.scope is ScopeState.UNKNOWN or reconciled.drifted is None:
        return "The changes in the workspace cannot be attributed."
    if reconciled.drifted:
        paths = list_some(reconciled.display_paths(reconciled.drifted))
        return f"Others have changed the workspace since the last turn: {paths}."
    if reconciled.head != reconciled.candidate.head:
        return "HEAD has moved since the last turn."
    return None


def _build_spec(
    config: Config, state_dir: str, root: str, agent: Agent, worker: Worker, prompt: str, owner: TurnOwner | None
) -> TurnSpec:
    settings = worker.profile.settings
    if settings.provider != "command" and not prompt.strip():
        raise RollproofError("INVALID_ARGUMENTS", "prompt: must not be blank.")
    request = TurnRequest(
        provider=settings.provider,
        command=worker.command,
        brief=worker.profile.body,
        task=prompt,
        model=settings.model,
        effort=settings.effort or settings.thinking,
        write_paths=agent.contract.write_paths,
        session=agent.progress.session,
        usage=agent.progress.usage,
        transcripts=PROGRAMS[settings.provider].transcript_folder(worker.environment),
    )
    return TurnSpec(
        state_dir=state_dir,
        agent=agent,
        root=root,
        request=request,
        environment=worker.environment,
        protected=config.file.protected_paths,
        use_events=config.file.agents.watch == "events",
        identity=worker.identity,
        cancel_fd=owner.cancel_fd if owner else None,
    )


def _launch(store: AgentStore, spec: TurnSpec, reserve: Callable[[], None]) -> Agent:
    """Start the turn's supervisor, and return once the worker runs or the turn has ended.

    `reserve` runs in a transaction. It makes the last checks and adds the turn to the store.
    """
    agent = spec.agent
    lifecycle.end_lost_turns(store)
    with ExitStack() as stack:
        # The control FIFO is held from before the turn is visible, so that nobody takes the turn for a lost one.
        with store.transaction():
            reserve()
            control_fd = control_fifo.create(store, agent)
            stack.callback(os.close, control_fd)
        process = _spawn_supervisor(store.agent_folder(agent.id), control_fd, spec.cancel_fd)
    with suppress_and_log(BrokenPipeError), process:
        assert process.stdin
        assert process.stdout
        with process.stdin:
            pickle.dump(spec, process.stdin)
        poller = select.poll()
        poller.register(process.stdout, select.POLLIN)
        poller.poll(_START_TIMEOUT_MS)
    return lifecycle.refresh_agent(store, store.agent(agent.id) or agent)


def _spawn_supervisor(agent_folder: str, control_fd: int, cancel_fd: int | None) -> "subprocess.Popen[bytes]":
    argv = [sys.executable, "-P", "-X", "utf8", "-m", supervisor.__name__, str(control_fd)]
    log_path = os.path.join(agent_folder, SUPERVISOR_LOG)
    debug(f"Launching {' '.join(argv)} (its log is {log_path})")
    with open(log_path, "ab") as log:
        return subprocess.Popen(
            argv,
            pass_fds=[control_fd] if cancel_fd is None else [control_fd, cancel_fd],
            start_new_session=True,
            cwd="/",
            env=environment.for_runtime_process(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        )
