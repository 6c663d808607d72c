"""Connect to a target's server, and observe what is serving there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner, read_tail
from rollproof_playbooks.deploy import instances, log_filter, processes, proof
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import ObservedTarget, ServeRequest
from rollproof_playbooks.mcp_schema import reading
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import StepFailedError
from rollproof_runtime import client
from rollproof_runtime.client import Endpoint, errors
from rollproof_runtime.client.session import Session
from rollproof_runtime.git import Git

_TIMEOUT_SECONDS = 60
_MAX_LOG_BYTES = 1 << 20


@dataclass(frozen=True)
class _Serving:
    instances: tuple[str, ...] | None
    """See `ServerObservation.instances`."""
    pid: int | None = None
    """The id of one serving process, if any is known."""


def get_endpoint(target: ObservedTarget) -> Endpoint:
    """Return the server's endpoint, whose credentials are added to the secrets that are redacted."""
    endpoint = replace(target.service.endpoint(), on_secret=target.redactor.add)
    for secret in filter(None, (endpoint.token, *endpoint.headers.values())):
        target.redactor.add(secret)
    return endpoint


@contextmanager
def connect(target: ObservedTarget, timeout: float = _TIMEOUT_SECONDS, mode: str = "auto") -> Iterator[Session]:
    with client.connect(get_endpoint(target), timeout, mode) as session:
        yield session


def store_log(target: ObservedTarget, log: Path, commands: CommandRunner, name: str | None = None) -> None:
    """Add the end of a log to the evidence."""
    with suppress_and_log(RollproofError):
        get_endpoint(target)  # The token must be redacted even if no connection was ever made.
    log_filter.wait_until_written(log)
    commands.store_blob(name or log.name, read_tail(log, _MAX_LOG_BYTES).encode())


def take_snapshot(target: ObservedTarget) -> Snapshot:
    return reading.take_snapshot(partial(connect, target, _TIMEOUT_SECONDS))


def observe_server(
    target: ObservedTarget, timeout: float = _TIMEOUT_SECONDS, *, needs_instances: bool = True
) -> ServerObservation:
    """Ask the server for its version, and run the probe.

    The serving processes are listed before and after, so that the answer is known to come from those processes.
    That is slow, and is skipped without `needs_instances` unless a probe has to be given a process id.
    """
    service = target.service
    find_serving = _find_serving if needs_instances or service.runtime.probe else lambda _: _Serving(None)
    before = find_serving(service)
    if service.url and not service.port_is_held():
        known_instances = () if service.is_local else before.instances
        return ServerObservation(instances=known_instances, silence="nothing listens on its port.")
    try:
        with connect(target, timeout) as session:
            version = session.version
    except (UnobservableError, errors.InvalidAnswerError) as error:
        if error.code in (errors.TOKEN_REJECTED, errors.LOGIN_REQUIRED, codes.NO_TOKEN):
            raise
        return ServerObservation(instances=before.instances, silence=error.message)
    probe_failure = None
    try:
        probed = _run_probe(service, before.pid)
    except UnobservableError as error:
        probed = ""
        probe_failure = error.message
    after = find_serving(service)
    if after.instances != before.instances:
        both = (*before.instances, *after.instances) if before.instances and after.instances else None
        return ServerObservation(instances=both, silence="it is being replaced.")
    return ServerObservation(instances=before.instances, version=version, probed=probed, probe_failure=probe_failure)


def find_problem(git: Git, revision: str, before: ServerObservation, now: ServerObservation) -> RollproofError | None:
    """Apply the rules of `proof`, after looking up the commits that the probe and the version name."""
    named = [*find_commits(git, now), *find_commits(git, ServerObservation(version=now.version))]
    other_commit = next((commit for commit in named if commit != revision), None)
    return proof.find_problem(revision, before, now, other_commit)


def find_commits(git: Git, observation: ServerObservation) -> list[str]:
    """Return the commits that a server names. A date or a digest also looks like a commit id, so each is looked up."""
    return [commit for commit in map(git.resolve_commit, observation.possible_commits[:10]) if commit]


def find_served_commit(git: Git, observation: ServerObservation) -> str | None:
    return next(iter(find_commits(git, observation)), None)


def refuse_older_revision(git: Git, serving: str, request: ServeRequest) -> None:
    wanted = request.revision
    if request.may_go_back or git.is_ancestor(serving, wanted):
        return
    if not request.may_leave_history or git.is_ancestor(wanted, serving):
        message = f"The environment serves {serving[:12]}, which {wanted[:12]} does not contain. Nothing was changed."
        raise StepFailedError(codes.OLDER_REVISION, message)


def _find_serving(service: Service) -> _Serving:
    if service.runtime.start:
        managed = instances.find_running(service)
        return _Serving(None, managed.pid if managed else None)
    if not service.url:
        return _Serving(())  # Over stdio, every connection starts a new process.
    listeners = processes.find_listeners(service.port) if service.is_local else None
    pid = min(listeners) if listeners else None
    if service.runtime.instance:
        return _Serving(_run_instance_command(service, service.runtime.instance), pid)
    if listeners:
        return _Serving(tuple(f"process {listener}" for listener in listeners), pid)
    return _Serving(None)


def _run_instance_command(service: Service, command: tuple[str, ...]) -> tuple[str, ...] | None:
    try:
        instance = service.capture(command, service.folder)
    except UnobservableError as error:
        debug(f"runtime.instance: {error.message}")
        return None
    return (instance,) if instance else None


def _run_probe(service: Service, pid: int | None) -> str | None:
    """Run the probe. It runs in the checkout only for a managed process, which is known to run from there."""
    if not service.runtime.probe:
        return None
    managed = instances.find_running(service) if service.runtime.start else None
    folder = Path(managed.folder, managed.cwd) if managed else service.folder
    return service.capture(service.runtime.probe, folder, {"ROLLPROOF_PID": str(pid)} if pid else {})
