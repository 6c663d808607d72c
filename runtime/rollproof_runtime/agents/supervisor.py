"""The supervisor: a detached process that runs one turn, watches the workspace and enforces the limits.

Its argument is the descriptor of the turn's control FIFO. It reads a pickled `TurnSpec` from stdin, and closes stdout
once the worker runs or the turn has ended. Its stderr is the agent's supervisor.log.
"""

import itertools
import os
import pickle
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_runtime.agents import attribution, control_fifo
from rollproof_runtime.agents.output_redactor import OutputRedactor
from rollproof_runtime.agents.records import (
    Candidate,
    ProviderHealth,
    TerminalReason,
    TurnProgress,
    TurnSpec,
    TurnStatus,
)
from rollproof_runtime.agents.scope_monitor import ScopeMonitor
from rollproof_runtime.agents.store import AgentStore, DamagedStoreError
from rollproof_runtime.polling import wait_readable
from rollproof_runtime.process import reaper
from rollproof_runtime.process.boundary import Boundary, CommandExit, Ending
from rollproof_runtime.providers import registry
from rollproof_runtime.providers.interface import FailureKind
from rollproof_runtime.workspace import baseline, storage
from rollproof_runtime.workspace.scanner import WorkspaceScanner
from rollproof_runtime.workspace.scope import Judgment, ScopeState
from rollproof_runtime.workspace.watch import FileWatcher

_REPORT_SECONDS = 0.1
_REPORTS_PER_CATCH_UP = 5
_MAX_EVENT_BATCH_SECONDS = 0.005
_REASON_BY_ENDING = {
    Ending.EXITED: TerminalReason.COMPLETED,
    Ending.TIMEOUT: TerminalReason.TIMEOUT,
    Ending.STOPPED: TerminalReason.CANCELLED,
    Ending.KILLED: TerminalReason.SUPERVISOR_LOST,
    Ending.LAUNCH_FAILED: TerminalReason.LAUNCH_FAILED,
    Ending.REAPER_LOST: TerminalReason.SUPERVISOR_LOST,
}


