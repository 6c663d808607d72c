"""Running steps and recording them. What is proved already for the head is not done again."""

import platform
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from importlib import import_module

import rollproof_evidence
from rollproof_evidence import markdown
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import INTENT, Basis, Claim, Record, Subject
from rollproof_evidence.review import StepState
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.outcome import Outcome, Step, StepFailedError, WaitingError
from rollproof_playbooks.rollout import requirements, review_summary
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus, last_pushed
from rollproof_playbooks.steps import approve, check, merge
from rollproof_runtime.git import Git, readable
from rollproof_runtime.process import marks

Observer = Callable[[Rollout, RolloutStatus, CommandRunner], Outcome]

_SIDE_EFFECTS = (Step.PR, Step.READY, Step.MERGE, Step.RELOAD)
_FOR_PEOPLE = (Step.ATTEST, Step.READY, Step.APPROVE, Step.MERGE)


class StepNotProvedError(RollproofError):
    """An earlier step has not passed. Nothing is recorded, so no earlier record is overruled."""

    def __init__(self, step: Step, earlier: str, state: StepState, reason: str) -> None:
        super().__init__(
            "STEP_NOT_PROVED", f"{step} needs {earlier}, which is {state}: {reason} Run `rollproof {earlier}`."
        )
        self.verdict = state.verdict


def run(rollout: Rollout) -> RolloutStatus:
    """Up to the first step that is not PASS."""
    if not rollout.rehearsal and (status := rollout.status()).next_step() and Step.PR in status.steps:
        with suppress(UnobservableError, StepFailedError):  # A bad playbook is refused before any check is waited for.
            _ = rollout.forge
    notice_merge(rollout)
    passed = None
    while (step := (status := rollout.status()).next_step()) and step is not passed:
        observer = None
        if step is Step.APPROVE and not rollout.rehearsal:
            if not (found := approve.endorsement(rollout, status)):
                break
            observer = partial(approve.by_review, found)
        if perform(rollout, step, observer).verdict is not Verdict.PASS:
            break
        passed = step
    _publish(rollout)  # A kill may have come before the last one.
    return rollout.status()


def notice_merge(rollout: Rollout) -> None:
    """Before anything else is done: the forge may have moved on without us."""
    with suppress(RollproofError):  # The step that needs the forge says what is wrong with it.
        if merge.has_happened(rollout, status := rollout.status()):
            _record(rollout, status, Step.MERGE, merge.run)


def refuse_marked_caller(step: Step) -> None:
    if step in _FOR_PEOPLE and marks.caller_is_marked():
        message = f"{step} is refused: this process was started by a worker, a verifier or a check. A person runs it."
        raise RollproofError("MARKED_CALLER", message)


def perform(rollout: Rollout, step: Step, observer: Observer | None = None) -> Record:
    if not rollout.rehearsal:
        refuse_marked_caller(step)
    status = rollout.status()
    if step not in status.steps:
        why = status.requirements.left_out.get(step, "the merged tree is the checked one")
        raise RollproofError("STEP_LEFT_OUT", f"There is no {step} step: {why}.")
    if status.is_closed(step) and step is not Step.REVIEW:
        if step is Step.MERGE and (record := status.steps[step].record):
            return record
        message = f"{rollout.playbook.name} is merged, so {step} is closed. Give a new change a new name."
        raise RollproofError("ROLLOUT_CLOSED", message)
    while unmet := status.unmet(step):
        # A review is only a reading of the other records, so it is brought up to date on the way.
        if unmet.step != Step.REVIEW or unmet.state not in (StepState.NOT_RUN, StepState.STALE):
            raise StepNotProvedError(step, unmet.step, unmet.state, unmet.reason)
        perform(rollout, Step.REVIEW)
        status = rollout.status()

    if step in requirements.ON_THE_FORGE:
        _ = rollout.forge  # One that cannot be used is refused before an intent is recorded.
    if step is Step.RELOAD:
        rollout.refuse_unusable_runtime(status)
        _record_surface_before(rollout, status)
    if step in _SIDE_EFFECTS:
        _announce(rollout, status, step, step)
    record = _record(rollout, status, step, observer or _observer(step))
    if step in (Step.RELOAD, Step.SCHEMA, Step.E2E):
        _roll_back_if_due(rollout, status, record)
    _publish(rollout)
    return record


