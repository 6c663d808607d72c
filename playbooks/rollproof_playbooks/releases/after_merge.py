"""Deploy a rollout's merged commit to each environment, and copy the records into the rollout's evidence."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rollproof_evidence.record import Subject
from rollproof_evidence.store import ORIGINAL_BLOB
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.playbook.definitions import definition_digest
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.releases import decisions, deploying, opening, refusals, verifying
from rollproof_playbooks.releases.planning import DeployOrder
from rollproof_playbooks.releases.results import EnvironmentResult
from rollproof_playbooks.rollout import preflight, pull_request_body, requirements
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


def deploy_merged(rollout: Rollout) -> Iterator[EnvironmentResult]:
    """Yield the result in each environment. Those in which nothing is left to do are verified, after the others."""
    status = rollout.status()
    merged = str(status.subject(Step.RELOAD).commit)
    finished = []
    for environment in preflight.list_deployed(rollout, status):
        history = EnvironmentHistory() if rollout.rehearsal else opening.read_history(rollout, environment)
        if history.hold and decisions.is_held(history, merged):
            yield refusals.describe_hold(environment, history, merged)
            return
        is_in_place = history.proved is None or _contains(rollout, environment, history.proved.commit, merged)
        if status.deployments[environment.name].verdict is Verdict.PASS and is_in_place:
            finished.append((environment, history))
            continue
        with open_for_rollout(rollout, environment) as deployment:
            order = create_order(rollout, status, _choose_subject(rollout, environment, history))
            result = deploying.carry_out(deployment, order)
            if result.verdict is Verdict.PASS:
                deployment.after_record()
        yield result
        if result.verdict is not Verdict.PASS:
            return
    for environment, history in finished:
        # After an import, a rollout may have passed in an environment whose history is not here.
        commit = (
            None if history.deployments or history.is_of_other_project else status.deployments[environment.name].commit
        )
        yield verifying.verify_environment(rollout, environment, commit)


@contextmanager
def open_for_rollout(rollout: Rollout, environment: Environment) -> Iterator[Deployment]:
    open_environment = opening.open_rehearsal if rollout.rehearsal else opening.open_deployment
    with open_environment(rollout, environment) as deployment:
        terms = rollout.status().requirements.model_dump_json().encode()
        deployment.after_record = partial(_copy_new_records, rollout, deployment, terms)
        yield deployment
    pull_request_body.update(rollout)


def create_order(rollout: Rollout, status: RolloutStatus, subject: Subject) -> DeployOrder:
    checks = [status.steps[step].record for step in (Step.CHECK, Step.RECHECK) if status.passed(step)]
    is_checked = any(
        record.subject.tree == subject.tree
        and record.definition_digest == definition_digest(rollout.playbook, Step(record.step))
        for record in filter(None, checks)
    )
    name = rollout.playbook.name
    return DeployOrder(
        subject, lambda _: f"the rollout {name} has bound CI to its head", rollout=name, is_checked=is_checked
    )


def _choose_subject(rollout: Rollout, environment: Environment, history: EnvironmentHistory) -> Subject:
    """Return the merged commit, or a later one that has taken its place here or in the environment before this one."""
    status = rollout.status()
    if history.proved and _contains(
        rollout, environment, history.proved.commit, str(status.subject(Step.RELOAD).commit)
    ):
        return history.proved.deployed
    earlier = status.deployments.get(environment.after or "")
    if earlier:
        return earlier.deployed
    # The merged commit's parent may be the change's own. Gates and a saved surface are read from before all of it.
    return status.subject(Step.RELOAD).model_copy(update={"base": status.subject(Step.PORT).base})


def _contains(rollout: Rollout, environment: Environment, commit: str, merged: str) -> bool:
    if commit == merged:
        return True
    if not (rollout.has_commit(merged) and rollout.has_commit(commit)):
        opening.fetch_branch(rollout, environment)
    return rollout.has_commit(merged) and rollout.has_commit(commit) and rollout.clone.git.is_ancestor(merged, commit)


def _copy_new_records(rollout: Rollout, deployment: Deployment, terms: bytes) -> None:
    """Copy the deployment's records that the rollout lacks. That also repairs a kill between the two writes."""
    store = rollout.store
    name = deployment.environment.name
    copies = [record for record in store.records if record.environment == name]
    openings = [index for index, record in enumerate(copies) if record.step == Step.DEPLOY]
    newest_copies = copies[openings[-1] :] if openings else []
    copied = {record.blobs[0].sha256 for record in newest_copies if record.blobs[0].name == ORIGINAL_BLOB}
    history = deployment.history()
    source = history.newest_of(deployment.commit)
    for record in source.records if source else ():
        if deployment.store.entries[record.sequence - 1].digest not in copied:
            kept = [blob for blob in record.blobs if blob.name not in (ORIGINAL_BLOB, requirements.BLOB_NAME)]
            blobs = (*kept, store.put(requirements.BLOB_NAME, terms, keep_names=True))
            store.append_copy(
                record, deployment.store.folder, rollout=rollout.playbook.name, environment=name, blobs=blobs
            )
