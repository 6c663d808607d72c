"""Reloading with the playbook's own command. What it did is then looked at, since its exit code proves nothing."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks.checks.command_runner import CommandRunner, read_tail
from rollproof_playbooks.deploy import checkouts, observation, processes
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.details import ReloadDetails
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.model import Command, format_command
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.state_file import StateFile

_STATE = "deployment.json"
_COMMAND = "command.json"
_PREVIOUS = "ROLLPROOF_PREVIOUS_COMMIT"


class _Stage(StrEnum):
    BEGUN = "begun"
    RAN = "ran"
    VOID = "void"
    """Its command failed, or it was rolled back."""


class _Deployment(StateFile):
    """Written before the command runs, so that after a kill its effect can be judged without running it again."""

    revision: str
    definition: str
    folder: str
    before: ServerObservation
    replaced: str | None
    began: float
    stage: _Stage = _Stage.BEGUN
    earlier_folder: str | None = None

    def at(self, stage: _Stage, rollout: Rollout) -> None:
        self.model_copy(update={"stage": stage}).write(rollout.service.folder / _STATE)


class _Running(StateFile):
    """The last command, which outlives a run that is killed."""

    pid: int
    started: float
    timeout: float


def has_begun(rollout: Rollout, revision: str) -> bool:
    last = _Deployment.read(rollout.service.folder / _STATE)
    return last is not None and last.revision == revision


def reload(rollout: Rollout, revision: str, definition: str, commands: CommandRunner) -> ReloadDetails:
    runtime, last = rollout.service.runtime, _Deployment.read(rollout.service.folder / _STATE)
    _await_last_command(rollout)
    is_same = last is not None and (last.revision, last.definition) == (revision, definition)
    if last and is_same and last.stage is _Stage.BEGUN:
        try:
            return _prove(rollout, last, runtime.start_timeout)
        except RollproofError as error:
            last.at(_Stage.RAN, rollout)
            advice = "Run this again to repeat it."
            message = f"A reload was cut short, and has not taken effect. {error.message} {advice}"
            raise UnobservableError("RELOAD_INTERRUPTED", message) from error
    if last and is_same and last.stage is _Stage.RAN:
        with suppress(RollproofError):
            return _prove(rollout, last, 0)

    target = rollout.forge.fetch_target()
    before = observation.observe_server(rollout)
    replaced = observation.commit_in(rollout, before)
    known = replaced or (last.revision if last and last.stage is not _Stage.VOID else None)
    # One that upstream lacks was deployed by hand, and is neither older nor newer.
    if known and rollout.clone.git.commit(known) and rollout.clone.git.is_ancestor(known, target):
        observation.refuse_older(rollout, known, revision)
    deployment = _Deployment(
        revision=revision,
        definition=definition,
        folder=str(checkouts.build(rollout, revision, commands)),
        before=before,
        replaced=last.replaced if last and last.revision == revision and replaced in (None, revision) else replaced,
        began=time.time(),
        earlier_folder=last and (last.earlier_folder if last.stage is _Stage.VOID else last.folder),
    )
    deployment.at(_Stage.BEGUN, rollout)
    try:
        if runtime.reload:
            _run(rollout, "reload", runtime.reload, deployment, commands)
    except RollproofError:
        deployment.at(_Stage.VOID, rollout)
        raise
    try:
        return _prove(rollout, deployment, runtime.start_timeout)
    except RollproofError:
        deployment.at(_Stage.RAN, rollout)
        raise


def roll_back(rollout: Rollout, revision: str, commands: CommandRunner) -> str:
    runtime, last = rollout.service.runtime, _Deployment.read(rollout.service.folder / _STATE)
    assert runtime.rollback
    if last is None or last.revision != revision:
        raise UnobservableError("INSTANCE_CHANGED", "Another revision has been loaded since, and was left alone.")
    if not last.replaced and _PREVIOUS in format_command(runtime.rollback.run):
        raise UnobservableError("NO_PREVIOUS", f"It was not run: it needs {_PREVIOUS}, and no commit was shown before.")
    last.at(_Stage.VOID, rollout)
    failed = observation.observe_server(rollout)
    _run(rollout, "rollback", runtime.rollback, last, commands)

    def objection(now: ServerObservation) -> RollproofError | None:
        if last.replaced:
            # Where the reload never took, the old instance is the right one.
            was = (
                failed if failed.shows(revision) and failed.instances != last.before.instances else ServerObservation()
            )
            return observation.find_problem(rollout, last.replaced, was, now)
        if now.silence or now.shows(revision):
            return StepFailedError("NO_ANSWER", now.silence or f"{revision[:12]} still serves.")
        return None

    _await(rollout, objection, runtime.start_timeout)
    return f"Revision {last.replaced[:12]} serves again." if last.replaced else "It answers, and not as that revision."


def _prove(rollout: Rollout, deployment: _Deployment, timeout: float) -> ReloadDetails:
    service = rollout.service
    now = _await(
        rollout, lambda now: observation.find_problem(rollout, deployment.revision, deployment.before, now), timeout
    )
    deployment.at(_Stage.RAN, rollout)
    old = processes.launched_as(service.runtime.command, deployment.began) if service.runtime.command else []
    if not old:
        checkouts.prune(rollout, deployment.folder, deployment.earlier_folder)
    return ReloadDetails(
        url=service.url,
        revision=deployment.revision,
        pid=None,
        folder=deployment.folder,
        server_version=now.version,
        proved_by=now.source,
        replaced=deployment.replaced,
        instances=now.instances or None,
        old_instances=tuple(old),
    )


def _await(
    rollout: Rollout, objection: Callable[[ServerObservation], RollproofError | None], timeout: float
) -> ServerObservation:
    """A service manager may return before the service has been replaced."""
    began = time.monotonic()
    while found := objection(now := observation.observe_server(rollout, rollout.service.runtime.start_timeout)):
        waited = time.monotonic() - began
        if waited >= timeout or (found.code == "REVISION_UNPROVED" and now.instances is not None):
            raise found
        rollout.progress.activity("reload", found.message)
        time.sleep(max(0.05, waited / 10))
    return now


def _await_last_command(rollout: Rollout) -> None:
    last = _Running.read(rollout.service.folder / _COMMAND)
    while last and processes.is_alive(last.pid, last.started):
        if time.time() > last.started + last.timeout:
            raise UnobservableError("RUNTIME_BUSY", f"An earlier run's command still runs, as process {last.pid}.")
        rollout.progress.activity("reload", f"waiting for an earlier run's command, process {last.pid}")
        time.sleep(0.05)


def _run(rollout: Rollout, name: str, command: Command, deployment: _Deployment, commands: CommandRunner) -> None:
    """Outside the process boundary, since what it starts must outlive it."""
    service, log = rollout.service, rollout.service.folder / f"{name}.log"
    # Not ROLLPROOF_REVISION: a server that inherits that one would report it, whatever code it runs.
    revisions = {"ROLLPROOF_COMMIT": deployment.revision} | (
        {_PREVIOUS: deployment.replaced} if deployment.replaced else {}
    )
    argv = service.filled(command.run)
    commands.command_lines.append(format_command(argv))
    log.unlink(missing_ok=True)  # A server that the last command started still writes to it.
    variables = service.variables(service.runtime.env | command.env) | revisions
    try:
        process = processes.detach(argv, Path(deployment.folder), variables, log)
        _Running(pid=process.pid, started=time.time(), timeout=command.timeout).write(service.folder / _COMMAND)
        code = process.wait(command.timeout)
    except OSError as error:
        raise UnobservableError(
            "PROGRAM_NOT_FOUND", f"`{format_command(argv)}` could not start: {error.strerror}."
        ) from error
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        code = None
    observation.keep_log(rollout, log, commands)
    if code != 0:
        how = f"timed out after {command.timeout:g} s" if code is None else f"exited with code {code}"
        raise StepFailedError("RELOAD_FAILED", f"`{format_command(argv)}` {how}. {read_tail(log, 500)}".strip())
