"""Reloading a process of our own: stop the one that we started, and start the new checkout's."""

import time

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks.checks.command_runner import CommandRunner, read_tail
from rollproof_playbooks.deploy import checkouts, instances, observation, processes
from rollproof_playbooks.deploy.instances import ManagedProcess
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.details import ReloadDetails
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.model import format_command
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.state_file import StateFile

_REPLACED = "replaced.json"


class _Replaced(StateFile):
    """Written before the old process is stopped, so that a kill does not lose the way back."""

    by: str
    instance: ManagedProcess


def reload(rollout: Rollout, revision: str, definition: str, commands: CommandRunner) -> ReloadDetails:
    service = rollout.service
    old = instances.find_running(service)
    if old and (old.revision, old.definition) == (revision, definition):
        return _prove(rollout, old)
    if old:
        _refuse_going_back(rollout, old.revision, revision)
    elif service.port_is_held():
        raise _port_held(rollout)
    earlier = _replaced_by(rollout, revision)
    checkouts.prune(rollout, *(each.folder for each in (old, earlier) if each))
    folder = checkouts.build(rollout, revision, commands)
    if old and old.revision != revision:
        _Replaced(by=revision, instance=old).write(service.folder / _REPLACED)
    if old:
        instances.stop(service, old)
    if service.port_is_held():
        raise _port_held(rollout)
    commands.command_lines.append(format_command(service.runtime.start or ()))
    try:
        return _prove(rollout, instances.start(service, revision, folder, definition))
    except RollproofError as error:
        observation.keep_log(rollout, service.log, commands)
        if error.code not in ("START_FAILED", "NO_ANSWER", "WRONG_REVISION"):
            raise
        try:
            remark = _start_again(rollout, old or earlier)
        except RollproofError as failure:
            remark = f"The revision before is not proved to serve again: {failure.message}"
        raise type(error)(error.code, f"{error.message} {remark}") from error


def roll_back(rollout: Rollout, revision: str) -> str:
    if (now := instances.find_running(rollout.service)) and now.revision != revision:
        raise UnobservableError("INSTANCE_CHANGED", f"{now.revision[:12]} serves by now, and was left alone.")
    return _start_again(rollout, _replaced_by(rollout, revision))


def await_answer(rollout: Rollout, instance: ManagedProcess) -> ServerObservation:
    service = rollout.service
    deadline = time.monotonic() + service.runtime.start_timeout
    while (now := observation.observe_server(rollout, max(1, deadline - time.monotonic()))).silence:
        if not instance.is_alive():
            raise StepFailedError(
                "START_FAILED", f"The runtime exited as it started. {read_tail(service.log, 500)}".strip()
            )
        if time.monotonic() > deadline:
            raise StepFailedError("NO_ANSWER", f"No answer in {service.runtime.start_timeout:g} s: {now.silence}")
        time.sleep(0.03)
    return now


def _prove(rollout: Rollout, instance: ManagedProcess) -> ReloadDetails:
    now = await_answer(rollout, instance)
    # The port was free when it was started, but another process may have been quicker to take it.
    listeners = processes.listening_on(rollout.service.port) or ()
    is_foreign = any(not processes.descends_from(pid, instance.pid) for pid in listeners)
    if is_foreign and not ServerObservation(version=now.version).shows(instance.revision):
        instances.stop(rollout.service, instance)
        raise _port_held(rollout)
    if objection := observation.find_problem(rollout, instance.revision, ServerObservation(), now):
        raise objection
    old = _replaced_by(rollout, instance.revision)
    return ReloadDetails(
        url=rollout.service.url,
        revision=instance.revision,
        pid=instance.pid,
        folder=instance.folder,
        server_version=now.version,
        proved_by=now.source,
        replaced=old.revision if old else None,
    )


def _replaced_by(rollout: Rollout, revision: str) -> ManagedProcess | None:
    found = _Replaced.read(rollout.service.folder / _REPLACED)
    return found.instance if found and found.by == revision else None


def _start_again(rollout: Rollout, old: ManagedProcess | None) -> str:
    service = rollout.service
    if broken := instances.find_running(service):
        instances.stop(service, broken)
    if old is None:
        return "Nothing served before, and nothing serves now."
    _prove(rollout, instances.start_again(service, old))
    return f"Revision {old.revision[:12]} serves again."


def _refuse_going_back(rollout: Rollout, now: str, wanted: str) -> None:
    rollout.forge.fetch_target()
    if not rollout.clone.git.commit(now):
        message = f"This port serves {now[:12]}, which is not upstream's. To replace it, run `rollproof runtime.stop`."
        raise UnobservableError("UNKNOWN_REVISION", message)
    observation.refuse_older(rollout, now, wanted)


def _port_held(rollout: Rollout) -> StepFailedError:
    message = f"A process that Rollproof does not manage holds the port of {rollout.service.url}. Stop it first."
    return StepFailedError("OLD_PROCESS_HOLDS_PORT", message)
