"""Deploy with the playbook's own reload command. Its exit code proves nothing, so the server is observed afterwards."""

import time
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import checkouts, observation, processes, reload_command
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.deploy.reload_command import PREVIOUS_VARIABLE, CommandCall
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import ServeRequest, Target
from rollproof_playbooks.details import ReloadDetails
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.playbook.servers import RuntimeSettings
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.polling import poll

_DEPLOYMENT_FILE = "deployment.json"
_FAILURES_AFTER_THE_COMMAND = (codes.RELOAD_FAILED, codes.NO_ANSWER, codes.WRONG_REVISION, codes.OLD_PROCESS_HOLDS_PORT)


class _Stage(StrEnum):
    BEGUN = "begun"
    RAN = "ran"
    VOID = "void"
    """The command failed, or the deployment was rolled back."""


class _Deployment(StateFile):
    """The latest deployment. It is written before the command runs, so that a run after a kill can judge its effect."""

    version: int = 2
    revision: str
    definition: str
    folder: str
    before: ServerObservation
    replaced: str | None
    began: float
    stage: _Stage = _Stage.BEGUN
    earlier_folder: str | None = None
    """The checkout of the deployment before this one. It is kept for a rollback."""
    restart_id: str | None = None
    rolled_back_from: ServerObservation | None = None
    """What was serving when the rollback command was started."""

    def save(self, service: Service, stage: _Stage) -> None:
        self.model_copy(update={"stage": stage}).write(service.folder / _DEPLOYMENT_FILE)


def applies_to(runtime: RuntimeSettings) -> bool:
    return runtime.start is None


def refuse_if_impossible(target: Target, request: ServeRequest) -> None:
    last = _read_deployment(target.service)
    if request.may_go_back or (last and last.stage is _Stage.BEGUN and _is_for(last, request)):
        return
    git = target.git
    upstream = target.fetch_upstream()
    serving = observation.find_served_commit(git, observation.observe_server(target, needs_instances=False))
    if serving is None and last and last.stage in (_Stage.BEGUN, _Stage.RAN):
        serving = last.revision
    # A commit that upstream lacks was deployed by hand, and is neither older nor newer.
    if serving and git.resolve_commit(serving) and git.is_ancestor(serving, upstream):
        observation.refuse_older_revision(git, serving, request)


def deploy(target: Target, request: ServeRequest, commands: CommandRunner) -> ReloadDetails:
    service = target.service
    last = _read_deployment(service)
    reload_command.wait_for_earlier(target)
    if last and _is_for(last, request):
        if last.stage is _Stage.BEGUN:
            return _prove_interrupted(target, last)
        if last.stage is _Stage.RAN:
            with suppress_and_log(RollproofError):  # If it is no longer serving, the command runs again below.
                return _prove(target, last, timeout=0)

    deployment = _prepare(target, request, last, commands)
    note_start = partial(deployment.save, service, _Stage.BEGUN)
    try:
        if call := _choose_command(service.runtime, request, deployment, last):
            reload_command.run(target, call, commands, note_start)
    except RollproofError:
        deployment.save(service, _Stage.VOID)
        raise
    try:
        return _prove(target, deployment, service.runtime.start_timeout)
    except RollproofError:
        deployment.save(service, _Stage.RAN)
        raise


def list_checkouts_in_use(service: Service) -> list[str]:
    last = _read_deployment(service)
    if last is None:
        return []
    stdio_command = service.runtime.command
    if stdio_command and processes.find_by_command(stdio_command, last.began):
        return [str(folder) for folder in Path(last.folder).parent.iterdir()]
    return [last.folder, *filter(None, [last.earlier_folder])]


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
        message = "Another revision has been deployed since, and was left running."
        raise UnobservableError(codes.INSTANCE_CHANGED, message)
    if not last.replaced and PREVIOUS_VARIABLE in format_command(runtime.rollback.run):
        message = f"The command was not run: it needs {PREVIOUS_VARIABLE}, and the old server showed no commit."
        raise UnobservableError("NO_PREVIOUS", message)
    failed = last.rolled_back_from
    if failed:  # A run that was killed has started the command.
        reload_command.wait_for_earlier(target)
    else:
        failed = observation.observe_server(target)
        note_start = partial(last.model_copy(update={"rolled_back_from": failed}).save, target.service, _Stage.VOID)
        call = CommandCall("rollback", runtime.rollback, last.folder, revision, last.replaced)
        reload_command.run(target, call, commands, note_start)

    if not last.replaced:
        _wait_for_server(target, partial(_find_problem_after_rollback, revision), runtime.start_timeout)
        return "The server answers, and no longer shows that revision."
    # If the reload never took effect, the old instance is still there, and it need not be replaced.
    reload_took_effect = failed.shows(revision) and failed.instances != last.before.instances
    before = failed if reload_took_effect else ServerObservation()
    find_problem = partial(observation.find_problem, target.git, last.replaced, before)
    _wait_for_server(target, find_problem, runtime.start_timeout)
    return f"Revision {last.replaced[:12]} serves again."


def _read_deployment(service: Service) -> _Deployment | None:
    return _Deployment.read(service.folder / _DEPLOYMENT_FILE)


def _is_for(deployment: _Deployment, request: ServeRequest) -> bool:
    return request.is_met_by(deployment.revision, deployment.definition, deployment.restart_id)


def _prepare(target: Target, request: ServeRequest, last: _Deployment | None, commands: CommandRunner) -> _Deployment:
    """Build the new checkout, and observe what is serving."""
    folder = checkouts.prepare(target, request.revision, commands)
    checkouts.mark_unusable(folder)
    checkouts.mark_in_use(folder)
    before = observation.observe_server(target)
    replaced = observation.find_served_commit(target.git, before)
    if request.restart_id and before.silence:  # A proved commit that answers again is not the silent instance.
        before = ServerObservation()
    earlier_folder = None
    if last:
        earlier_folder = last.earlier_folder if last.stage is _Stage.VOID else last.folder
        if last.revision == request.revision and replaced in (None, request.revision):  # This is a second attempt.
            replaced = last.replaced
    return _Deployment(
        revision=request.revision,
        definition=request.definition,
        restart_id=request.restart_id,
        folder=str(folder),
        before=before,
        replaced=replaced,
        began=time.time(),
        earlier_folder=earlier_folder,
    )


def _choose_command(
    runtime: RuntimeSettings, request: ServeRequest, deployment: _Deployment, last: _Deployment | None
) -> CommandCall | None:
    """Return the reload command. A rollback by one step uses the playbook's rollback command, if it has one."""
    folder = deployment.folder
    goes_one_back = last and last.replaced == request.revision and not last.restart_id and not last.rolled_back_from
    if request.is_rollback and runtime.rollback and last and goes_one_back:
        return CommandCall("rollback", runtime.rollback, folder, last.revision, request.revision)
    if runtime.reload:
        return CommandCall("reload", runtime.reload, folder, request.revision, deployment.replaced)
    return None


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
    find_problem = partial(observation.find_problem, target.git, deployment.revision, deployment.before)
    now = _wait_for_server(target, find_problem, timeout)
    if deployment.stage is _Stage.BEGUN:
        checkouts.mark_command_finished(Path(deployment.folder))
    deployment.save(service, _Stage.RAN)
    stdio_command = service.runtime.command
    old_instances = processes.find_by_command(stdio_command, deployment.began) if stdio_command else []
    checkouts.prune(service, target.progress, *list_checkouts_in_use(service))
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
