"""Starting and continuing agents. Every refusal comes before any worker."""

import hashlib
import json
import os
import pickle
import select
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from rollproof_evidence.errors import RollproofError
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
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.config import Config
from rollproof_runtime.git import GitError
from rollproof_runtime.process import environment
from rollproof_runtime.providers.interface import TurnRequest
from rollproof_runtime.providers.programs import PROGRAMS
from rollproof_runtime.workspace.repository import Repository
from rollproof_runtime.workspace.scope import ScopeState

_START_TIMEOUT_MS = 30_000


@dataclass(frozen=True)
class Owner:
    """A caller in this process that has found the worker itself, and whose turns must not outlive it."""

    worker: Worker
    cancel_fd: int
    """The reading end of a pipe. Once the other end is closed, for whatever reason, the turn is cancelled."""


class _AlreadyStartedError(Exception):
    def __init__(self, agent: Agent) -> None:
        self.agent = agent


def start(
    config: Config,
    store: AgentStore,
    workspace: Workspace,
    profile: str,
    prompt: str,
    contract: Contract,
    attempt_key: str | None,
    owner: Owner | None = None,
) -> Agent:
    request = hashlib.sha256(json.dumps([profile, prompt, vars(contract)]).encode()).hexdigest()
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

    def look_for_replay() -> None:
        if attempt_key is not None and (earlier := store.attempt(workspace.id, attempt_key)):
            if earlier[1] != request:
                message = f"This attemptKey started agent {earlier[0].id} with another request."
                raise RollproofError("ATTEMPT_REPLAY_CONFLICT", message)
            raise _AlreadyStartedError(earlier[0])

    def reserve() -> None:
        look_for_replay()
        readiness.refuse_if_no_room(config, store, workspace)
        store.add(agent, attempt_key, request)

    try:
        look_for_replay()
        worker = _admit_worker(config, workspace, agent, owner)
        if contract.expected_head:
            _refuse_other_head(workspace, contract.expected_head)
        return _launch(config, store, workspace, agent, worker, prompt, reserve, owner)
    except _AlreadyStartedError as replay:
        return lifecycle.current(store, replay.agent)


def resume(
    config: Config, store: AgentStore, workspace: Workspace, earlier: Agent, prompt: str, owner: Owner | None = None
) -> Agent:
    running = RollproofError("AGENT_ALREADY_RUNNING", f"Agent {earlier.id} is in a turn. Wait for it, or cancel it.")
    if earlier.active:
        raise running
    worker = _admit_worker(config, workspace, earlier, owner)
    agent = replace(
        earlier,
        turn=earlier.turn + 1,
        status=TurnStatus.STARTING,
        started_at=time.time(),
        reason=None,
        ended_at=None,
        progress=replace(earlier.progress, response="", response_bytes=0, detail="", failure=None, last_activity=None),
    )

    def refuse_if_overtaken() -> None:
        if store.agent(earlier.id) != earlier:
            raise running
        readiness.refuse_if_no_room(config, store, workspace)

    def reserve() -> None:
        refuse_if_overtaken()
        store.begin_turn(agent)

    if obstacle := _find_continuation_blocker(store, earlier):
        lifecycle.end_lost_turns(store)
        refuse_if_overtaken()  # What looked like drift may be a turn that has just begun.
        raise RollproofError("CONTINUATION_ADMISSION_FAILED", f"{obstacle} Start a new agent.")
    return _launch(config, store, workspace, agent, worker, prompt, reserve, owner)


def _admit_worker(config: Config, workspace: Workspace, agent: Agent, owner: Owner | None) -> Worker:
    workspaces.refuse_if_moved(workspace)
    if owner:
        worker = owner.worker
    else:
        worker = readiness.find_worker(readiness.find_profile(config, workspace, agent.profile), workspace.root)
    if agent.contract.toolchain_id is not None:
        verifiers.resolve_commands(config, agent.contract.toolchain_id, workspace.root)
    return worker


def _refuse_other_head(workspace: Workspace, expected: str) -> None:
    try:
        head = Repository.around(workspace.root).head()
    except GitError as error:
        raise RollproofError("STALE_WORKSPACE", f"HEAD cannot be read: {error.message}") from error
    if head != expected:
        raise RollproofError("STALE_WORKSPACE", f"Expected HEAD {expected}, found {head or 'no commit'}.")


def _find_continuation_blocker(store: AgentStore, agent: Agent) -> str | None:
    if agent.progress.scope is ScopeState.SCOPE_VIOLATION:
        return "The agent violated its scope."
    found = reconciliation.reconcile(store, agent)
    if agent.progress.scope is ScopeState.UNKNOWN or found.drifted is None:
        return "What changed in the workspace cannot be attributed."
    if found.drifted:
        return f"Others have changed the workspace since the last turn: {', '.join(found.shown(found.drifted)[:5])}."
    if found.head != found.candidate.head:
        return "HEAD has moved since the last turn."
    return None


def _launch(
    config: Config,
    store: AgentStore,
    workspace: Workspace,
    agent: Agent,
    worker: Worker,
    prompt: str,
    reserve: Callable[[], None],
    owner: Owner | None,
) -> Agent:
    settings = worker.profile.settings
    if settings.provider != "command" and not prompt.strip():
        raise RollproofError("INVALID_ARGUMENTS", "prompt: it is blank.")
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
    spec = TurnSpec(
        state_dir=store.folder,
        agent=agent,
        root=workspace.root,
        request=request,
        environment=worker.environment,
        protected=config.file.protected_paths,
        watch=config.file.agents.watch == "events",
        identity=worker.identity,
        cancel_fd=owner.cancel_fd if owner else None,
    )
    lifecycle.end_lost_turns(store)
    with ExitStack() as ours:
        # The tether is held from before the turn is visible, so nobody takes it for a lost one.
        with store.exclusively():
            reserve()
            held = control_fifo.create(store, agent)
            ours.callback(os.close, held)
        with open(os.path.join(store.agent_folder(agent.id), "supervisor.log"), "ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-X", "utf8", "-m", supervisor.__name__, str(held)],
                pass_fds=[held, owner.cancel_fd] if owner else [held],
                start_new_session=True,
                cwd="/",
                env=environment.for_runtime_process(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
    with suppress(BrokenPipeError), process:
        assert process.stdin
        assert process.stdout
        with process.stdin:
            pickle.dump(spec, process.stdin)
        poller = select.poll()
        poller.register(process.stdout, select.POLLIN)
        poller.poll(_START_TIMEOUT_MS)
    return lifecycle.current(store, store.agent(agent.id) or agent)
