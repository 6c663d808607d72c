"""Deploy a process that Rollproof manages: stop the old process, and start one from the new checkout."""

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner, read_tail
from rollproof_playbooks.deploy import checkouts, instances, observation, processes
from rollproof_playbooks.deploy.instances import ManagedProcess
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import Target
from rollproof_playbooks.details import ReloadDetails
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.playbook.model import RuntimeSettings
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.polling import poll

_REPLACED_FILE = "replaced.json"
_DID_NOT_COME_UP = (codes.START_FAILED, codes.NO_ANSWER, codes.WRONG_REVISION)


class _Replacement(StateFile):
    """The process that a revision replaced. It is written before that process stops, so a kill cannot lose it."""

    by: str
    instance: ManagedProcess


def applies_to(runtime: RuntimeSettings) -> bool:
    return runtime.start is not None


def deploy(target: Target, revision: str, definition: str, commands: CommandRunner) -> ReloadDetails:
    service = target.service
    old = instances.find_running(service)
    if old and old.revision == revision and old.definition == definition:
        return _prove(target, old)
    if old:
        _refuse_older_revision(target, old.revision, revision)
    elif service.port_is_held():
        raise _port_held_error(service)

    replaced_earlier = _find_replaced(service, revision)
    checkouts.prune(service, *(process.folder for process in (old, replaced_earlier) if process))
    folder = checkouts.build(target, revision, commands)
    if old and old.revision != revision:
        _Replacement(by=revision, instance=old).write(service.folder / _REPLACED_FILE)
    if old:
        instances.stop(service, old)
    if service.port_is_held():
        raise _port_held_error(service)

    commands.command_lines.append(format_command(service.runtime.start or ()))
    try:
        return _prove(target, instances.start(service, revision, folder, definition))
    except RollproofError as error:
        observation.store_log(target, service.log, commands)
        if error.code not in _DID_NOT_COME_UP:
            raise
        try:
            recovery = _restore(target, old or replaced_earlier)
        except RollproofError as failure:
            recovery = f"The previous revision is not proved to be serving again: {failure.message}"
        raise type(error)(error.code, f"{error.message} {recovery}") from error


def has_started_deploying(target: Target, revision: str) -> bool:
    running = instances.find_running(target.service)
    return running is not None and running.revision == revision


def needs_rollback_after(code: str) -> bool:
    return False  # `deploy` itself restores the previous process when the new one does not come up.


def roll_back(target: Target, revision: str, commands: CommandRunner) -> str:
    running = instances.find_running(target.service)
    if running and running.revision != revision:
        raise UnobservableError("INSTANCE_CHANGED", f"{running.revision[:12]} is serving now, and was left running.")
    return _restore(target, _find_replaced(target.service, revision))


def wait_until_answering(target: Target, process: ManagedProcess) -> ServerObservation:
    """Wait for a process that has just started to answer. Raise if it exits or times out."""
    timeout = target.service.runtime.start_timeout
    for waited in poll(timeout, 0.03):
        now = observation.observe_server(target, max(1, timeout - waited))
        if not now.silence:
            return now
        if not process.is_alive():
            message = f"The runtime exited during start-up. {read_tail(target.service.log, 500)}"
            raise StepFailedError(codes.START_FAILED, message.strip())
    raise StepFailedError(codes.NO_ANSWER, f"The runtime did not answer in {timeout:g} s: {now.silence}")


def _prove(target: Target, process: ManagedProcess) -> ReloadDetails:
    service = target.service
    now = wait_until_answering(target, process)
    # The port was free at the start, but another process may have taken it first.
    listeners = processes.find_listeners(service.port) or ()
    has_foreign_listener = any(not processes.descends_from(pid, process.pid) for pid in listeners)
    if has_foreign_listener and not ServerObservation(version=now.version).shows(process.revision):
        instances.stop(service, process)
        raise _port_held_error(service)
    if problem := observation.find_problem(target.clone.git, process.revision, ServerObservation(), now):
        raise problem
    replaced = _find_replaced(service, process.revision)
    return ReloadDetails(
        url=service.url,
        revision=process.revision,
        pid=process.pid,
        folder=process.folder,
        server_version=now.version,
        proved_by=now.revision_source,
        replaced=replaced.revision if replaced else None,
    )


def _find_replaced(service: Service, revision: str) -> ManagedProcess | None:
    replacement = _Replacement.read(service.folder / _REPLACED_FILE)
    return replacement.instance if replacement and replacement.by == revision else None


def _restore(target: Target, previous: ManagedProcess | None) -> str:
    """Stop the running process, start `previous` again, and return a sentence for the summary."""
    service = target.service
    if running := instances.find_running(service):
        instances.stop(service, running)
    if previous is None:
        return "Nothing served before, and nothing serves now."
    _prove(target, instances.restart(service, previous))
    return f"Revision {previous.revision[:12]} serves again."


def _refuse_older_revision(target: Target, serving: str, wanted: str) -> None:
    target.fetch_upstream()
    if not target.clone.git.resolve_commit(serving):
        raise UnobservableError(
            "UNKNOWN_REVISION",
            f"This port serves {serving[:12]}, which is not a commit of upstream. "
            "To replace it, run `rollproof runtime.stop` first.",
        )
    observation.refuse_older_revision(target.clone.git, serving, wanted)


def _port_held_error(service: Service) -> StepFailedError:
    message = f"A process that Rollproof does not manage holds the port of {service.url}. Stop it first."
    return StepFailedError(codes.OLD_PROCESS_HOLDS_PORT, message)
