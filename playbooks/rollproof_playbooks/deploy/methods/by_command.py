"""Deploy with the playbook's own reload command. Its exit code proves nothing, so the server is observed afterwards."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner, read_tail
from rollproof_playbooks.deploy import checkouts, observation, processes
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import Target
from rollproof_playbooks.details import ReloadDetails
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.commands import Command
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.playbook.model import RuntimeSettings
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.polling import poll

_DEPLOYMENT_FILE = "deployment.json"
_COMMAND_FILE = "command.json"
_PREVIOUS_VARIABLE = "ROLLPROOF_PREVIOUS_COMMIT"
_FAILURES_AFTER_THE_COMMAND = (codes.RELOAD_FAILED, codes.NO_ANSWER, codes.WRONG_REVISION, codes.OLD_PROCESS_HOLDS_PORT)


class _Stage(StrEnum):
    BEGUN = "begun"
    RAN = "ran"
    VOID = "void"
    """The command failed, or the deployment was rolled back."""


class _Deployment(StateFile):
    """The latest deployment. It is written before the command runs, so that a run after a kill can judge its effect."""

    revision: str
    definition: str
    folder: str
    before: ServerObservation
    replaced: str | None
    began: float
    stage: _Stage = _Stage.BEGUN
    earlier_folder: str | None = None
    """The checkout of the deployment before this one. It is kept for a rollback."""

    def save(self, service: Service, stage: _Stage) -> None:
        self.model_copy(update={"stage": stage}).write(service.folder / _DEPLOYMENT_FILE)


class _RunningCommand(StateFile):
    """The latest reload or rollback command. It keeps running if Rollproof is killed."""

    pid: int
    started: float
    timeout: float


def applies_to(runtime: RuntimeSettings) -> bool:
    return runtime.start is None


def deploy(target: Target, revision: str, definition: str, commands: CommandRunner) -> ReloadDetails:
    service = target.service
    last = _read_deployment(service)
    _wait_for_earlier_command(target)
    if last and last.revision == revision and last.definition == definition:
        if last.stage is _Stage.BEGUN:
            return _prove_interrupted(target, last)
        if last.stage is _Stage.RAN:
            with suppress_and_log(RollproofError):  # If it is no longer serving, the command runs again below.
                return _prove(target, last, timeout=0)

    deployment = _prepare(target, revision, definition, last, commands)
    deployment.save(service, _Stage.BEGUN)
    try:
        if service.runtime.reload:
            _run_command(target, "reload", service.runtime.reload, deployment, commands)
    except RollproofError:
        deployment.save(service, _Stage.VOID)
        raise
    try:
        return _prove(target, deployment, service.runtime.start_timeout)
    except RollproofError:
        deployment.save(service, _Stage.RAN)
        raise


def has_started_deploying(target: Target, revision: str) -> bool:
    last = _read_deployment(target.service)
    return last is not None and last.revision == revision


def needs_rollback_after(code: str) -> bool:
    return code in _FAILURES_AFTER_THE_COMMAND


def roll_back(target: Target, revision: str, commands: CommandRunner) -> str:
    runtime = target.service.runtime
    assert runtime.rollback
    last = _read_deployment(target.service)
    if last is None or last.revision != revision:
        raise UnobservableError("INSTANCE_CHANGED", "Another revision has been deployed since, and was left running.")
    if not last.replaced and _PREVIOUS_VARIABLE in format_command(runtime.rollback.run):
        message = f"The command was not run: it needs {_PREVIOUS_VARIABLE}, and the old server showed no commit."
        raise UnobservableError("NO_PREVIOUS", message)
    last.save(target.service, _Stage.VOID)
    failed = observation.observe_server(target)
    _run_command(target, "rollback", runtime.rollback, last, commands)

    if not last.replaced:
        _wait_for_server(target, partial(_find_problem_after_rollback, revision), runtime.start_timeout)
        return "The server answers, and no longer shows that revision."
    # If the reload never took effect, the old instance is still there, and it need not be replaced.
    reload_took_effect = failed.shows(revision) and failed.instances != last.before.instances
    before = failed if reload_took_effect else ServerObservation()
    find_problem = partial(observation.find_problem, target.clone.git, last.replaced, before)
    _wait_for_server(target, find_problem, runtime.start_timeout)
    return f"Revision {last.replaced[:12]} serves again."


def _read_deployment(service: Service) -> _Deployment | None:
    return _Deployment.read(service.folder / _DEPLOYMENT_FILE)


def _prepare(
    target: Target, revision: str, definition: str, last: _Deployment | None, commands: CommandRunner
) -> _Deployment:
    """Observe what is serving, refuse to replace it with an older revision, and build the new checkout."""
    git = target.clone.git
    upstream = target.fetch_upstream()
    before = observation.observe_server(target)
    replaced = observation.find_served_commit(git, before)
    serving = replaced
    if serving is None and last and last.stage is not _Stage.VOID:
        serving = last.revision
    # A commit that upstream lacks was deployed by hand, and is neither older nor newer.
    if serving and git.resolve_commit(serving) and git.is_ancestor(serving, upstream):
        observation.refuse_older_revision(git, serving, revision)

    earlier_folder = None
    if last:
        earlier_folder = last.earlier_folder if last.stage is _Stage.VOID else last.folder
        if last.revision == revision and replaced in (None, revision):  # This is a second attempt.
            replaced = last.replaced
    return _Deployment(
        revision=revision,
        definition=definition,
        folder=str(checkouts.build(target, revision, commands)),
        before=before,
        replaced=replaced,
        began=time.time(),
        earlier_folder=earlier_folder,
    )


def _prove_interrupted(target: Target, deployment: _Deployment) -> ReloadDetails:
    """Judge a deployment whose run was killed, without running its command again."""
    try:
        return _prove(target, deployment, target.service.runtime.start_timeout)
    except RollproofError as error:
        deployment.save(target.service, _Stage.RAN)
        message = f"A reload was interrupted, and has not taken effect. {error.message} Run this again to repeat it."
        raise UnobservableError(codes.RELOAD_INTERRUPTED, message) from error


def _prove(target: Target, deployment: _Deployment, timeout: float) -> ReloadDetails:
    service = target.service
    find_problem = partial(observation.find_problem, target.clone.git, deployment.revision, deployment.before)
    now = _wait_for_server(target, find_problem, timeout)
    deployment.save(service, _Stage.RAN)
    stdio_command = service.runtime.command
    old_instances = processes.find_by_command(stdio_command, deployment.began) if stdio_command else []
    if not old_instances:
        checkouts.prune(service, deployment.folder, deployment.earlier_folder)
    return ReloadDetails(
        url=service.url,
        revision=deployment.revision,
        pid=None,
        folder=deployment.folder,
        server_version=now.version,
        proved_by=now.revision_source,
        replaced=deployment.replaced,
        instances=now.instances or None,
        old_instances=tuple(old_instances),
    )


def _find_problem_after_rollback(failed_revision: str, now: ServerObservation) -> RollproofError | None:
    if now.silence or now.shows(failed_revision):
        return StepFailedError(codes.NO_ANSWER, now.silence or f"{failed_revision[:12]} still serves.")
    return None


def _wait_for_server(
    target: Target, find_problem: Callable[[ServerObservation], RollproofError | None], timeout: float
) -> ServerObservation:
    """Observe the server until there is no problem. A service manager may return before it has replaced the service."""
    for _ in poll(timeout, lambda waited: max(0.05, waited / 10)):
        now = observation.observe_server(target, target.service.runtime.start_timeout)
        problem = find_problem(now)
        if problem is None:
            return now
        if problem.code == codes.REVISION_UNPROVED and now.instances is not None:
            break  # The new instance has answered, so waiting would change nothing.
        target.progress.activity("reload", problem.message)
    assert problem
    raise problem


def _wait_for_earlier_command(target: Target) -> None:
    command = _RunningCommand.read(target.service.folder / _COMMAND_FILE)
    if command is None:
        return
    for _ in poll(command.started + command.timeout - time.time(), 0.05):
        if not processes.is_alive(command.pid, command.started):
            return
        target.progress.activity("reload", f"waiting for an earlier run's command, process {command.pid}")
    raise UnobservableError("RUNTIME_BUSY", f"An earlier run's command is still running, as process {command.pid}.")


def _run_command(target: Target, name: str, command: Command, deployment: _Deployment, commands: CommandRunner) -> None:
    """Run a reload or rollback command outside the process boundary, because the server that it starts must live on."""
    service = target.service
    argv = service.with_port(command.run)
    command_line = format_command(argv)
    commands.command_lines.append(command_line)
    # ROLLPROOF_REVISION is not set: a server that inherited it would report it, whatever code it runs.
    variables = service.variables(service.runtime.env | command.env) | {"ROLLPROOF_COMMIT": deployment.revision}
    if deployment.replaced:
        variables[_PREVIOUS_VARIABLE] = deployment.replaced
    log = service.folder / f"{name}.log"
    log.unlink(missing_ok=True)  # A server that the last command started may still be writing to the old file.
    try:
        process = processes.start_detached(argv, Path(deployment.folder), variables, log)
        running = _RunningCommand(pid=process.pid, started=time.time(), timeout=command.timeout)
        running.write(service.folder / _COMMAND_FILE)
        exit_code = process.wait(command.timeout)
    except OSError as error:
        raise UnobservableError("PROGRAM_NOT_FOUND", f"`{command_line}` could not start: {error.strerror}.") from error
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        exit_code = None
    observation.store_log(target, log, commands)
    if exit_code != 0:
        ending = f"timed out after {command.timeout:g} s" if exit_code is None else f"exited with code {exit_code}"
        raise StepFailedError(codes.RELOAD_FAILED, f"`{command_line}` {ending}. {read_tail(log, 500)}".strip())
