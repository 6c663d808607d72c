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
from rollproof_evidence.review import State
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import Shell
from rollproof_playbooks.outcome import Outcome, Step, StepFailedError, WaitingError
from rollproof_playbooks.rollout import requirements, review_summary
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import Plan, last_pushed
from rollproof_playbooks.steps import approve, check, merge
from rollproof_runtime.git import Git, readable
from rollproof_runtime.process import marks

Observer = Callable[[Rollout, Plan, Shell], Outcome]

_SIDE_EFFECTS = (Step.PR, Step.READY, Step.MERGE, Step.RELOAD)
_FOR_PEOPLE = (Step.ATTEST, Step.READY, Step.APPROVE, Step.MERGE)


class UnmetError(RollproofError):
    """An earlier step has not passed. Nothing is recorded, so no earlier record is overruled."""

    def __init__(self, step: Step, earlier: str, state: State, reason: str) -> None:
        super().__init__(
            "STEP_NOT_PROVED", f"{step} needs {earlier}, which is {state}: {reason} Run `rollproof {earlier}`."
        )
        self.verdict = state.verdict


def run(rollout: Rollout) -> Plan:
    """Up to the first step that is not PASS."""
    if not rollout.rehearsal and (plan := rollout.plan()).next_step() and Step.PR in plan.standings:
        with suppress(UnobservableError, StepFailedError):  # A bad playbook is refused before any check is waited for.
            _ = rollout.forge
    notice_merge(rollout)
    passed = None
    while (step := (plan := rollout.plan()).next_step()) and step is not passed:
        observer = None
        if step is Step.APPROVE and not rollout.rehearsal:
            if not (found := approve.endorsement(rollout, plan)):
                break
            observer = partial(approve.by_review, found)
        if perform(rollout, step, observer).verdict is not Verdict.PASS:
            break
        passed = step
    _publish(rollout)  # A kill may have come before the last one.
    return rollout.plan()


def notice_merge(rollout: Rollout) -> None:
    """Before anything else is done: the forge may have moved on without us."""
    with suppress(RollproofError):  # The step that needs the forge says what is wrong with it.
        if merge.has_happened(rollout, plan := rollout.plan()):
            _record(rollout, plan, Step.MERGE, merge.observe)


def refuse_marked_caller(step: Step) -> None:
    if step in _FOR_PEOPLE and marks.caller_is_marked():
        message = f"{step} is refused: this process was started by a worker, a verifier or a check. A person runs it."
        raise RollproofError("MARKED_CALLER", message)


def perform(rollout: Rollout, step: Step, observer: Observer | None = None) -> Record:
    if not rollout.rehearsal:
        refuse_marked_caller(step)
    plan = rollout.plan()
    if step not in plan.standings:
        why = plan.terms.left_out.get(step, "the merged tree is the checked one")
        raise RollproofError("STEP_LEFT_OUT", f"There is no {step} step: {why}.")
    if plan.is_closed(step) and step is not Step.REVIEW:
        if step is Step.MERGE and (record := plan.standings[step].record):
            return record
        message = f"{rollout.playbook.name} is merged, so {step} is closed. Give a new change a new name."
        raise RollproofError("ROLLOUT_CLOSED", message)
    while unmet := plan.unmet(step):
        # A review is only a reading of the other records, so it is brought up to date on the way.
        if unmet.step != Step.REVIEW or unmet.state not in (State.NOT_RUN, State.STALE):
            raise UnmetError(step, unmet.step, unmet.state, unmet.reason)
        perform(rollout, Step.REVIEW)
        plan = rollout.plan()

    if step in requirements.ON_THE_FORGE:
        _ = rollout.forge  # One that cannot be used is refused before an intent is recorded.
    if step is Step.RELOAD:
        rollout.refuse_unusable_runtime(plan)
        _record_surface_before(rollout, plan)
    if step in _SIDE_EFFECTS:
        _announce(rollout, plan, step, step)
    record = _record(rollout, plan, step, observer or _observer(step))
    if step in (Step.RELOAD, Step.SCHEMA, Step.E2E):
        _roll_back_if_due(rollout, plan, record)
    _publish(rollout)
    return record


