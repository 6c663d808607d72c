"""Decide what deploying a commit to an environment comes to, and open that deployment.

1. After a rollback, nothing is deployed until a person has chosen a commit.
2. The newest deployment goes on if it is unfinished, and is of the same commit under the same settings.
3. The commit that is proved there needs no gate. It is left alone, restarted, or examined under new settings.
4. Any other commit must be newer than that one, must have passed where `after` says, and may need approval.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from rollproof_evidence.record import Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import gates, serve_request, status
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.gates import Gates
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import DeployDetails, DeploymentKind
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.definitions import definition_digest, digest, server_definitions
from rollproof_playbooks.recording import refuse_marked_caller
from rollproof_playbooks.releases import deployer, opening, proved_settings, verifying
from rollproof_playbooks.releases.results import Advice, EnvironmentResult, format_task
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
    history = deployment.history()
    is_first = opening.is_of_other_repository(deployment.project, environment, history)
    if is_first:
        history = EnvironmentHistory()
    if held := find_hold(environment.name, history, order.commit, is_chosen=order.is_chosen):
        return held
    if history.hold and order.is_chosen:
        refuse_marked_caller("deploy --ref after a rollback")

    plan = DeployDetails(
        endpoint=environment.key,
        definitions=server_definitions(environment),
        rollout=order.rollout,
        is_chosen=order.is_chosen,
        is_first=is_first,
    )
    latest = history.latest
    unfinished = latest if latest and latest.commit == order.commit and latest.verdict is not Verdict.PASS else None
    proved = history.proved
    if proved and proved.commit == order.commit and proved.definition(Step.RELOAD) == plan.definitions[Step.RELOAD]:
        return _prepare_proved(deployment, history, plan, proved, unfinished)
    return _prepare_new(deployment, history, order, plan, unfinished)


def find_hold(
    name: str, history: EnvironmentHistory, commit: str, *, is_chosen: bool = False
) -> EnvironmentResult | None:
    hold = history.hold
    latest = history.latest
    if hold is None or latest is None or is_chosen or (latest.plan.is_chosen and latest.commit == commit):
        return None
    summary = (
        f"{name} was rolled back to {hold.commit[:12]}, and is held. A later commit may still have the bug, so a "
        "person has to choose the next one."
    )
    if latest is hold and not hold.has_passed and not hold.has_failure:
        advice = Advice(format_task("rollback", name, to=hold.commit[:12]))
    elif history.newest_of(commit):
        advice = Advice(format_task("deploy", name, ref="COMMIT"), fix="merge a fix")
    else:
        advice = Advice(format_task("deploy", name, ref=commit[:12]), fix=f"make sure that {commit[:12]} has the fix")
    return EnvironmentResult(name, commit, Verdict.WAITING, "HELD", summary, advice)


def open_new(deployment: Deployment, subject: Subject, plan: DeployDetails, remark: str = "") -> None:
    """Record the opening of a deployment, unless it is refused."""
    name = deployment.environment.name
    terms = status.judge(name, subject, plan, [])
    deployment.commit = terms.commit
    serve_request.refuse_if_impossible(deployment, terms)
    summary = _OPENING_SUMMARIES[plan.kind].format(commit=terms.commit[:12], name=name)
    outcome = Outcome(Verdict.PASS, "OPENED", f"{summary} {remark}".strip(), plan)
    deployer.create_recorder(deployment, terms).save(Step.DEPLOY, outcome)


def _prepare_proved(
    deployment: Deployment,
    history: EnvironmentHistory,
    plan: DeployDetails,
    proved: DeploymentStatus,
    unfinished: DeploymentStatus | None,
) -> EnvironmentResult | None:
    is_unchanged = proved.server_definitions == plan.definitions
    may_restart = is_unchanged or plan.is_chosen
    ends_hold = history.hold is not None
    if unfinished and unfinished is not history.hold and (unfinished.plan.is_chosen or not ends_hold):
        if unfinished.returns_to_proved and may_restart:
            proved_settings.apply(deployment, proved)
            return None
        if not unfinished.returns_to_proved and unfinished.server_definitions == plan.definitions:
            return None

    environment = deployment.environment
    health = verifying.observe(deployment.project, environment, history, proved.commit)
    needs_steps = ends_hold or not is_unchanged or proved.verdict is not Verdict.PASS
    if health.verdict is Verdict.FAIL and may_restart:
        definitions = proved_settings.apply(deployment, proved)
        left_out = proved_settings.describe_left_out(proved, definitions)
        restart = {"kind": DeploymentKind.RESTART, "definitions": definitions, "left_out": left_out}
        open_new(deployment, proved.deployed, plan.model_copy(update=restart), health.summary)
        return None
    if needs_steps:
        open_new(deployment, proved.deployed, plan.model_copy(update={"kind": DeploymentKind.REPEAT}))
        return None
    advice = None if health.verdict is Verdict.PASS else Advice(fix="fix the problem above")
    return EnvironmentResult(
        environment.name, proved.commit, health.verdict, health.code, health.summary, advice, proved, task="verify"
    )


def _prepare_new(
    deployment: Deployment,
    history: EnvironmentHistory,
    order: DeployOrder,
    plan: DeployDetails,
    unfinished: DeploymentStatus | None,
) -> EnvironmentResult | None:
    project = deployment.project
    environment = deployment.environment
    is_same = (
        unfinished is not None
        and unfinished.plan.kind is DeploymentKind.NEW
        and unfinished.server_definitions == plan.definitions
    )
    if is_same and unfinished and (unfinished.passed(Step.RELOAD) or unfinished.is_rolling_back):
        return None
    found = Gates()
    if not deployment.is_rehearsal:
        tip = deployment.fetch_upstream()
        found = gates.find_gates(project.clone.git, project.file, environment, tip, order.subject.base)
        if refusal := _find_older(deployment, history, order) or _find_unmet_gate(deployment, found, order.commit):
            return refusal
    check_definition = definition_digest(project.playbook, Step.CHECK)
    if unfinished and Step.APPROVE in unfinished.steps:
        found.approval = found.approval or "it was already waiting for one"
    if unfinished and is_same and (Step.APPROVE in unfinished.steps or not found.approval):
        has_same_checks = unfinished.plan.definitions.get(Step.CHECK, check_definition) == check_definition
        if has_same_checks:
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
    if found.approval:
        steps[Step.APPROVE] = digest(" ".join([environment.key, *plan.definitions.values()]))
    remarks = [f"It has passed in {earlier.name}." for earlier in found.after.values()]
    remarks += [f"It needs approval, because {found.approval}."] if found.approval else []
    plan = plan.model_copy(update={"definitions": steps | plan.definitions, "left_out": left_out})
    open_new(deployment, order.subject, plan, " ".join(remarks))
    return None


def _find_older(deployment: Deployment, history: EnvironmentHistory, order: DeployOrder) -> EnvironmentResult | None:
    proved = history.proved
    project = deployment.project
    if proved is None or proved.commit == order.commit or not project.has_commit(proved.commit):
        return None
    if not project.clone.git.is_ancestor(order.commit, proved.commit):
        return None
    name = deployment.environment.name
    summary = (
        f"{name} has the newer commit {proved.commit[:12]}, which contains {order.commit[:12]}. Nothing was changed."
    )
    advice = None
    if history.last_proof_of(order.commit):
        advice = Advice(format_task("rollback", name, to=order.commit[:12]), fix="make sure that you want to go back")
    return EnvironmentResult(name, order.commit, Verdict.FAIL, codes.OLDER_REVISION, summary, advice)


def _find_unmet_gate(deployment: Deployment, found: Gates, commit: str) -> EnvironmentResult | None:
    project = deployment.project
    name = deployment.environment.name
    for earlier in found.after.values():
        history = opening.read_history(project, earlier)
        if history.vouches_for(commit):
            continue
        summary = f"{name} comes after {earlier.name}, where {commit[:12]} has not passed, or was rolled back."
        advice = Advice(format_task("deploy", earlier.name, ref=commit[:12]))
        there = history.proved.commit if history.proved else commit
        if there != commit and project.has_commit(there) and project.clone.git.is_ancestor(commit, there):
            advice = Advice(format_task("deploy", name, ref=there[:12]))
        elif history.hold:
            advice = replace(advice, fix=f"make sure that {commit[:12]} has the fix for {earlier.name}'s rollback")
        return EnvironmentResult(name, commit, Verdict.UNKNOWN, "NOT_PROMOTED", summary, advice)
    return None
