"""`rollback`: return an environment to a commit that was proved there, and prove it again."""

from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.text import list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.deploy import service
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import DeployDetails, DeploymentKind
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.project import Project
from rollproof_playbooks.releases import (
    deployer,
    deploying,
    opening,
    planning,
    proved_settings,
    refs,
    results,
    verifying,
)
from rollproof_playbooks.releases.results import EnvironmentResult


def roll_back(project: Project, environment: Environment, ref: str | None) -> EnvironmentResult:
    """Roll back. Call `note_reported` once the user has been shown the result."""
    commit = None if ref is None else refs.resolve(project, environment.branch, ref, "to")
    with opening.open_deployment(project, environment) as deployment:
        return deploying.catch_refusal(deployment, lambda: _roll_back(deployment, commit))


def note_reported(environment: Environment) -> None:
    _unreported_path(environment).unlink(missing_ok=True)


def _roll_back(deployment: Deployment, commit: str | None) -> EnvironmentResult:
    environment = deployment.environment
    history = opening.read_own_history(deployment)
    last_rollback = history.latest if history.latest is history.hold else None
    # Without the file, a run that was killed after its last record would go back twice when it is repeated.
    if commit is None and last_rollback and (not last_rollback.has_passed or _unreported_path(environment).exists()):
        commit = last_rollback.commit
    proof = _select_proof(deployment, history, commit)
    deployment.commit = proof.commit
    if not deployment.project.has_commit(proof.commit):
        deployment.fetch_upstream()
    plan = DeployDetails(endpoint=environment.key, kind=DeploymentKind.ROLLBACK, definitions={})
    plan = proved_settings.apply_to_plan(deployment, proof, plan)
    if last_rollback is None or not _goes_on(deployment, history, last_rollback, plan):
        planning.open_new(deployment, proof.deployed, plan)
    _unreported_path(environment).touch()
    deployer.run_due_steps(deployment)
    return results.from_status(deployment.status())


def _goes_on(deployment: Deployment, history: EnvironmentHistory, last: DeploymentStatus, plan: DeployDetails) -> bool:
    """Tell whether the last rollback is this same one, and is either unfinished or still in place."""
    if last.commit != deployment.commit or last.server_definitions != plan.definitions:
        return False
    if last.verdict is not Verdict.PASS:
        return True
    return verifying.observe(deployment.project, deployment.environment, history, last.commit).verdict is Verdict.PASS


def _select_proof(deployment: Deployment, history: EnvironmentHistory, commit: str | None) -> DeploymentStatus:
    name = deployment.environment.name
    if commit:
        if proof := history.last_proof_of(commit):
            return proof
        proved = list_some(dict.fromkeys(found.commit[:12] for found in reversed(history.stack))) or "none"
        raise RollproofError("NEVER_PROVED", f"--to: {commit[:12]} was never proved in {name}. These were: {proved}.")
    if history.proved and history.unproved:  # If a failed deployment is still in place, the proved one is the previous.
        health = verifying.observe(deployment.project, deployment.environment, history, history.proved.commit)
        if health.verdict is not Verdict.PASS:
            return history.proved
    if previous := history.previous():
        return previous
    raise RollproofError("NO_PREVIOUS", f"No earlier commit was proved in {name}, so there is nothing to roll back to.")


def _unreported_path(environment: Environment) -> Path:
    return service.find_folder(environment.runtime) / "rollback-unreported"
