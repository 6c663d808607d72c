"""reload: serve the merged commit, and prove that a new instance answers with it."""

from contextlib import ExitStack, suppress

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.playbook.model import shown
from rollproof_playbooks.proving.shell import Shell
from rollproof_playbooks.rollout import serving
from rollproof_playbooks.rollout.outcome import Outcome, Step, StepFailedError
from rollproof_playbooks.rollout.plan import Plan, definition_digest
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.service import Instance
from rollproof_playbooks.rollout.serving import Reloaded


def observe(rollout: Rollout, plan: Plan, shell: Shell) -> Outcome:
    service, revision = rollout.service, str(plan.subject(Step.RELOAD).commit)
    definition = definition_digest(rollout.playbook, Step.RELOAD)
    with ExitStack() as held:
        try:
            held.enter_context(durable.locked(service.folder, wait=False))
        except BlockingIOError:
            raise UnobservableError("RUNTIME_BUSY", "Another rollout is reloading this runtime.") from None
        old = service.serving()
        if old and (old.revision, old.definition) == (revision, definition):
            return _prove(rollout, old, None)
        if old:
            _refuse_going_back(rollout, old.revision, revision)
        elif service.port_is_held():
            raise _port_held(rollout)
        folder = serving.build(rollout, revision, shell)
        if old:
            service.stop(old)
        if service.port_is_held():
            raise _port_held(rollout)
        shell.commands.append(shown(service.runtime.start))
        try:
            return _prove(rollout, service.start(revision, folder, definition), old)
        except RollproofError as error:
            with suppress(RollproofError):
                rollout.store.redactor.add(service.token or "")
            if service.log.exists():
                shell.keep("server.log", serving.log_tail(service, 1 << 20).encode())
            if error.code in ("START_FAILED", "NO_ANSWER", "WRONG_REVISION"):
                raise type(error)(error.code, f"{error.message} {_go_back(rollout, old)}") from error
            raise


def _prove(rollout: Rollout, instance: Instance, old: Instance | None) -> Outcome:
    version = serving.await_answer(rollout, instance)
    details = Reloaded(
        url=rollout.service.url,
        revision=instance.revision,
        pid=instance.pid,
        folder=instance.folder,
        server_version=version,
        proved_by=serving.prove_revision(rollout.service, instance, version),
        replaced=old.revision if old else None,
    )
    summary = f"Process {instance.pid} answered as {instance.revision[:12]}, by its {details.proved_by}."
    return Outcome(Verdict.PASS, "RELOADED", summary, details)


def _refuse_going_back(rollout: Rollout, now: str, wanted: str) -> None:
    rollout.forge.fetch_target()
    if not rollout.clone.git.commit(now):
        message = f"This port serves {now[:12]}, which is not upstream's. To replace it, run `rollproof runtime.stop`."
        raise UnobservableError("UNKNOWN_REVISION", message)
    if not rollout.clone.git.is_ancestor(now, wanted):
        raise StepFailedError("OLDER_REVISION", f"The runtime serves {now[:12]}, which {wanted[:12]} does not contain.")


def _port_held(rollout: Rollout) -> StepFailedError:
    message = f"A process that Rollproof does not manage holds the port of {rollout.service.url}. Stop it first."
    return StepFailedError("OLD_PROCESS_HOLDS_PORT", message)


def _go_back(rollout: Rollout, old: Instance | None) -> str:
    """A runtime that served before is not left down."""
    service = rollout.service
    if broken := service.serving():
        service.stop(broken)
    if old:
        with suppress(RollproofError):
            serving.await_answer(rollout, service.start_again(old))
            return f"Revision {old.revision[:12]} serves again."
    return "Nothing serves now."