def _announce(rollout: Rollout, status: RolloutStatus, step: Step, deed: str) -> None:
    _append(rollout, status, step, Outcome(Verdict.UNKNOWN, INTENT, f"About to {deed}."), rollout.commands(), _now())


def _roll_back_if_due(rollout: Rollout, status: RolloutStatus, record: Record) -> None:
    from rollproof_playbooks.steps import reload

    if reload.calls_for_rollback(rollout, record):
        _announce(rollout, status, Step.RELOAD, "roll back")
        _record(rollout, status, Step.RELOAD, partial(reload.roll_back, record))


def attest(rollout: Rollout, observer: Observer) -> Record:
    refuse_marked_caller(Step.ATTEST)
    status = rollout.status()
    if not status.passed(Step.PORT):
        port = status.steps[Step.PORT]
        raise StepNotProvedError(Step.ATTEST, port.step, port.state, port.reason)
    record = _record(rollout, status, Step.ATTEST, observer)
    _publish(rollout)
    return record


def _publish(rollout: Rollout) -> None:
    """Keep our section of the pull request's body current. What a step proved stands whether or not that works."""
    try:
        if (
            last_pushed(rollout.records)
            and Step.PR in (status := rollout.status()).steps
            and (pull := rollout.forge.pull_request())
        ):
            body = markdown.with_section(
                pull.body, review_summary.summarize(status, rollout.store.key_id, rollout.store.digest)
            )
            if body != pull.body:
                rollout.forge.set_body(body)
    except RollproofError as error:
        rollout.progress.notify(f"The pull request's summary is not up to date. {error.message}")


def _observer(step: Step) -> Observer:
    """Steps are imported as they are needed, since some need the MCP SDK, which is slow to import."""
    special: dict[Step, Observer] = {Step.RECHECK: check.run_on_merged, Step.APPROVE: approve.by_rehearsal}
    return special.get(step) or import_module(f"rollproof_playbooks.steps.{step}").run


def _record(rollout: Rollout, status: RolloutStatus, step: Step, observer: Observer) -> Record:
    rollout.progress.step_started(step)
    commands, started = rollout.commands(), _now()
    try:
        outcome = observer(rollout, status, commands)
    except RollproofError as error:
        if error.verdict is None or isinstance(error, WaitingError):
            raise
        outcome = Outcome(error.verdict, error.code, error.message)
    if outcome.overrules:
        _append(rollout, status, outcome.overrules, outcome, rollout.commands(), started)
    return _append(rollout, status, step, outcome, commands, started)


def _record_surface_before(rollout: Rollout, status: RolloutStatus) -> None:
    from rollproof_playbooks.steps import schema

    if schema.earlier_record(rollout) is None:
        rollout.progress.step_started(Step.SCHEMA)
        commands, started = rollout.commands(), _now()
        if outcome := schema.observe_before_reload(rollout, status, commands):
            _append(rollout, status, Step.SCHEMA, outcome, commands, started)


def _append(
    rollout: Rollout, status: RolloutStatus, step: Step, outcome: Outcome, commands: CommandRunner, started: datetime
) -> Record:
    claim = Claim(
        rollout=rollout.playbook.name,
        step=step,
        verdict=outcome.verdict,
        code=outcome.code,
        summary=readable(outcome.summary),
        basis=Basis.REHEARSAL if rollout.rehearsal else outcome.basis,
        subject=outcome.subject or (Subject() if step is Step.PORT else status.subject(step)),
        playbook_digest=rollout.file.digest,
        definition_digest=outcome.definition or status.requirements.definitions[step],
        started_at=started,
        finished_at=_now(),
        commands=tuple(map(readable, commands.command_lines)),
        tools=_tools(),
        blobs=(
            *commands.blobs,
            rollout.store.put(requirements.BLOB_NAME, status.requirements.model_dump_json().encode()),
        ),
        details=outcome.details.model_dump(mode="json") if outcome.details else {},
    )
    record = rollout.store.append(claim).record
    if record.code != INTENT:
        rollout.progress.step_recorded(record)
    return record


def _now() -> datetime:
    return datetime.now(UTC)


@cache
def _tools() -> dict[str, str]:
    git = Git("/").line("version").removeprefix("git version ")
    return {"rollproof": rollproof_evidence.__version__, "git": git, "python": platform.python_version()}