def _announce(rollout: Rollout, plan: Plan, step: Step, deed: str) -> None:
    _append(rollout, plan, step, Outcome(Verdict.UNKNOWN, INTENT, f"About to {deed}."), rollout.shell(), _now())


def _roll_back_if_due(rollout: Rollout, plan: Plan, record: Record) -> None:
    from rollproof_playbooks.steps import reload

    if reload.calls_for_rollback(rollout, record):
        _announce(rollout, plan, Step.RELOAD, "roll back")
        _record(rollout, plan, Step.RELOAD, partial(reload.roll_back, record))


def attest(rollout: Rollout, observer: Observer) -> Record:
    refuse_marked_caller(Step.ATTEST)
    plan = rollout.plan()
    if not plan.passed(Step.PORT):
        port = plan.standings[Step.PORT]
        raise UnmetError(Step.ATTEST, port.step, port.state, port.reason)
    record = _record(rollout, plan, Step.ATTEST, observer)
    _publish(rollout)
    return record


def _publish(rollout: Rollout) -> None:
    """Keep our section of the pull request's body current. What a step proved stands whether or not that works."""
    try:
        if (
            last_pushed(rollout.records)
            and Step.PR in (plan := rollout.plan()).standings
            and (pull := rollout.forge.pull())
        ):
            body = markdown.with_section(pull.body, review_summary.of(plan, rollout.store.key_id, rollout.store.digest))
            if body != pull.body:
                rollout.forge.set_body(body)
    except RollproofError as error:
        rollout.progress.note(f"The pull request's summary is not up to date. {error.message}")


def _observer(step: Step) -> Observer:
    """Steps are imported as they are needed, since some need the MCP SDK, which is slow to import."""
    special: dict[Step, Observer] = {Step.RECHECK: check.observe_merged, Step.APPROVE: approve.by_rehearsal}
    return special.get(step) or import_module(f"rollproof_playbooks.steps.{step}").observe


def _record(rollout: Rollout, plan: Plan, step: Step, observer: Observer) -> Record:
    rollout.progress.began(step)
    shell, started = rollout.shell(), _now()
    try:
        outcome = observer(rollout, plan, shell)
    except RollproofError as error:
        if error.verdict is None or isinstance(error, WaitingError):
            raise
        outcome = Outcome(error.verdict, error.code, error.message)
    if outcome.overrules:
        _append(rollout, plan, outcome.overrules, outcome, rollout.shell(), started)
    return _append(rollout, plan, step, outcome, shell, started)


def _record_surface_before(rollout: Rollout, plan: Plan) -> None:
    from rollproof_playbooks.steps import schema

    if schema.earlier_record(rollout) is None:
        rollout.progress.began(Step.SCHEMA)
        shell, started = rollout.shell(), _now()
        if outcome := schema.observe_before_reload(rollout, plan, shell):
            _append(rollout, plan, Step.SCHEMA, outcome, shell, started)


def _append(rollout: Rollout, plan: Plan, step: Step, outcome: Outcome, shell: Shell, started: datetime) -> Record:
    claim = Claim(
        rollout=rollout.playbook.name,
        step=step,
        verdict=outcome.verdict,
        code=outcome.code,
        summary=readable(outcome.summary),
        basis=Basis.REHEARSAL if rollout.rehearsal else outcome.basis,
        subject=outcome.subject or (Subject() if step is Step.PORT else plan.subject(step)),
        playbook_digest=rollout.file.digest,
        definition_digest=outcome.definition or plan.terms.definitions[step],
        started_at=started,
        finished_at=_now(),
        commands=tuple(map(readable, shell.commands)),
        tools=_tools(),
        blobs=(*shell.blobs, rollout.store.put(requirements.BLOB, plan.terms.model_dump_json().encode())),
        details=outcome.details.model_dump(mode="json") if outcome.details else {},
    )
    record = rollout.store.append(claim).record
    if record.code != INTENT:
        rollout.progress.recorded(record)
    return record


def _now() -> datetime:
    return datetime.now(UTC)


@cache
def _tools() -> dict[str, str]:
    git = Git("/").line("version").removeprefix("git version ")
    return {"rollproof": rollproof_evidence.__version__, "git": git, "python": platform.python_version()}
