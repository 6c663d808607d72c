"""The detached process that owns one turn: the worker, the watch and the limits.

It reads its order on stdin, and closes stdout once the worker runs or the turn has ended.
"""

import itertools
import os
import pickle
import select
import shutil
import sqlite3
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace

from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents import attribution, control_fifo
from rollproof_runtime.agents.records import (
    Agent,
    Candidate,
    ProviderHealth,
    Reason,
    TurnProgress,
    TurnSpec,
    TurnStatus,
)
from rollproof_runtime.agents.scope_monitor import ScopeMonitor
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.process import reaper
from rollproof_runtime.process.boundary import Boundary, Ending, Exit
from rollproof_runtime.providers import programs
from rollproof_runtime.providers.interface import Failure
from rollproof_runtime.workspace import baseline, storage
from rollproof_runtime.workspace.scanner import WorkspaceScanner
from rollproof_runtime.workspace.scope import Judgment, ScopeState
from rollproof_runtime.workspace.watch import Watch

_REPORT_SECONDS = 0.1
_REPORTS_PER_CATCH_UP = 5
_REASONS = {
    Ending.EXITED: Reason.COMPLETED,
    Ending.TIMEOUT: Reason.TIMEOUT,
    Ending.STOPPED: Reason.CANCELLED,
    Ending.KILLED: Reason.SUPERVISOR_LOST,
    Ending.LAUNCH_FAILED: Reason.LAUNCH_FAILED,
    Ending.REAPER_LOST: Reason.SUPERVISOR_LOST,
}


