"""Find the settings with which a commit was proved. Today's playbook may need code that the commit does not have."""

from dataclasses import replace

from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import DeployDetails
from rollproof_playbooks.playbook import committed
from rollproof_playbooks.playbook.definitions import server_definitions
from rollproof_playbooks.playbook.environments import list_environments
from rollproof_playbooks.step_specs import Step


def apply(deployment: Deployment, proof: DeploymentStatus) -> dict[Step, str]:
    """Set the deployment's environment up for returning to a proved commit, and return the steps' definitions.

    A server from `start` is built and started as that commit's own playbook says, if it was proved that way. `e2e` has
    the calls that the commit passed, from today's playbook or its own, and is left out if neither has them.
    """
    project = deployment.project
    today = deployment.environment
    proved = proof.proved_definitions
    own = (
        committed.read(project.clone.git, proof.commit, project.file).playbook
        if project.has_commit(proof.commit)
        else None
    )
    earlier = [found for found in (list_environments(own) if own else []) if found.key == today.key]

    playbook = today.playbook
    for candidate in earlier:
        is_managed = candidate.runtime.start and today.runtime.start
        if is_managed and server_definitions(candidate)[Step.RELOAD] == proved[Step.RELOAD]:
            settings = {key: getattr(candidate.playbook, key) for key in ("runtime", "setup", "cwd")}
            playbook = playbook.model_copy(update=settings)
            for variables in candidate.playbook.declared_variables():
                project.redactor.add_from_environment(variables)
    flows = (
        found.playbook.e2e
        for found in (today, *earlier)
        if server_definitions(found).get(Step.E2E) == proved.get(Step.E2E)
    )
    deployment.environment = replace(today, playbook=playbook.model_copy(update={"e2e": next(flows, None)}))
    return server_definitions(deployment.environment) | {Step.SCHEMA: proved[Step.SCHEMA]}


def apply_to_plan(deployment: Deployment, proof: DeploymentStatus, plan: DeployDetails) -> DeployDetails:
    """Do what `apply` does, and return the plan with those steps."""
    definitions = apply(deployment, proof)
    left_out = {}
    if Step.E2E in proof.proved_definitions and Step.E2E not in definitions:
        left_out[Step.E2E] = "neither today's playbook nor the commit's own has the calls that the commit passed"
    return plan.model_copy(update={"definitions": definitions, "left_out": left_out})
