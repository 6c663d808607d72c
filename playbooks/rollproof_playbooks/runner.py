"""Run steps and record their outcomes. Everything that is particular to a step comes from its `StepSpec`."""

import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

import rollproof_evidence
from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import INTENT, Basis, Claim, Record, Subject
from rollproof_evidence.review import StepState, StepStatus
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import details_model
from rollproof_playbooks.outcome import Outcome, StepFailedError, WaitingError
from rollproof_playbooks.rollout import pull_request_body, requirements
from rollproof_playbooks.rollout.rollout import Action, Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import SPECS, Step, StepSpec, load_function
from rollproof_runtime.git import Git, escape_undecodable
from rollproof_runtime.process import marks


class StepNotProvedError(RollproofError):
    """A step needs an earlier step that has not passed. Nothing is recorded, so no earlier record is overruled."""

    def __init__(self, step: Step, needed: StepStatus) -> None:
        message = f"{step} needs {needed.step}, which is {needed.state}: {needed.reason} Run `rollproof {needed.step}`."
        super().__init__("STEP_NOT_PROVED", message)
        self.verdict = needed.state.verdict


def run_pipeline(rollout: Rollout) -> RolloutStatus:
    """Run each step that is not yet proved for the head, and stop at the first that does not pass."""
    _refuse_bad_forge_settings(rollout)
    record_outside_changes(rollout)
    last_passed = None
    while True:
        status = rollout.status()
        step = status.next_step()
        # A step that is due again straight after it passed would otherwise run for ever.
        if step is None or step is last_passed:
            break
        can_run = SPECS[step].can_run
        if can_run and not load_function(can_run)(rollout, status):
            break
        if execute_step(rollout, step).verdict is not Verdict.PASS:
            break
        last_passed = step
    pull_request_body.update(rollout)  # An earlier run may have been killed before its last update.
    return rollout.status()


def execute_step(rollout: Rollout, step: Step, action: Action | None = None) -> Record:
    """Run one step and return its record. `action` replaces the step's own entry point."""
    spec = SPECS[step]
    if not rollout.rehearsal:
        refuse_marked_caller(step)
    status = rollout.status()
    if spec.in_pipeline and step not in status.steps:
        raise RollproofError("STEP_LEFT_OUT", f"There is no {step} step: {status.why_left_out(step)}.")
    if spec.in_pipeline and status.is_closed(step) and not spec.only_reads_records:
        earlier_record = status.steps[step].record
        if spec.happened_outside and earlier_record:
            return earlier_record
        message = f"{rollout.playbook.name} is merged, so {step} is closed. Give a new change a new name."
        raise RollproofError("ROLLOUT_CLOSED", message)
    status = _require_needed_steps(rollout, status, step)

    if spec.uses_forge:
        _ = rollout.forge  # Opening the forge refuses bad settings before an intent is recorded.
    if spec.precondition:
        load_function(spec.precondition)(rollout, status)
    _record_baselines(rollout, status, step)
    if spec.has_side_effects:
        _Recording.start(rollout, status).save_intent(step, f"About to {step}.")
    record = _run_and_record(rollout, status, spec, action or _load_entry(spec))
    if record.verdict is Verdict.FAIL:
        _roll_back(rollout, status, record)
    pull_request_body.update(rollout)
    return record


def record_outside_changes(rollout: Rollout) -> None:
    """Record each step that somebody else has done since the last run, such as a maintainer's merge."""
    for spec in SPECS.values():
        if not spec.happened_outside:
            continue
        with suppress_and_log(RollproofError):  # The next step that needs the forge reports the same error.
            status = rollout.status()
            if load_function(spec.happened_outside)(rollout, status):
                _run_and_record(rollout, status, spec, _load_entry(spec))


def refuse_marked_caller(step: Step) -> None:
    if SPECS[step].person_only and marks.caller_is_marked():
        message = f"Only a person may run {step}, and this process was started by a worker, a verifier or a check."
        raise RollproofError("MARKED_CALLER", message)


def _refuse_bad_forge_settings(rollout: Rollout) -> None:
    """Open the forge first, so that a mistake in the playbook shows before the user has waited for the checks."""
    if rollout.rehearsal:
        return
    status = rollout.status()
    if status.next_step() and any(SPECS[step].uses_forge for step in status.steps):
        with suppress_and_log(UnobservableError, StepFailedError):
            _ = rollout.forge


