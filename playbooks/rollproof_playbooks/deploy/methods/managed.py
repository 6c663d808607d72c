"""Deploy a process that Rollproof manages: stop the old process, copy its data, and start one from the new checkout.

The last process that was started stays on record after it has ended, because its checkout has the server's data.
"""

from pathlib import Path

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner, read_tail
from rollproof_playbooks.deploy import checkouts, instances, observation, served_revision
from rollproof_playbooks.deploy.instances import ManagedProcess
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import ServeRequest, Target
from rollproof_playbooks.details import ReloadDetails
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.playbook.servers import RuntimeSettings
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.polling import poll

_REPLACED_FILE = "replaced.json"
_DID_NOT_COME_UP = (codes.START_FAILED, codes.NO_ANSWER, codes.WRONG_REVISION)


class _Replacement(StateFile):
    """The process that a revision replaced. It is written before that process stops, so a kill cannot lose it."""

    version: int = 2
    by: str
    instance: ManagedProcess


def applies_to(runtime: RuntimeSettings) -> bool:
    return runtime.start is not None


def refuse_if_impossible(target: Target, request: ServeRequest) -> None:
    service = target.service
    last = instances.read_last(service)
    running = last if last and last.is_alive() else None
    if running and request.is_met_by(running.revision, running.definition, running.restart_id):
        return
    if running is None and service.port_is_held():
        raise _port_held_error(service)
    is_ours = last is not None and _is_our_commit(target, last.revision)
    if running and not is_ours:
        raise UnobservableError(
            "UNKNOWN_REVISION",
            f"This port serves {running.revision[:12]}, which is not a commit of upstream. "
            "To replace it, run `rollproof runtime.stop` first.",
        )
    if running:
        observation.refuse_older_revision(target.git, running.revision, request)
    if last and is_ours:
        checkouts.refuse_collisions(
            target, Path(last.folder), request.revision, checkouts.find_reusable(target, request.revision)
        )


def deploy(target: Target, request: ServeRequest, commands: CommandRunner) -> ReloadDetails:
    service = target.service
    running = instances.find_running(service)
    if running and request.is_met_by(running.revision, running.definition, running.restart_id):
        return _prove_or_restore(target, running, _find_fallback(service, request), commands)

    folder = checkouts.prepare(target, request.revision, commands)
    refuse_if_impossible(target, request)  # The server has gone on writing during the build.
    if running and running.revision != request.revision:
        _Replacement(by=request.revision, instance=running).write(service.folder / _REPLACED_FILE)
    previous = running or _find_fallback(service, request)
    if running:
        instances.stop(service, running)
    if service.port_is_held():
        raise _port_held_error(service)

    commands.command_lines.append(format_command(service.runtime.start or ()))
    try:
        process = _start_with_data(target, instances.describe(service, request, folder), needs_all_data=True)
    except RollproofError as error:
        raise _restore_after(error, target, previous) from error
    replaced = _find_replaced(service, request.revision)
    checkouts.prune(service, target.progress, folder, *(kept.folder for kept in (previous, replaced) if kept))
    return _prove_or_restore(target, process, previous, commands)


def list_checkouts_in_use(service: Service) -> list[str]:
    last = instances.read_last(service)
    return [last.folder] if last else []


def has_started_deploying(target: Target, revision: str) -> bool:
    running = instances.find_running(target.service)
    return running is not None and running.revision == revision


def needs_rollback_after(code: str) -> bool:
    return False  # `deploy` itself restores the previous process when the new one does not come up.


def roll_back(target: Target, revision: str, commands: CommandRunner) -> str:
    running = instances.find_running(target.service)
    previous = _find_replaced(target.service, revision)
    if running and previous and running.revision == previous.revision:  # A run that was killed has started it again.
        _prove(target, running)
        return f"Revision {previous.revision[:12]} serves again."
    if running and running.revision != revision:
        message = f"{running.revision[:12]} is serving now, and was left running."
        raise UnobservableError(codes.INSTANCE_CHANGED, message)
    if previous and not Path(previous.folder).exists():  # `clean --all` has removed it.
        previous = previous.model_copy(update={"folder": str(checkouts.prepare(target, previous.revision, commands))})
    return _restore(target, previous)


