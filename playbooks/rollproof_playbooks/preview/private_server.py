"""Build a commit in a worktree, start its server, and prove that the server runs that worktree's code."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import psutil

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks import exact_tree
from rollproof_playbooks.checks.command_runner import CommandRunner, read_tail
from rollproof_playbooks.deploy import entry_point, instances, log_filter, observation, processes
from rollproof_playbooks.deploy.instances import ManagedProcess
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.deploy.service import Service, refuse_user_checkout
from rollproof_playbooks.deploy.target import ObservedTarget, ServeRequest
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.mcp_schema import reading
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Item, StepFailedError
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.project import Project
from rollproof_runtime.client.errors import NoAnswerError, ServerExitedError
from rollproof_runtime.client.session import Session
from rollproof_runtime.polling import poll

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class PrivateServer:
    target: ObservedTarget
    checkout: Path
    commit: str
    process: ManagedProcess | None
    """None for a stdio server, which each connection starts."""

    @contextmanager
    def connect(self, mode: str = "auto", timeout: float | None = None) -> Iterator[Session]:
        with observation.connect(self.target, timeout or self.target.service.runtime.start_timeout, mode) as session:
            yield session

    def take_snapshot(self) -> Snapshot:
        """Wait for the server to answer, prove its code, and read its surface."""
        for _ in poll(self.target.service.runtime.start_timeout, 0.03):
            if self.process and not self.process.is_alive():
                log = self.target.service.log
                log_filter.wait_until_written(log)
                raise StepFailedError(codes.START_FAILED, f"The server exited during start-up. {read_tail(log, 500)}")
            if self.process and not self.target.service.port_is_held():
                silence = "Nothing listens on its port."
                continue
            with ExitStack() as stack:
                try:
                    session = stack.enter_context(self.connect())
                except ServerExitedError as error:
                    raise StepFailedError(codes.START_FAILED, error.message) from error
                except NoAnswerError as error:
                    if self.process is None:
                        raise
                    silence = error.message
                    continue
                self._prove(session)
                newest = reading.read_surface(session)
            snapshot = reading.add_legacy_surface(newest, self.connect)
            return reading.add_conditional_tools(snapshot, session.endpoint, self.target.service.runtime.start_timeout)
        raise StepFailedError(codes.NO_ANSWER, f"The server did not answer in time. {silence}")

    def _prove(self, session: Session) -> None:
        service = self.target.service
        leader = self.process.pid if self.process else session.process and session.process.pid
        assert leader
        if service.runtime.probe:
            probed = service.capture(service.runtime.probe, self.checkout / service.cwd, {"ROLLPROOF_PID": str(leader)})
            now = ServerObservation(version=session.version, probed=probed)
            if problem := observation.find_problem(self.target.git, self.commit, ServerObservation(), now):
                raise problem
            return
        if self.process:
            pids = [pid for pid in processes.find_listeners(service.port) or [] if processes.descends_from(pid, leader)]
        else:
            pids = _list_family(leader)
        entries = list(filter(None, map(entry_point.find_entry, pids)))
        if not any(entry.is_relative_to(self.checkout.resolve()) for entry in entries):
            cause = f"runs {entries[-1]}, which is outside" if entries else "could not be seen to run"
            raise UnobservableError(
                codes.REVISION_UNPROVED,
                f"The server {cause} the checkout of {self.commit[:12]}. Make `preview` start the checkout's own code, "
                "or set `preview.probe` to a command that prints the commit.",
            )


def examine(
    project: Project,
    playbook: Playbook,
    checkout: Checkout,
    commit: str,
    commands: CommandRunner,
    work: Callable[[PrivateServer], _Result],
) -> _Result:
    """Call `work` while the commit's server is running. The tree must still be the commit's afterwards."""
    assert playbook.preview
    runtime = playbook.preview.to_runtime()
    refuse_user_checkout(runtime, project.file.repository.top)
    commands = replace(commands, cwd=playbook.cwd)
    results: list[_Result] = []
    errors: list[RollproofError] = []

    def build_and_serve() -> list[Item]:
        for number, build in enumerate(runtime.build, 1):
            item, _log = commands.run(f"build {number} of {commit[:7]}", build, commands.folder_in(checkout.path))
            commands.progress.item_finished(item)
            if item.verdict is not Verdict.PASS:
                errors.append(_to_error(item.model_copy(update={"code": "BUILD_FAILED"})))
                return []
        try:
            with _serving(project, playbook, checkout.path, commit, commands) as server:
                results.append(work(server))
        except RollproofError as error:  # The tree still has to be checked, and cleared of what the server wrote.
            errors.append(error)
        return []

    problem = exact_tree.run_on_commit(checkout, commit, playbook.setup, commands, build_and_serve).problem
    if errors:
        raise errors[0]
    if problem:
        raise _to_error(problem)
    return results[0]


@contextmanager
def _serving(
    project: Project, playbook: Playbook, checkout: Path, commit: str, commands: CommandRunner
) -> Iterator[PrivateServer]:
    assert playbook.preview
    runtime = playbook.preview.to_runtime()
    # A credential that an environment uses is never given to code that has not been reviewed.
    reserved = {name for server in playbook.servers.values() for name in server.secret_variables}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))).resolve()
        service = Service.private(runtime, folder, project.variables, stack, set(runtime.secret_variables) - reserved)
        service = replace(service, cwd=playbook.cwd, launch_folder=checkout / playbook.cwd)
        service.environment["ROLLPROOF_REVISION"] = commit
        target = ObservedTarget(service, project.clone.git, project.redactor)
        process = None
        if runtime.start:
            process = instances.start(
                service, instances.describe(service, ServeRequest(commit, definition=""), checkout)
            )
        try:
            yield PrivateServer(target, checkout, commit, process)
        finally:
            if process:
                observation.store_log(target, service.log, commands, f"server of {commit[:7]}.log")


def _list_family(leader: int) -> list[int]:
    with suppress(psutil.Error):
        return [leader, *(child.pid for child in psutil.Process(leader).children(recursive=True))]
    return []


def _to_error(item: Item) -> RollproofError:
    message = f"{item.name}: {item.summary}"
    return (
        StepFailedError(item.code, message) if item.verdict is Verdict.FAIL else UnobservableError(item.code, message)
    )