def _require_needed_steps(rollout: Rollout, status: RolloutStatus, step: Step) -> RolloutStatus:
    """Raise unless every step that `step` needs has passed. Bring up to date those that only read records."""
    while needed := status.first_unmet_need(step):
        is_out_of_date = needed.state in (StepState.NOT_RUN, StepState.STALE)
        if not (SPECS[Step(needed.step)].only_reads_records and is_out_of_date):
            raise StepNotProvedError(step, needed)
        execute_step(rollout, Step(needed.step))
        status = rollout.status()
    return status


def _load_entry(spec: StepSpec) -> Action:
    if spec.entry is None:
        raise RollproofError("BAD_CALL", f"{spec.step} needs a person's input. Run `rollproof {spec.step}`.")
    return load_function(spec.entry)


def _record_baselines(rollout: Rollout, status: RolloutStatus, step: Step) -> None:
    """Let later steps record the state that `step` is about to change."""
    for spec in SPECS.values():
        if spec.baseline and spec.baseline_before is step:
            rollout.progress.step_started(spec.step)
            recording = _Recording.start(rollout, status)
            outcome = load_function(spec.baseline)(rollout, status, recording.commands)
            if outcome:
                recording.save(spec.step, outcome)


def _roll_back(rollout: Rollout, status: RolloutStatus, failure: Record) -> None:
    """Undo the failed step, or a step that it builds on, where that step's spec asks for a rollback."""
    failed = SPECS[Step(failure.step)]
    for spec in (failed, *(SPECS[step] for step in failed.builds_on)):
        action = load_function(spec.select_rollback)(rollout, failure) if spec.select_rollback else None
        if action:
            _Recording.start(rollout, status).save_intent(spec.step, "About to roll back.")
            _run_and_record(rollout, status, spec, action)


def _run_and_record(rollout: Rollout, status: RolloutStatus, spec: StepSpec, action: Action) -> Record:
    debug(f"Starting step {spec.step}")
    rollout.progress.step_started(spec.step)
    recording = _Recording.start(rollout, status)
    try:
        outcome = action(rollout, status, recording.commands)
    except RollproofError as error:
        if error.verdict is None or isinstance(error, WaitingError):
            raise
        outcome = Outcome(error.verdict, error.code, error.message)
    if (
        outcome.verdict is Verdict.PASS
        and outcome.details
        and not isinstance(outcome.details, details_model(spec.step))
    ):
        raise TypeError(f"{spec.step} returned {type(outcome.details).__name__}, but its spec names {spec.details}")
    if outcome.overrules:
        _Recording(rollout, status, rollout.command_runner(), recording.started_at).save(outcome.overrules, outcome)
    return recording.save(spec.step, outcome)


@dataclass(frozen=True)
class _Recording:
    """What is collected for one record while its step runs."""

    rollout: Rollout
    status: RolloutStatus
    commands: CommandRunner
    started_at: datetime

    @classmethod
    def start(cls, rollout: Rollout, status: RolloutStatus) -> "_Recording":
        return cls(rollout, status, rollout.command_runner(), datetime.now(UTC))

    def save_intent(self, step: Step, summary: str) -> None:
        self._append(step, Outcome(Verdict.UNKNOWN, INTENT, summary))

    def save(self, step: Step, outcome: Outcome) -> Record:
        record = self._append(step, outcome)
        self.rollout.progress.step_recorded(record)
        return record

    def _append(self, step: Step, outcome: Outcome) -> Record:
        rollout = self.rollout
        default_subject = Subject() if SPECS[step].creates_head else self.status.subject(step)
        stored_requirements = rollout.store.put(
            requirements.BLOB_NAME, self.status.requirements.model_dump_json().encode(), keep_names=True
        )
        claim = Claim(
            rollout=rollout.playbook.name,
            step=step,
            verdict=outcome.verdict,
            code=outcome.code,
            summary=escape_undecodable(outcome.summary),
            basis=Basis.REHEARSAL if rollout.rehearsal else outcome.basis,
            subject=outcome.subject or default_subject,
            playbook_digest=rollout.file.digest,
            definition_digest=outcome.definition or self.status.requirements.definitions[step],
            started_at=self.started_at,
            finished_at=datetime.now(UTC),
            commands=tuple(map(escape_undecodable, self.commands.command_lines)),
            tools=_tool_versions(),
            blobs=(*self.commands.blobs, stored_requirements),
            details=outcome.details.model_dump(mode="json") if outcome.details else {},
        )
        return rollout.store.append(claim).record


@cache
def _tool_versions() -> dict[str, str]:
    git = Git("/").read_line("version").removeprefix("git version ")
    return {"rollproof": rollproof_evidence.__version__, "git": git, "python": platform.python_version()}
