"""Turn a deployment into the request that a way to deploy understands."""

from rollproof_playbooks.deploy import surfaces
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.methods.registry import select_method
from rollproof_playbooks.deploy.service import refuse_user_checkout
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.deploy.target import ServeRequest
from rollproof_playbooks.details import DeploymentKind
from rollproof_playbooks.playbook.definitions import digest

_KEYS_THAT_NEED_NO_RELOAD = {"probe", "token", "headers", "oauth", "start_timeout", "rollback"}


def create(deployment: Deployment, status: DeploymentStatus) -> ServeRequest:
    environment = deployment.environment
    plan = status.plan
    launch_settings = environment.runtime.model_dump_json(exclude=_KEYS_THAT_NEED_NO_RELOAD, exclude_defaults=True)
    opening_id = f"{status.records[0].chain}-{status.records[0].sequence}" if status.records else "not opened yet"
    is_rollback = plan.kind is DeploymentKind.ROLLBACK
    return ServeRequest(
        revision=status.commit,
        definition=digest(launch_settings + environment.playbook.cwd),
        restart_id=opening_id if status.returns_to_proved else None,
        is_rollback=is_rollback,
        was_serving=status.has_passed or plan.kind in (DeploymentKind.REPEAT, DeploymentKind.RESTART),
        may_go_back=is_rollback or (plan.kind is DeploymentKind.RESTART and plan.is_chosen),
        may_leave_history=plan.is_chosen,
    )


def refuse_if_impossible(deployment: Deployment, status: DeploymentStatus) -> None:
    """Raise if the deployment must not be tried, or could not be examined afterwards."""
    target = deployment.target
    refuse_user_checkout(target.service.runtime, deployment.project.file.repository.top)
    target.service.refuse_missing_token()
    if not status.returns_to_proved:
        surfaces.read_saved(deployment.project, deployment.environment.playbook, status.deployed.base or status.commit)
    select_method(target.service.runtime).refuse_if_impossible(target, create(deployment, status))
