"""reload: serve the commit, and prove that a new instance answers with it."""

from collections.abc import Callable
from functools import partial

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Record
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.deploy import serve_request
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.methods.registry import select_method
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import DeploymentKind
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.step_specs import Step


def refuse_if_impossible(deployment: Deployment, status: DeploymentStatus) -> None:
    serve_request.refuse_if_impossible(deployment, status)


def run(deployment: Deployment, status: DeploymentStatus, commands: CommandRunner) -> Outcome:
    request = serve_request.create(deployment, status)
    details = select_method(deployment.environment.runtime).deploy(deployment.target, request, commands)
    instance = f"Process {details.pid}" if details.pid else "A new instance"
    summary = f"{instance} answered as {status.commit[:12]}, by its {details.proved_by}."
    if details.old_instances:
        pids = ", ".join(map(str, details.old_instances))
        summary += f" These processes run the old code until their hosts reconnect: {pids}."
    return Outcome(Verdict.PASS, "RELOADED", summary, details)


def select_rollback(
    deployment: Deployment, status: DeploymentStatus, failure: Record
) -> Callable[[CommandRunner], Outcome] | None:
    """Return the rollback for a failed reload, schema or e2e step, if the playbook has one and it is needed.

    A commit that has already passed here is never rolled back without a person.
    """
    runtime = deployment.environment.runtime
    proved = deployment.history().proved
    was_proved = status.has_passed or (proved is not None and proved.commit == status.commit)
    if runtime.rollback is None or status.plan.kind is not DeploymentKind.NEW or was_proved:
        return None
    if failure.step == Step.RELOAD and not select_method(runtime).needs_rollback_after(failure.code):
        return None
    return partial(_roll_back, deployment, status.commit, failure)


def _roll_back(deployment: Deployment, revision: str, failure: Record, commands: CommandRunner) -> Outcome:
    """Roll back. The outcome is a failed reload, which voids every step that built on the earlier reload."""
    cause = f"{failure.step} failed ({failure.code})"
    try:
        result = select_method(deployment.environment.runtime).roll_back(deployment.target, revision, commands)
    except RollproofError as error:
        return Outcome(Verdict.FAIL, "ROLLBACK_FAILED", f"{cause}, and the rollback is not proved: {error.message}")
    return Outcome(Verdict.FAIL, codes.ROLLED_BACK, f"{cause}, so {revision[:12]} was rolled back. {result}")
