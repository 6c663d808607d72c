"""Run one step of a deployment on its own: `reload`, `schema`, `e2e`, or `approve --env`."""

from collections.abc import Callable
from functools import partial

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record
from rollproof_evidence.review import StepState, StepStatus
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.playbook.definitions import server_definitions
from rollproof_playbooks.recording import StepNotProvedError, refuse_marked_caller
from rollproof_playbooks.releases import deployer, deploying, opening, proved_settings
from rollproof_playbooks.releases.planning import DeployOrder
from rollproof_playbooks.releases.results import EnvironmentResult, format_task
from rollproof_playbooks.step_specs import Step
from rollproof_playbooks.steps import approve as approve_step


def find_in_place(deployment: Deployment) -> DeploymentStatus:
    found = opening.read_own_history(deployment).in_place
    if found is None:
        task = format_task("deploy", env=deployment.environment.name)
        raise UnobservableError("NO_DEPLOYMENT", f"Nothing is deployed there. Run `rollproof {task}`.")
    return found


def reload(deployment: Deployment, order: DeployOrder) -> Record | EnvironmentResult:
    """Return the reload's record, or the result that kept it from running."""
    count = len(deployment.store.entries)
    result = deploying.carry_out(deployment, order, last_step=Step.RELOAD)
    reloads = [record for record in deployment.store.records[count:] if record.step == Step.RELOAD]
    if reloads:
        return reloads[-1]
    if result.status and result.status.passed(Step.RELOAD) and result.verdict is not Verdict.WAITING:
        return deployer.execute_step(deployment, Step.RELOAD)
    return result


def examine(deployment: Deployment, step: Step, commit: str) -> Record:
    """Run `schema` or `e2e` on the deployment of a commit, which must be the one that is in place."""
    history = opening.read_own_history(deployment)
    found = history.newest_of(commit)
    if found is None:
        raise StepNotProvedError(step, StepStatus(Step.RELOAD, StepState.NOT_RUN, "Not run."), "run")
    deployment.commit = commit
    proof = history.last_proof_of(commit)
    if found.returns_to_proved and proof:
        deployment.definitions = proved_settings.apply(deployment, proof)
    else:
        deployment.definitions = server_definitions(deployment.environment)
    status = deployment.status()
    if step not in status.steps:
        raise RollproofError("STEP_LEFT_OUT", f"There is no {step} step for {commit[:12]} in {status.environment}.")
    if not status.passed(Step.RELOAD):
        raise StepNotProvedError(step, status.steps[Step.RELOAD])
    if history.in_place and history.in_place.commit != commit:
        message = f"{status.environment} serves {history.in_place.commit[:12]} now, and no longer {commit[:12]}."
        raise UnobservableError(codes.INSTANCE_CHANGED, message)
    return deployer.execute_step(deployment, step)


def approve(deployment: Deployment, confirm: Callable[[DeploymentStatus, EnvironmentHistory], None]) -> Record:
    refuse_marked_caller(Step.APPROVE)
    history = opening.read_own_history(deployment)
    name = deployment.environment.name
    latest = history.latest
    approval = latest.steps.get(Step.APPROVE) if latest else None
    if latest and approval and approval.record and latest.passed(Step.APPROVE) and not latest.has_touched_server:
        deployment.commit = latest.commit
        return approval.record
    if latest is None or approval is None or approval.state is not StepState.WAITING:
        message = f"No deployment is waiting for approval in {name}. Run `rollproof {format_task('deploy', env=name)}`."
        raise RollproofError("NOTHING_TO_APPROVE", message)
    deployment.commit = latest.commit
    action = partial(approve_step.ask_for_deployment, lambda status: confirm(status, history))
    return deployer.execute_step(deployment, Step.APPROVE, action)
