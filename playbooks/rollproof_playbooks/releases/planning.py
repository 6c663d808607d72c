"""Gather the facts that `decisions` needs, and open the deployment that it asks for."""

from collections.abc import Callable
from dataclasses import dataclass

from rollproof_evidence import layout
from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.deploy import gates, handover, instances, serve_request, status
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.gates import Gates
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import DeployDetails, DeploymentKind
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.definitions import definition_digest, digest, server_definitions
from rollproof_playbooks.project import Project
from rollproof_playbooks.recording import refuse_marked_caller
from rollproof_playbooks.releases import decisions, deployer, moves, opening, proved_settings, refusals, verifying
from rollproof_playbooks.releases.results import Advice, EnvironmentResult
from rollproof_playbooks.rollout import catalog
from rollproof_playbooks.rollout import history as rollout_history
from rollproof_playbooks.step_specs import Step

_OPENING_SUMMARIES = {
    DeploymentKind.NEW: "Deploying {commit} to {name}.",
    DeploymentKind.REPEAT: "Examining {commit} again in {name}.",
    DeploymentKind.RESTART: "Restarting {commit} in {name}.",
    DeploymentKind.ROLLBACK: "Rolling {name} back to {commit}.",
}


@dataclass(frozen=True)
class DeployOrder:
    subject: Subject
    why_no_ci: Callable[[Deployment], str | None]
    """Returns the reason to leave `ci` out, or None if the commit's own CI has to pass."""
    is_chosen: bool = False
    """Whether a person named the commit with --ref."""
    rollout: str | None = None
    is_checked: bool = False
    """Whether that rollout has today's checks passing on this tree."""

    @property
    def commit(self) -> str:
        return str(self.subject.commit)


def prepare(deployment: Deployment, order: DeployOrder) -> EnvironmentResult | None:
    """Open the deployment, or take up an unfinished one. Return a result instead if there are no steps to run."""
    environment = deployment.environment
    deployment.commit = order.commit
    history = opening.read_own_history(deployment)
    project = deployment.project
    earlier_place = None if deployment.is_rehearsal else moves.find_earlier_place(project, environment, history)
    holding = earlier_place.history if earlier_place and not decisions.was_chosen(history, order.commit) else history
    if order.is_chosen and (holding.hold or order.commit in holding.withdrawn):
        refuse_marked_caller("deploy --ref after a rollback")
        project.progress.notify(f"If {order.commit[:12]} passes, {environment.name} is no longer held.")
    elif decisions.is_held(holding, order.commit):
        return refusals.describe_hold(environment, holding, order.commit)
    if earlier_place and handover.find_successor(earlier_place.folder) is None:
        handover.take_over(deployment.service, earlier_place.folder)
    if history.is_of_other_project and environment.runtime.start and instances.find_running(deployment.service):
        message = "This port serves another project. Choose another port, or run `rollproof runtime.stop` first."
        raise UnobservableError("UNKNOWN_REVISION", message)

    plan = DeployDetails(
        endpoint=environment.key,
        definitions=server_definitions(environment),
        rollout=order.rollout,
        is_chosen=order.is_chosen,
        is_first=history.is_of_other_project,
    )
    if proved := decisions.find_proved(history, order.commit, plan):
        return _prepare_proved(deployment, history, plan, proved)
    return _prepare_new(deployment, history, order, plan)


def open_new(deployment: Deployment, subject: Subject, plan: DeployDetails, remark: str = "") -> None:
    """Record the opening of a deployment, unless it is refused."""
    name = deployment.environment.name
    plan = plan.model_copy(update={"cwd": deployment.project.playbook.cwd})
    terms = status.judge(name, subject, plan, [])
    deployment.commit = terms.commit
    serve_request.refuse_if_impossible(deployment, terms)
    summary = _OPENING_SUMMARIES[plan.kind].format(commit=terms.commit[:12], name=name)
    outcome = Outcome(Verdict.PASS, "OPENED", f"{summary} {remark}".strip(), plan)
    deployer.create_recorder(deployment, terms).save(Step.DEPLOY, outcome)


