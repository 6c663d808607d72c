"""reload: serve the merged commit, and prove that a new instance answers with it."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy.methods import by_command, managed
from rollproof_playbooks.outcome import Outcome, Step
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus

_ONLY_FOR_PROOF = {"probe", "token", "start_timeout", "rollback"}
"""A change to these is no reason to reload again."""
_AFTER_THE_COMMAND = ("RELOAD_FAILED", "NO_ANSWER", "WRONG_REVISION", "OLD_PROCESS_HOLDS_PORT")


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    revision = str(status.subject(Step.RELOAD).commit)
    reload = managed.reload if rollout.service.runtime.start else by_command.reload
    launch = rollout.service.runtime.model_dump_json(exclude=_ONLY_FOR_PROOF, exclude_defaults=True)
    with _alone(rollout):
        found = reload(rollout, revision, hashlib.sha256(launch.encode()).hexdigest(), commands)
    who = f"Process {found.pid}" if found.pid else "A new instance"
    summary = f"{who} answered as {revision[:12]}, by its {found.proved_by}."
    if found.old_instances:
        summary += f" Old ones run until their hosts reconnect: {', '.join(map(str, found.old_instances))}."
    return Outcome(Verdict.PASS, "RELOADED", summary, found)


def calls_for_rollback(rollout: Rollout, record: Record) -> bool:
    """UNKNOWN is no reason to. A managed process that does not come up has been taken back already."""
    runtime = rollout.playbook.runtime
    if not (runtime and runtime.rollback and record.verdict is Verdict.FAIL):
        return False
    return record.step != Step.RELOAD or (not runtime.start and record.code in _AFTER_THE_COMMAND)


def roll_back(cause: Record, rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    """Recorded as a reload that failed, which voids what built on the earlier one."""
    revision, why = str(status.subject(Step.RELOAD).commit), f"{cause.step} failed ({cause.code})"
    try:
        with _alone(rollout):
            if rollout.service.runtime.start:
                remark = managed.roll_back(rollout, revision)
            else:
                remark = by_command.roll_back(rollout, revision, commands)
    except RollproofError as error:
        return Outcome(Verdict.FAIL, "ROLLBACK_FAILED", f"{why}, and the rollback is not proved: {error.message}")
    return Outcome(Verdict.FAIL, "ROLLED_BACK", f"{why}, so {revision[:12]} was rolled back. {remark}")


@contextmanager
def _alone(rollout: Rollout) -> Iterator[None]:
    with ExitStack() as held:
        try:
            held.enter_context(durable.locked(rollout.service.folder, wait=False))
        except BlockingIOError:
            raise UnobservableError("RUNTIME_BUSY", "Another rollout is reloading this runtime.") from None
        yield
