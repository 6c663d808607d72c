"""Run the steps of a deployment that has been opened. What is particular to a step comes from its `StepSpec`."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from rollproof_evidence.record import Record
from rollproof_evidence.review import StepState
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import served_revision
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.status import ROLLBACK_INTENT, DeploymentStatus, is_baseline
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.recording import Recorder
from rollproof_playbooks.step_functions import load_function
from rollproof_playbooks.step_specs import SPECS, Step

DeploymentAction = Callable[[Deployment, DeploymentStatus, CommandRunner], Outcome]


def run_due_steps(deployment: Deployment, last_step: Step | None = None) -> None:
    """Run each step that is not yet proved, and stop at the first that does not pass or that waits for a person."""
    status = deployment.status()
    if status.is_rolling_back:
        failures = (record for record in reversed(status.records) if record.verdict is Verdict.FAIL)
        if _roll_back(deployment, next(record for record in failures if not is_baseline(record))):
            return
    step = status.next_step()
    if (
        step
        and status.passed(Step.RELOAD)
        and served_revision.find_drift(deployment.target, status.commit, was_proved=True)
    ):
        step = Step.RELOAD  # The steps that are left would have no server to examine.
    while step and status.steps[step].state is not StepState.WAITING:
        if execute_step(deployment, step).verdict is not Verdict.PASS or step is last_step:
            break
        status = deployment.status()
        step = status.next_step()


def execute_step(deployment: Deployment, step: Step, action: DeploymentAction | None = None) -> Record:
    """Run one step and return its record. `action` replaces the step's own entry point."""
    spec = SPECS[step]
    status = deployment.status()
    recorder = create_recorder(deployment, status)
    if spec.precondition:
        load_function(spec.precondition)(deployment, status)
    if not status.has_passed:
        _record_baselines(deployment, status, step)
    if spec.has_side_effects:
        recorder.save_intent(step, f"About to {step}.")
    action = action or load_function(str(spec.deployment_entry))
    record = recorder.run(step, partial(action, deployment, deployment.status()))
    if record.verdict is Verdict.FAIL:
        _roll_back(deployment, record)
    return record


def create_recorder(deployment: Deployment, status: DeploymentStatus) -> Recorder:
    name = deployment.environment.name
    return Recorder(
        deployment.project,
        deployment.store,
        status,
        name,
        deployment.is_rehearsal,
        environment=name,
        after_record=deployment.after_record,
    )


def _record_baselines(deployment: Deployment, status: DeploymentStatus, step: Step) -> None:
    """Let later steps record the state that `step` is about to change."""
    for spec in SPECS.values():
        if spec.baseline and spec.baseline_before is step:
            deployment.project.progress.step_started(spec.step)
            started_at = datetime.now(UTC)
            commands = deployment.project.command_runner(deployment.store)
            if outcome := load_function(spec.baseline)(deployment, status, commands):
                create_recorder(deployment, status).save(spec.step, outcome, started_at, commands)


def _roll_back(deployment: Deployment, failure: Record) -> bool:
    """Undo the failed step, or a step that it builds on, where that step's spec asks for it. Return whether one did."""
    status = deployment.status()
    failed = SPECS[Step(failure.step)]
    for spec in (failed, *(SPECS[step] for step in failed.builds_on)):
        action = load_function(spec.select_rollback)(deployment, status, failure) if spec.select_rollback else None
        if action:
            recorder = create_recorder(deployment, status)
            recorder.save_intent(spec.step, ROLLBACK_INTENT)
            recorder.run(spec.step, action)
            return True
    return False
