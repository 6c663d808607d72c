"""reload: serve the merged commit, and prove that a new instance answers with it."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy.methods.registry import select_method
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.rollout.rollout import Action, Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step

_KEYS_THAT_NEED_NO_RELOAD = {"probe", "token", "start_timeout", "rollback"}


def refuse_unusable_runtime(rollout: Rollout, status: RolloutStatus) -> None:
    rollout.refuse_unusable_runtime(status)


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    target = rollout.target
    runtime = target.service.runtime
    revision = str(status.subject(Step.RELOAD).commit)
    launch_settings = runtime.model_dump_json(exclude=_KEYS_THAT_NEED_NO_RELOAD, exclude_defaults=True)
    definition = hashlib.sha256(launch_settings.encode()).hexdigest()
    with _lock(target.service):
        details = select_method(runtime).deploy(target, revision, definition, commands)
    instance = f"Process {details.pid}" if details.pid else "A new instance"
    summary = f"{instance} answered as {revision[:12]}, by its {details.proved_by}."
    if details.old_instances:
        pids = ", ".join(map(str, details.old_instances))
        summary += f" These processes run the old code until their hosts reconnect: {pids}."
    return Outcome(Verdict.PASS, "RELOADED", summary, details)


def select_rollback(rollout: Rollout, failure: Record) -> Action | None:
    """Return the rollback for a failed reload, schema or e2e step, if the playbook has one and it is needed."""
    runtime = rollout.playbook.runtime
    if runtime is None or runtime.rollback is None:
        return None
    if failure.step == Step.RELOAD and not select_method(runtime).needs_rollback_after(failure.code):
        return None
    return partial(_roll_back, failure)


def _roll_back(failure: Record, rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    """Roll back. The outcome is a failed reload, which voids every step that built on the earlier reload."""
    revision = str(status.subject(Step.RELOAD).commit)
    cause = f"{failure.step} failed ({failure.code})"
    try:
        target = rollout.target
        with _lock(target.service):
            result = select_method(target.service.runtime).roll_back(target, revision, commands)
    except RollproofError as error:
        return Outcome(Verdict.FAIL, "ROLLBACK_FAILED", f"{cause}, and the rollback is not proved: {error.message}")
    return Outcome(Verdict.FAIL, "ROLLED_BACK", f"{cause}, so {revision[:12]} was rolled back. {result}")


@contextmanager
def _lock(service: Service) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(durable.locked(service.folder, wait=False))
        except BlockingIOError:
            raise UnobservableError("RUNTIME_BUSY", "Another rollout is reloading this runtime.") from None
        yield
