"""Reaching the runtime, and seeing what serves there."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks.checks.command_runner import CommandRunner, read_tail
from rollproof_playbooks.deploy import instances as instance
from rollproof_playbooks.deploy import processes, proof
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.details import ReloadDetails
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Step, StepFailedError
from rollproof_playbooks.playbook.addresses import LOOPBACK
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_runtime import client
from rollproof_runtime.client import Endpoint, Session


@contextmanager
def connect(rollout: Rollout, timeout: float = 60, mode: str = "auto") -> Iterator[Session]:
    with client.connect(endpoint(rollout), timeout, mode) as session:
        yield session


def endpoint(rollout: Rollout) -> Endpoint:
    found = rollout.service.endpoint()
    rollout.store.redactor.add(found.token or "")
    return found


def keep_log(rollout: Rollout, log: Path, commands: CommandRunner) -> None:
    with suppress(RollproofError):
        endpoint(rollout)  # So that its token is redacted, though we may never have connected.
    commands.store_blob(log.name, read_tail(log, 1 << 20).encode())


def surface(rollout: Rollout) -> Snapshot:
    return Snapshot.take(partial(connect, rollout, 60))


def observe_server(rollout: Rollout, timeout: float = 60) -> ServerObservation:
    """The instances are read on both sides of the answer, so that it is known to be theirs."""
    service = rollout.service
    instances, pid = _instances(rollout)
    if service.url and not service.port_is_held():
        return ServerObservation(
            instances=() if _is_local(service.url) else instances, silence="nothing listens on its port."
        )
    try:
        with connect(rollout, timeout) as session:
            version = session.version
    except UnobservableError as error:
        if error.code in ("TOKEN_REJECTED", "NO_TOKEN"):
            raise
        return ServerObservation(instances=instances, silence=error.message)
    try:
        probed, failure = _probe(rollout, pid), None
    except UnobservableError as error:
        probed, failure = "", error.message
    later = _instances(rollout)[0]
    if later != instances:
        return ServerObservation(
            instances=instances and later and (*instances, *later), silence="it is being replaced."
        )
    return ServerObservation(instances=instances, version=version, probed=probed, probe_failure=failure)


def find_problem(
    rollout: Rollout, revision: str, before: ServerObservation, now: ServerObservation
) -> RollproofError | None:
    named = (commit for seen in (now, ServerObservation(version=now.version)) for commit in _known(rollout, seen))
    return proof.find_problem(revision, before, now, next((commit for commit in named if commit != revision), None))


def commit_in(rollout: Rollout, seen: ServerObservation) -> str | None:
    return next(_known(rollout, seen), None)


def _known(rollout: Rollout, seen: ServerObservation) -> Iterator[str]:
    """A date or a digest looks like a commit too."""
    return filter(None, map(rollout.clone.git.commit, seen.commits[:10]))


def refuse_older(rollout: Rollout, now: str, wanted: str) -> None:
    if not rollout.clone.git.is_ancestor(now, wanted):
        raise StepFailedError("OLDER_REVISION", f"The runtime serves {now[:12]}, which {wanted[:12]} does not contain.")


@contextmanager
def as_reloaded(rollout: Rollout, status: RolloutStatus) -> Iterator[ReloadDetails]:
    """What happens inside counts only if what `reload` proved serves from start to finish."""
    record = status.steps[Step.RELOAD].record if Step.RELOAD in status.steps else None
    if record is None:
        raise UnobservableError("NO_RUNTIME", "The playbook has no runtime to ask. Add one, or leave this step out.")
    reloaded = ReloadDetails.model_validate(record.details)
    _refuse_another(rollout, reloaded)
    yield reloaded
    _refuse_another(rollout, reloaded)


def _refuse_another(rollout: Rollout, reloaded: ReloadDetails) -> None:
    service = rollout.service
    managed = instance.find_running(service)
    if not service.runtime.start or (managed and managed.pid == reloaded.pid):
        now = observe_server(rollout)
        if now.silence:
            raise UnobservableError("SERVER_UNREACHABLE", f"The runtime does not answer: {now.silence}")
        if now.version == reloaded.server_version and now.shows(reloaded.revision):
            return
    message = "The instance that reload proved is no longer the one serving. Run `rollproof reload`."
    raise UnobservableError("INSTANCE_CHANGED", message)


def _instances(rollout: Rollout) -> tuple[tuple[str, ...] | None, int | None]:
    """And the id of a process that serves, if one is known."""
    service = rollout.service
    if service.runtime.start:
        managed = instance.find_running(service)
        return None, managed.pid if managed else None
    if not service.url:
        return (), None  # Over stdio, every connection is a new process.
    listeners = processes.listening_on(service.port) if _is_local(service.url) else None
    pid = min(listeners) if listeners else None
    if not service.runtime.instance:
        return tuple(f"process {each}" for each in listeners) if listeners else None, pid
    try:
        return tuple(filter(None, [service.ask(service.runtime.instance, service.folder)])) or None, pid
    except UnobservableError:
        return None, pid


def _probe(rollout: Rollout, pid: int | None) -> str | None:
    """Only a process that we started is known to run from our checkout. For another, that would prove nothing."""
    service = rollout.service
    if not service.runtime.probe:
        return None
    managed = instance.find_running(service) if service.runtime.start else None
    folder = Path(managed.folder) if managed else service.folder
    return service.ask(service.runtime.probe, folder, {"ROLLPROOF_PID": str(pid)} if pid else {})


def _is_local(url: str) -> bool:
    return urlsplit(url).hostname in LOOPBACK