def _prepare_proved(
    deployment: Deployment, history: EnvironmentHistory, plan: DeployDetails, proved: DeploymentStatus
) -> EnvironmentResult | None:
    if decisions.goes_on_for_proved(history, proved, plan):
        if deployment.status().returns_to_proved:
            proved_settings.apply(deployment, proved)
        return None
    environment = deployment.environment
    health = verifying.observe(deployment.project, environment, history, proved.commit)
    kind = decisions.choose_kind_for_proved(history, proved, plan, has_drifted=health.verdict is Verdict.FAIL)
    if kind is None:
        advice = None if health.verdict is Verdict.PASS else Advice(fix="fix the problem above")
        return EnvironmentResult(
            environment.name, proved.commit, health.verdict, health.code, health.summary, advice, proved, task="verify"
        )
    plan = plan.model_copy(update={"kind": kind})
    if kind is DeploymentKind.RESTART:
        open_new(deployment, proved.deployed, proved_settings.apply_to_plan(deployment, proved, plan), health.summary)
    else:
        open_new(deployment, proved.deployed, plan)
    return None


def _prepare_new(
    deployment: Deployment, history: EnvironmentHistory, order: DeployOrder, plan: DeployDetails
) -> EnvironmentResult | None:
    project = deployment.project
    unfinished = decisions.find_unfinished(history, order.commit)
    if decisions.is_past_the_gates(unfinished, plan):
        return None
    found = Gates() if deployment.is_rehearsal else _find_gates(deployment, history, order)
    if refusal := refusals.find_newer_commit(deployment, history) or refusals.find_unmet_gate(deployment, found):
        return refusal
    if unfinished and Step.APPROVE in unfinished.steps:
        found.approval = found.approval or "it was already waiting for one"
    check_definition = definition_digest(project.playbook, Step.CHECK)
    if decisions.goes_on_for_new(unfinished, plan, check_definition, needs_approval=bool(found.approval)):
        return None

    steps: dict[Step, str] = {}
    left_out: dict[Step, str] = {}
    if order.is_checked:
        left_out[Step.CHECK] = f"the rollout {order.rollout} has checked this tree"
    elif project.playbook.checks:
        steps[Step.CHECK] = check_definition
    else:
        left_out[Step.CHECK] = "the playbook has no checks"
    if reason := order.why_no_ci(deployment):
        left_out[Step.CI] = reason
    else:
        steps[Step.CI] = definition_digest(project.playbook, Step.CI)
    remarks = [*found.remarks, *(f"It has passed in {earlier.name}." for earlier in found.after.values())]
    if order.rollout is None:
        remarks += [f"`{step}` is left out: {reason}." for step, reason in left_out.items()]
    if found.approval:
        steps[Step.APPROVE] = digest(" ".join([deployment.environment.key, *plan.definitions.values()]))
        remarks.append(f"It needs approval, because {found.approval}.")
    plan = plan.model_copy(update={"definitions": steps | plan.definitions, "left_out": left_out})
    open_new(deployment, order.subject, plan, " ".join(remarks))
    return None


def _find_gates(deployment: Deployment, history: EnvironmentHistory, order: DeployOrder) -> Gates:
    """Read the gates at the tip, and wherever the changes that are new to the environment are known to begin."""
    project = deployment.project
    tip = deployment.fetch_upstream()
    starts = [history.proved.commit] if history.proved else _list_merged_bases(project, order.commit)
    earlier = [commit for commit in (order.subject.base, *starts) if commit and project.has_commit(commit)]
    return gates.find_gates(project.clone.git, project.file, deployment.environment, tip, earlier)


def _list_merged_bases(project: Project, commit: str) -> list[str]:
    """Return the base of the rollout that merged a commit, which may have brought several commits with it."""
    bases = []
    for entry in catalog.list_rollouts(project.folder):
        with suppress_and_log(RollproofError):
            records = layout.read_trusted_records(entry.paths.evidence)
            port = rollout_history.find_merged_port(records)
            merge = rollout_history.newest(records, Step.MERGE)
            if port and merge and commit == merge.subject.commit:
                bases.append(str(port.subject.base))
    return bases
