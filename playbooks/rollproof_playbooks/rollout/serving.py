"""Bringing a commit into service, and reaching the instance that serves it."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.model import Model
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.proving import trial
from rollproof_playbooks.proving.checkout import Checkout
from rollproof_playbooks.proving.shell import Shell
from rollproof_playbooks.rollout.outcome import Step, StepFailedError
from rollproof_playbooks.rollout.plan import Plan
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.service import Instance, Service
from rollproof_runtime import client
from rollproof_runtime.client import Endpoint, Session


class Reloaded(Model):
    url: str
    revision: str
    pid: int
    folder: str
    server_version: str | None
    proved_by: str
    replaced: str | None


def build(rollout: Rollout, commit: str, shell: Shell) -> Path:
    """A checkout of the commit, set up and built. It is not the one that is being served from."""
    service = rollout.service
    serving = service.serving()
    folder = next(path for slot in "ab" if str(path := service.folder / slot) != (serving and serving.folder))
    checkout = Checkout(folder, rollout.clone.path, linked=False)
    checkout.remove()
    found = trial.run(checkout, commit, (*rollout.playbook.setup, *service.runtime.build), shell, list)
    if found.fault:
        error = StepFailedError if found.fault.verdict is Verdict.FAIL else UnobservableError
        raise error(found.fault.code, f"{found.fault.name}: {found.fault.summary} {found.fault.excerpt or ''}".strip())
    return folder


@contextmanager
def connect(rollout: Rollout, timeout: float = 60) -> Iterator[Session]:
    service = rollout.service
    if service.token:
        rollout.store.redactor.add(service.token)
    with client.connect(Endpoint(url=service.url, token=service.token), timeout) as session:
        yield session


def await_answer(rollout: Rollout, instance: Instance) -> str | None:
    """The version that the instance gives, once it answers."""
    service = rollout.service
    deadline = time.monotonic() + service.runtime.start_timeout
    why = "nothing listens on its port."
    while instance.is_alive() and time.monotonic() < deadline:
        if service.port_is_held():
            try:
                with connect(rollout, max(1, deadline - time.monotonic())) as session:
                    return session.version
            except UnobservableError as error:
                if error.code == "TOKEN_REJECTED":
                    raise
                why = error.message
        time.sleep(0.03)
    if instance.is_alive():
        raise StepFailedError("NO_ANSWER", f"No answer in {service.runtime.start_timeout:g} s: {why}")
    raise StepFailedError("START_FAILED", f"The runtime exited as it started. {log_tail(service, 500)}".strip())


def prove_revision(service: Service, instance: Instance, version: str | None) -> str:
    """Returns what showed it."""
    probe = service.runtime.probe
    shown, source = (service.ask(probe, Path(instance.folder)), "probe") if probe else (version, "server version")
    if any(instance.revision.startswith(found) for found in re.findall(r"[0-9a-f]{7,}", (shown or "").lower())):
        return source
    expected = f"Expected revision {instance.revision[:12]}, and the {source} is {(shown or '')[:200]!r}."
    if probe:
        raise StepFailedError("WRONG_REVISION", expected)
    advice = "Put the commit in the server's version (it is in ROLLPROOF_REVISION), or set runtime.probe."
    raise UnobservableError("REVISION_UNPROVED", f"{expected} {advice}")


@contextmanager
def connect_to_reloaded(rollout: Rollout, plan: Plan, timeout: float = 60) -> Iterator[tuple[Session, Reloaded]]:
    """A new connection, to the very instance that `reload` proved, from start to finish."""
    record = plan.standings[Step.RELOAD].record if Step.RELOAD in plan.standings else None
    if record is None:
        raise UnobservableError("NO_RUNTIME", "The playbook has no runtime to ask. Add one, or leave this step out.")
    reloaded = Reloaded.model_validate(record.details)

    def refuse_another(version: str | None) -> None:
        serving = rollout.service.serving()
        if not serving or (serving.pid, version) != (reloaded.pid, reloaded.server_version):
            message = "The instance that reload proved is no longer the one serving. Run `rollproof reload`."
            raise UnobservableError("INSTANCE_CHANGED", message)

    refuse_another(reloaded.server_version)
    with connect(rollout, timeout) as session:
        refuse_another(session.version)
        yield session, reloaded
        refuse_another(session.version)


def log_tail(service: Service, size: int) -> str:
    with service.log.open("rb") as log:
        log.seek(max(0, service.log.stat().st_size - size))
        return log.read(size).decode(errors="replace").strip()