class _Turn:
    def __init__(self, spec: TurnSpec, boundary: Boundary) -> None:
        self._spec = spec
        self._boundary = boundary
        self._agent = spec.agent
        self._state = AgentStore(spec.state_dir)
        self._scratch = os.path.join(self._state.agent_folder(spec.agent.id), "scratch")
        self._provider = programs.adapter_for(spec.request)
        self._watch = Watch(enabled=spec.watch)
        self._scanner: WorkspaceScanner | None = None
        self._monitor: ScopeMonitor | None = None
        self._unobserved = ""
        self._foreign: dict[str, str] = {}
        self._violation: Judgment | None = None
        self._last_output: float | None = None
        self._last_mutation = spec.agent.progress.last_mutation
        self._exit = Exit(Ending.REAPER_LOST, None, "", False, 0)

    def run(self) -> None:
        if self._spec.cancel_fd is not None:
            threading.Thread(target=self._watch_cancel_fd, args=(self._spec.cancel_fd,), daemon=True).start()
        try:
            self._observe()
        except (RollproofError, OSError) as error:
            self._unobserved = f"The workspace could not be observed: {error}"
        expected = self._agent.contract.expected_head
        if self._scanner and self._agent.turn == 1 and expected not in (None, self._scanner.head):
            self._exit = Exit(Ending.LAUNCH_FAILED, None, "HEAD moved from expectedHead at the start.", True, 0)
        else:
            self._supervise()
        self._end()

    def _observe(self) -> None:
        began = time.monotonic()
        os.makedirs(self._scratch, exist_ok=True)
        if self._agent.turn == 1:
            taken = baseline.take(self._spec.root, self._spec.protected, self._watch.add, self._state.folder)
            scanner = WorkspaceScanner(taken, self._scratch, self._watch.add)
        else:
            taken = storage.load(attribution.baseline_path(self._state, self._agent))
            scanner = WorkspaceScanner(taken, self._scratch, self._watch.add)
            scanner.scan()
            self._foreign = attribution.verifier_changes(
                self._state, self._agent, self._state.candidate(self._agent.id)
            )
        cost = time.monotonic() - began
        self._monitor = ScopeMonitor(scanner, self._watch, self._agent.contract.bounds, self._foreign, cost)
        self._scanner = scanner

    def _supervise(self) -> None:
        invocation, limit = self._provider.invocation(), self._agent.contract.max_wall_ms
        environment = invocation.variables | self._spec.environment
        if self._boundary.launch(invocation.argv, self._spec.root, environment, limit and limit / 1000):
            self._agent = replace(self._agent, status=TurnStatus.RUNNING, started_at=time.time())
        ended, ending = os.pipe()
        reporter = threading.Thread(target=self._keep_reporting, args=(ended,), daemon=True)
        reporter.start()
        threading.Thread(
            target=self._pump, args=(invocation.stdin.encode(errors="replace"), ending), daemon=True
        ).start()
        if self._scanner and self._agent.turn == 1:
            with suppress(OSError):  # Limits hold without it. Only a later turn, or drift, needs the file.
                storage.save(self._scanner.baseline, attribution.baseline_path(self._state, self._agent))
        self._keep_watch(ended)
        if self._exit.ending is Ending.REAPER_LOST:
            self._exit = replace(self._exit, all_gone=reaper.end_descendants())
        elif self._exit.ending is Ending.LAUNCH_FAILED:
            self._note(ProviderHealth.NOT_LAUNCHED)
        reporter.join()

    def _pump(self, stdin: bytes, ending: int) -> None:
        def on_output(data: bytes, *, stderr: bool = False) -> None:
            self._last_output = time.time()
            (self._provider.stderr if stderr else self._provider.stdout)(data)
            if self._provider.fatal:
                self._boundary.kill()

        try:
            self._exit = self._boundary.wait(on_output, lambda data: on_output(data, stderr=True), stdin)
        finally:
            self._boundary.kill()
            os.close(ending)

    def _keep_watch(self, ended: int) -> None:
        while monitor := None if self._violation else self._monitor:
            sources = [ended] if self._watch.descriptor is None else [ended, self._watch.descriptor]
            if ended in _readable(sources, monitor.due() - time.monotonic()):
                return
            self._check(monitor)
        _readable([ended], None)

    def _keep_reporting(self, ended: int) -> None:
        """In a thread of its own, so that a wait for the database holds up no limit."""
        if self._agent.status is TurnStatus.RUNNING:
            self._report(even_if_unchanged=True)
            _release_server()
            for count in itertools.count(1):
                if _readable([ended], _REPORT_SECONDS):
                    return
                if not count % _REPORTS_PER_CATCH_UP:
                    self._provider.catch_up()
                self._report()

    def _watch_cancel_fd(self, cancel_fd: int) -> None:
        _readable([cancel_fd], None)
        control_fifo.send_cancel(self._state, self._agent)

    def _check(self, monitor: ScopeMonitor) -> None:
        began, mutations = time.monotonic(), self._scanner and self._scanner.mutations
        self._violation = monitor.check()
        if self._violation:
            self._boundary.kill()
        if self._scanner and self._scanner.mutations != mutations:
            self._last_mutation = time.time()
        time.sleep(min(time.monotonic() - began, 0.005))  # Lets a burst of events gather.

    def _progress(self) -> TurnProgress:
        report = self._provider.report(self._exit.code)
        changed = self._monitor.changed if self._monitor else {}
        activity = [at for at in (self._last_output, self._last_mutation) if at and at >= self._spec.agent.started_at]
        return TurnProgress(
            scope=self._monitor.state if self._monitor else ScopeState.UNKNOWN,
            changed=attribution.display_paths(changed, self._scanner.baseline.workspace if self._scanner else ""),
            changed_count=len(changed),
            session=report.session,
            response=report.response,
            response_bytes=report.response_bytes,
            usage=report.usage,
            failure=report.failure,
            detail=self._exit.failure or report.detail,
            last_activity=max(activity, default=None),
            last_mutation=self._last_mutation,
            watch=self._monitor.mechanism if self._monitor else None,
            cost=report.cost,
        )

    def _report(self, *, even_if_unchanged: bool = False) -> None:
        progress = self._progress()
        if even_if_unchanged or progress != self._agent.progress:
            agent = replace(self._agent, progress=progress)
            with suppress(sqlite3.Error):  # On a full disk the limits still hold.
                self._state.update(agent)
                self._agent = agent

    def _end(self) -> None:
        ended_at, candidate = time.time(), self._conclude()
        self._provider.catch_up()
        report = self._provider.report(self._exit.code)
        failure = report.failure
        reason = _REASONS[self._exit.ending]
        if candidate.scope is ScopeState.SCOPE_VIOLATION and (self._violation or self._exit.ending is Ending.EXITED):
            reason = Reason.SCOPE_VIOLATION
        elif failure:
            reason = Reason.PROVIDER_ERROR
        if failure or reason is Reason.TIMEOUT:
            self._note(ProviderHealth.REJECTED if failure is Failure.AUTH else ProviderHealth.FAILED)
        elif self._exit.code == 0 and report.reached_model:
            self._note(ProviderHealth.SUCCEEDED)
        progress = self._progress()
        if reason is Reason.SUPERVISOR_LOST:
            progress = replace(progress, detail="The worker's keeper process was signalled.")
        progress = attribution.apply_candidate(progress, candidate)
        ended = replace(self._agent, status=reason.status, reason=reason, ended_at=ended_at, progress=progress)
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._state.end_turn(ended, candidate)

    def _note(self, contact: ProviderHealth) -> None:
        self._state.save_provider_health(self._spec.identity.key(), contact)

    def _conclude(self) -> Candidate:
        if self._scanner is None:
            return attribution.unobserved_candidate(self._unobserved)
        mutations = self._scanner.mutations
        candidate = attribution.build_candidate(
            self._scanner, self._agent.contract.bounds, self._foreign, self._violation
        )
        if self._scanner.mutations != mutations:
            self._last_mutation = time.time()
        if not self._exit.all_gone and candidate.scope is ScopeState.WITHIN_SCOPE:
            why = "A process of the worker could not be killed, and may still write."
            candidate = replace(candidate, scope=ScopeState.UNKNOWN, unknown={candidate.workspace: why}, detail=why)
        target = attribution.patch_path(self._state, self._agent)
        return attribution.write_patch(candidate, self._scanner, self._scratch, target)


def mark(agent: Agent) -> str:
    return f"{agent.id}.{agent.turn}"


def _readable(sources: list[int], seconds: float | None) -> set[int]:
    poller = select.poll()
    for source in sources:
        poller.register(source, select.POLLIN)
    return {source for source, _ in poller.poll(None if seconds is None else max(0, seconds) * 1000)}


def _release_server() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def main() -> None:
    held = int(sys.argv[1])
    spec: TurnSpec = pickle.load(sys.stdin.buffer)
    if os.fork():  # A host that ends the server's whole process tree must not find us in it.
        os._exit(0)
    reaper.adopt_orphans()
    with Boundary(stop=held, mark=mark(spec.agent)) as boundary:
        _Turn(spec, boundary).run()
    os._exit(0)  # The server waits for the tether to close, so not for the interpreter to wind down.


if __name__ == "__main__":
    main()
