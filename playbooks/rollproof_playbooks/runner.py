"""Run a rollout's steps, up to its deployments. Everything that is particular to a step comes from its `StepSpec`."""

from functools import partial

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record
from rollproof_evidence.review import StepState
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.recording import Recorder, StepNotProvedError, refuse_marked_caller
from rollproof_playbooks.rollout import pull_request_body, requirements
from rollproof_playbooks.rollout.rollout import Action, Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_functions import load_function
from rollproof_playbooks.step_specs import SPECS, Phase, Step, StepSpec


def run_pipeline(rollout: Rollout) -> RolloutStatus:
    """Run each step that is not yet proved for the head, and stop at the first that does not pass."""
    last_passed = None
    while True:
        status = rollout.status()
        step = status.next_step()
        # A step that is due again straight after it passed would otherwise run for ever.
        if step is None or step is last_passed or SPECS[step].phase is Phase.DEPLOY:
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
    if spec.person_only and not rollout.rehearsal:
        refuse_marked_caller(step)
    status = rollout.status()
    if spec.in_pipeline and step not in status.steps:
        raise RollproofError("STEP_LEFT_OUT", f"There is no {step} step: {status.why_left_out(step)}.")
    if spec.in_pipeline and status.is_closed(step) and not spec.only_reads_records:
        earlier_record = status.steps[step].record
        if spec.happened_outside and earlier_record:
            return earlier_record
        message = f"{rollout.playbook.name} is merged, so {step} is closed. A new change needs a new rollout."
        raise RollproofError(codes.ROLLOUT_CLOSED, message)
    status = _require_needed_steps(rollout, status, step)

    if spec.uses_forge:
        _ = rollout.forge  # Opening the forge refuses bad settings before an intent is recorded.
    if spec.has_side_effects:
        _create_recorder(rollout, status).save_intent(step, f"About to {step}.")
    record = _run_and_record(rollout, status, spec.step, action or _load_entry(spec))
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
                _run_and_record(rollout, status, spec.step, _load_entry(spec))


def refuse_bad_forge_settings(rollout: Rollout) -> None:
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


def _run_and_record(rollout: Rollout, status: RolloutStatus, step: Step, action: Action) -> Record:
    return _create_recorder(rollout, status).run(step, partial(action, rollout, status))


def _create_recorder(rollout: Rollout, status: RolloutStatus) -> Recorder:
    blobs = {requirements.BLOB_NAME: status.requirements.model_dump_json().encode()}
    return Recorder(rollout, rollout.store, status, rollout.playbook.name, rollout.rehearsal, blobs=blobs)
