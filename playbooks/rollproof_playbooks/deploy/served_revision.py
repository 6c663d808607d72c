"""Decide which commit a server runs, for a new process that Rollproof has launched and for one that has run a while.

A process from `start` is proved by what it runs: the listener is that process or its descendant, and its entry point
is inside the checkout. Its version proves nothing, because any program can repeat ROLLPROOF_REVISION. A probe takes
the place of the entry point.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import checkouts, entry_point, instances, observation, processes
from rollproof_playbooks.deploy.instances import ManagedProcess
from rollproof_playbooks.deploy.proof import ServerObservation
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.target import ObservedTarget
from rollproof_playbooks.outcome import StepFailedError
from rollproof_runtime.git import Git


@dataclass(frozen=True)
class Listener:
    """The processes that listen on a managed server's port."""

    is_visible: bool
    is_foreign: bool
    """Whether one of them does not descend from the process that Rollproof started."""
    entry: Path | None
    commit: str | None
    """The commit of the checkout that the entry point is in."""


def observe_listener(service: Service, process: ManagedProcess | None) -> Listener:
    pids = processes.find_listeners(service.port) or []
    is_foreign = any(process is None or not processes.descends_from(pid, process.pid) for pid in pids)
    # A forking server's workers may show no entry point of their own.
    entry = next(filter(None, map(entry_point.find_entry, pids)), None)
    checkout, commit = (entry and checkouts.find_commit_at(entry)) or (None, None)
    if checkout and is_foreign and checkouts.find_written(checkout).has_other_code:
        commit = None
    return Listener(bool(pids), is_foreign, entry, commit)


def find_launch_problem(git: Git, revision: str, listener: Listener, now: ServerObservation) -> RollproofError | None:
    """Return the reason why a process that Rollproof started is not proved to run `revision`, or None if it is."""
    if now.probed is not None:
        return observation.find_problem(git, revision, ServerObservation(), now)
    other_commit = next((commit for commit in observation.find_commits(git, now) if commit != revision), None)
    if other_commit:
        return observation.find_problem(git, revision, ServerObservation(), now)
    if listener.commit == revision and not listener.is_foreign:
        return None
    if not listener.is_visible or listener.is_foreign:
        cause = "The listener is not the process that Rollproof started, or cannot be seen, as with a container."
    elif listener.entry is None:
        cause = "The listener's command line names no program or module."
    else:
        cause = f"The server runs {listener.entry}, which is outside the checkout of {revision[:12]}."
    advice = "Make `start` run the checkout's own code, or set `probe` to a command that prints the commit."
    return UnobservableError(codes.REVISION_UNPROVED, f"{cause} {advice}")


def find_drift(target: ObservedTarget, revision: str, *, was_proved: bool) -> RollproofError | None:
    """Return the reason why a server is not shown to serve `revision` now, or None if it does.

    `was_proved` says that this commit could be recognised here earlier, so a server that shows none is another one.
    """
    service = target.service
    now = observation.observe_server(target, service.runtime.start_timeout, needs_instances=False)
    if now.silence:
        return StepFailedError(codes.NOT_SERVING, f"The server does not answer: {now.silence}")
    if service.runtime.start:
        process = instances.find_running(service)
        listener = observe_listener(service, process)
        if listener.commit not in (None, revision):
            return _drift_error(revision, f"runs {str(listener.commit)[:12]}")
        if listener.is_foreign and listener.commit and now.probed is None:
            return None  # Somebody has started the same checkout again.
        if listener.is_foreign and process is None and listener.entry and not listener.commit:
            return _drift_error(revision, f"runs {listener.entry}, which Rollproof did not build and start")
        problem = find_launch_problem(target.git, revision, listener, now)
    else:
        problem = observation.find_problem(target.git, revision, ServerObservation(), now)
        if problem and was_proved and not now.probe_failure and not now.shows(revision):
            problem = StepFailedError(codes.WRONG_REVISION, problem.message)
    if problem and problem.code == codes.WRONG_REVISION:
        shown = now.revision_text if not now.shows(revision) else now.version
        return _drift_error(revision, f"shows {str(shown)[:200]!r}")
    return problem


@contextmanager
def require_serving(target: ObservedTarget, revision: str) -> Iterator[None]:
    """Raise unless the server runs `revision` both before and after the block."""
    _refuse_other_revision(target, revision)
    yield
    _refuse_other_revision(target, revision)


def _refuse_other_revision(target: ObservedTarget, revision: str) -> None:
    problem = find_drift(target, revision, was_proved=True)
    if problem is None:
        return
    if problem.code == codes.NOT_SERVING and not target.service.runtime.start:
        raise UnobservableError("SERVER_UNREACHABLE", problem.message)
    message = f"The revision that `reload` proved is no longer serving. {problem.message}"
    raise UnobservableError(codes.INSTANCE_CHANGED, message)


def _drift_error(revision: str, finding: str) -> StepFailedError:
    return StepFailedError(codes.REVISION_DRIFT, f"Expected {revision[:12]}, but the server {finding}.")