class _Supervisor:
    """One turn. The main thread enforces the scope, and other threads read the output and report progress."""

    def __init__(self, spec: TurnSpec, boundary: Boundary) -> None:
        self._spec = spec
        self._boundary = boundary
        self._agent = spec.agent
        self._store = AgentStore(spec.state_dir)
        self._scratch = os.path.join(self._store.agent_folder(spec.agent.id), "scratch")
        self._provider = registry.create_adapter(spec.request)
        self._redactor = OutputRedactor(spec.environment)
        self._watch = FileWatcher(enabled=spec.use_events)
        self._scanner: WorkspaceScanner | None = None
        self._monitor: ScopeMonitor | None = None
        self._unobserved_reason = ""
        self._foreign: dict[str, str] = {}
        self._violation: Judgment | None = None
        self._thread_errors: list[Exception] = []
        self._last_output: float | None = None
        self._last_mutation = spec.agent.progress.last_mutation
        self._exit = CommandExit(Ending.REAPER_LOST, code=None, failure="", all_gone=False, duration_ms=0)

    def run(self) -> None:
        if self._spec.cancel_fd is not None:
            self._start_thread(self._forward_cancel, self._spec.cancel_fd)
        try:
            self._start_observing()
        except (RollproofError, OSError) as error:
            self._unobserved_reason = f"The workspace could not be observed: {error}"
        expected_head = self._agent.contract.expected_head
        if self._scanner and self._agent.turn == 1 and expected_head not in (None, self._scanner.head):
            failure = "HEAD moved from expectedHead at the start of the turn, so no worker was started."
            self._exit = CommandExit(Ending.LAUNCH_FAILED, code=None, failure=failure, all_gone=True, duration_ms=0)
        else:
            self._run_worker()
        self._end_turn()

    def _start_thread(self, target: Callable[..., None], *arguments: object) -> threading.Thread:
        """Start a thread. If it raises an exception, the worker is killed and the main thread raises it again."""

        def run_target() -> None:
            try:
                target(*arguments)
            except Exception as error:
                self._thread_errors.append(error)
                self._boundary.kill()

        thread = threading.Thread(target=run_target, daemon=True)
        thread.start()
        return thread

    def _start_observing(self) -> None:
        """Take the baseline in the first turn, or load it in a later turn, and set up the scope monitor."""
        started = time.monotonic()
        os.makedirs(self._scratch, exist_ok=True)
        if self._agent.turn == 1:
            snapshot = baseline.take(self._spec.root, self._spec.protected, self._watch.add, self._store.folder)
            scanner = WorkspaceScanner(snapshot, self._scratch, self._watch.add)
        else:
            snapshot = storage.load(attribution.baseline_path(self._store, self._agent))
            scanner = WorkspaceScanner(snapshot, self._scratch, self._watch.add)
            scanner.scan()
            previous = self._store.candidate(self._agent.id)
            self._foreign = attribution.verifier_changes(self._store, self._agent, previous)
        scan_seconds = time.monotonic() - started
        self._monitor = ScopeMonitor(scanner, self._watch, self._agent.contract.bounds, self._foreign, scan_seconds)
        self._scanner = scanner

    def _run_worker(self) -> None:
        """Launch the worker, and return once it has ended."""
        invocation = self._provider.build_invocation()
        environment = invocation.variables | self._spec.environment
        max_wall_ms = self._agent.contract.max_wall_ms
        timeout = max_wall_ms / 1000 if max_wall_ms else None
        if self._boundary.launch(invocation.argv, self._spec.root, environment, timeout):
            self._agent = replace(self._agent, status=TurnStatus.RUNNING, started_at=time.time())
        ended_fd, ended_write_fd = os.pipe()  # `ended_fd` becomes readable when the worker has ended.
        reporter = self._start_thread(self._report_until_ended, ended_fd)
        reader = self._start_thread(self._read_output, invocation.stdin.encode(errors="replace"), ended_write_fd)
        try:
            if self._scanner and self._agent.turn == 1:
                with suppress_and_log(OSError):  # The limits hold without it. Only a later turn or drift needs it.
                    storage.save(self._scanner.baseline, attribution.baseline_path(self._store, self._agent))
            self._enforce_scope_until_ended(ended_fd)
        finally:
            self._boundary.kill()
            reader.join()
            if self._exit.ending is Ending.REAPER_LOST:
                self._exit = replace(self._exit, all_gone=reaper.end_descendants())
            reporter.join()
        if self._thread_errors:
            raise self._thread_errors[0]
        if self._exit.ending is Ending.LAUNCH_FAILED:
            self._save_provider_health(ProviderHealth.NOT_LAUNCHED)

    def _read_output(self, stdin: bytes, ended_write_fd: int) -> None:
        """Send the worker its input and pass its output to the provider, until the worker has ended."""

        def on_output(parse: Callable[[bytes], None], data: bytes) -> None:
            self._last_output = time.time()
            parse(data)
            if self._provider.fatal:
                self._boundary.kill()

        try:
            self._exit = self._boundary.wait(
                lambda data: on_output(self._provider.feed_stdout, data),
                lambda data: on_output(self._provider.feed_stderr, data),
                stdin,
            )
        finally:
            self._boundary.kill()
            os.close(ended_write_fd)

    def _enforce_scope_until_ended(self, ended_fd: int) -> None:
        while self._monitor and self._scanner and not self._violation:
            descriptors = [ended_fd] if self._watch.descriptor is None else [ended_fd, self._watch.descriptor]
            if ended_fd in wait_readable(descriptors, self._monitor.next_check_at() - time.monotonic()):
                return
            self._check_scope(self._monitor, self._scanner)
        wait_readable([ended_fd], None)

    def _check_scope(self, monitor: ScopeMonitor, scanner: WorkspaceScanner) -> None:
        started = time.monotonic()
        mutations_before = scanner.mutations
        self._violation = monitor.check()
        if self._violation:
            self._boundary.kill()
        if scanner.mutations != mutations_before:
            self._last_mutation = time.time()
        time.sleep(min(time.monotonic() - started, _MAX_EVENT_BATCH_SECONDS))  # Let a burst of events gather.

    def _report_until_ended(self, ended_fd: int) -> None:
        """Save the progress regularly. This has its own thread, so that a wait for the store delays no limit."""
        if self._agent.status is not TurnStatus.RUNNING:
            return
        self._save_progress(even_if_unchanged=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Closing stdout tells the waiting server that the worker runs.
        for count in itertools.count(1):
            if wait_readable([ended_fd], _REPORT_SECONDS):
                return
            if count % _REPORTS_PER_CATCH_UP == 0:
                self._provider.read_transcripts()
            self._save_progress()

    def _forward_cancel(self, cancel_fd: int) -> None:
        wait_readable([cancel_fd], None)
        control_fifo.send_cancel(self._store, self._agent)

    def _build_progress(self) -> TurnProgress:
        report = self._provider.report(self._exit.code)
        changed = self._monitor.changed if self._monitor else {}
        activity = [at for at in (self._last_output, self._last_mutation) if at and at >= self._spec.agent.started_at]
        return TurnProgress(
            scope=self._monitor.scope if self._monitor else ScopeState.UNKNOWN,
            changed=attribution.display_paths(changed, self._scanner.baseline.workspace if self._scanner else ""),
            changed_count=len(changed),
            session=report.session,
            response=self._redactor.clean(report.response),
            response_bytes=report.response_bytes,
            usage=report.usage,
            failure=report.failure,
            detail=self._redactor.clean(self._exit.failure or report.detail),
            last_activity=max(activity, default=None),
            last_mutation=self._last_mutation,
            watch=self._monitor.mechanism if self._monitor else None,
            cost=report.cost,
        )

    def _save_progress(self, *, even_if_unchanged: bool = False) -> None:
        progress = self._build_progress()
        if even_if_unchanged or progress != self._agent.progress:
            agent = replace(self._agent, progress=progress)
            with suppress_and_log(sqlite3.OperationalError, DamagedStoreError):  # The limits hold without the store.
                self._store.update_turn(agent)
                self._agent = agent

    def _end_turn(self) -> None:
        ended_at = time.time()
        candidate = self._build_candidate()
        self._provider.read_transcripts()
        report = self._provider.report(self._exit.code)
        reason = _REASON_BY_ENDING[self._exit.ending]
        if candidate.scope is ScopeState.SCOPE_VIOLATION and (self._violation or self._exit.ending is Ending.EXITED):
            reason = TerminalReason.SCOPE_VIOLATION
        elif report.failure:
            reason = TerminalReason.PROVIDER_ERROR
        if report.failure is FailureKind.AUTH:
            self._save_provider_health(ProviderHealth.REJECTED)
        elif report.failure or reason is TerminalReason.TIMEOUT:
            self._save_provider_health(ProviderHealth.FAILED)
        elif self._exit.code == 0 and report.reached_model:
            self._save_provider_health(ProviderHealth.SUCCEEDED)
        progress = self._build_progress()
        if reason is TerminalReason.SUPERVISOR_LOST:
            progress = replace(progress, detail="The worker's reaper process was ended by a signal.")
        ended = self._agent.with_turn_ended(reason, ended_at, attribution.apply_candidate(progress, candidate))
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._store.end_turn(ended, candidate)

    def _save_provider_health(self, health: ProviderHealth) -> None:
        self._store.save_provider_health(self._spec.identity.current_key(), health)

    def _build_candidate(self) -> Candidate:
        scanner = self._scanner
        if scanner is None:
            return attribution.unobserved_candidate(self._unobserved_reason)
        mutations_before = scanner.mutations
        candidate = attribution.build_candidate(scanner, self._agent.contract.bounds, self._foreign, self._violation)
        if scanner.mutations != mutations_before:
            self._last_mutation = time.time()
        if not self._exit.all_gone and candidate.scope is ScopeState.WITHIN_SCOPE:
            why = "A process of the worker could not be killed, and may still write."
            candidate = replace(candidate, scope=ScopeState.UNKNOWN, unknown={candidate.workspace: why}, detail=why)
        target = attribution.patch_path(self._store, self._agent)
        return attribution.write_patch(candidate, scanner, self._scratch, target, self._redactor)


def main() -> None:
    control_fd = int(sys.argv[1])
    try:
        spec: TurnSpec = pickle.load(sys.stdin.buffer)
    except Exception as error:  # A pickle from another version can fail in any way.
        from rollproof_runtime.agents import supervisor_failures

        supervisor_failures.record_unreadable_spec(error)
        sys.exit(1)
    if os.fork():  # Leave the server's process tree, because a host may kill that whole tree.
        os._exit(0)
    try:
        reaper.adopt_orphans()
        with Boundary(cancel_fd=control_fd, mark=spec.agent.mark) as boundary:
            _Supervisor(spec, boundary).run()
    except sqlite3.OperationalError:
        raise  # A full disk is not a crash. The next reader of the store ends the turn as lost.
    except Exception as error:
        from rollproof_runtime.agents import supervisor_failures

        supervisor_failures.record_crash(spec, error)
    os._exit(0)  # The server waits for the control FIFO to close, so skip the interpreter's shutdown.


if __name__ == "__main__":
    main()