def wait_until_answering(target: Target, process: ManagedProcess) -> ServerObservation:
    """Wait for a process that has just started to answer. Raise if it exits or times out."""
    timeout = target.service.runtime.start_timeout
    for waited in poll(timeout, 0.03):
        now = observation.observe_server(target, max(1, timeout - waited))
        if not now.silence:
            checkouts.mark_started(Path(process.folder))
            return now
        if not process.is_alive():
            message = f"The server exited during start-up. {read_tail(target.service.log, 500)}"
            raise StepFailedError(codes.START_FAILED, message.strip())
    raise StepFailedError(codes.NO_ANSWER, f"The server did not answer in {timeout:g} s: {now.silence}")


def _start_with_data(target: Target, planned: ManagedProcess, *, needs_all_data: bool) -> ManagedProcess:
    """Copy the data of the last process, which has stopped, and start the planned one."""
    last = instances.read_last(target.service)
    source = Path(last.folder) if last and _is_our_commit(target, last.revision) else None
    folder = Path(planned.folder)
    if source and needs_all_data:
        checkouts.refuse_collisions(target, source, planned.revision, folder)
    try:
        has_all_data = source is not None and checkouts.copy_data(target, source, folder, planned.revision)
    except OSError as error:
        raise UnobservableError(codes.START_FAILED, f"The server's data could not be copied: {error}.") from error
    checkouts.mark_in_use(folder)
    process = instances.start(target.service, planned)
    if source and has_all_data and source != folder:
        checkouts.mark_data_copied(source)
    return process


def _prove_or_restore(
    target: Target, process: ManagedProcess, previous: ManagedProcess | None, commands: CommandRunner
) -> ReloadDetails:
    try:
        return _prove(target, process)
    except RollproofError as error:
        observation.store_log(target, target.service.log, commands)
        if error.code not in _DID_NOT_COME_UP:
            raise
        checkouts.mark_unusable(Path(process.folder))
        raise _restore_after(error, target, previous) from error


def _prove(target: Target, process: ManagedProcess) -> ReloadDetails:
    service = target.service
    now = wait_until_answering(target, process)
    listener = served_revision.observe_listener(service, process)
    # The port was free at the start, but another process may have taken it first.
    if listener.is_foreign and not ServerObservation(version=now.version).shows(process.revision):
        instances.stop(service, process)
        raise _port_held_error(service)
    if problem := served_revision.find_launch_problem(target.git, process.revision, listener, now):
        raise problem
    replaced = _find_replaced(service, process.revision)
    return ReloadDetails(
        url=service.url,
        revision=process.revision,
        pid=process.pid,
        folder=process.folder,
        server_version=now.version,
        proved_by="probe" if service.runtime.probe else "entry point",
        replaced=replaced.revision if replaced else None,
    )


def _find_replaced(service: Service, revision: str) -> ManagedProcess | None:
    replacement = _Replacement.read(service.folder / _REPLACED_FILE)
    return replacement.instance if replacement and replacement.by == revision else None


def _find_fallback(service: Service, request: ServeRequest) -> ManagedProcess | None:
    """Return the process that an interrupted attempt at this request has stopped."""
    return None if request.was_serving else _find_replaced(service, request.revision)


def _restore_after(error: RollproofError, target: Target, previous: ManagedProcess | None) -> RollproofError:
    """Bring the previous process back, and return the error with a sentence about that."""
    try:
        recovery = _restore(target, previous)
    except RollproofError as failure:
        recovery = f"The previous revision is not proved to be serving again: {failure.message}"
    return type(error)(error.code, f"{error.message} {recovery}")


def _restore(target: Target, previous: ManagedProcess | None) -> str:
    """Stop the running process, start `previous` again, and return a sentence for the summary."""
    service = target.service
    if running := instances.find_running(service):
        instances.stop(service, running)
    if previous is None:
        return "Nothing served before, and nothing serves now."
    if not Path(previous.folder).exists():
        raise UnobservableError("NO_PREVIOUS", "Its checkout was removed. Run `rollproof rollback`.")
    _prove(target, _start_with_data(target, previous, needs_all_data=False))
    return f"Revision {previous.revision[:12]} serves again."


def _is_our_commit(target: Target, commit: str) -> bool:
    """Tell whether a commit is this repository's. Another project may have used the same port."""
    if not target.git.resolve_commit(commit):
        target.fetch_upstream()
    return target.git.resolve_commit(commit) is not None


def _port_held_error(service: Service) -> StepFailedError:
    message = f"A process that Rollproof does not manage holds the port of {service.url}. Stop it first."
    return StepFailedError(codes.OLD_PROCESS_HOLDS_PORT, message)
