"""The results that keep a commit out of an environment. None of them is recorded."""

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.deploy.gates import Gates
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.project import Project
from rollproof_playbooks.releases import opening, results
from rollproof_playbooks.releases.results import Advice, EnvironmentResult, format_task


def describe_hold(environment: Environment, history: EnvironmentHistory, commit: str) -> EnvironmentResult:
    name = environment.name
    hold = history.hold
    if hold is None:
        summary = f"{commit[:12]} was rolled back in {name}. It only returns if a person chooses it with --ref."
        advice = Advice(format_task("deploy", env=name, ref=environment.branch), fix="merge a fix")
        return EnvironmentResult(name, commit, Verdict.WAITING, "HELD", summary, advice)
    cause = (
        f"was rolled back to {hold.commit[:12]}"
        if hold.has_passed
        else f"has an unproved rollback to {hold.commit[:12]}"
    )
    summary = (
        f"{name} {cause}, and is held. A later commit may still have the bug, so a person has to choose the next one."
    )
    if history.interrupted_rollback:
        advice = Advice(format_task("rollback", env=name, to=hold.commit[:12]))
    elif history.newest_of(commit):
        advice = Advice(format_task("deploy", env=name, ref=environment.branch), fix="merge a fix")
    else:
        advice = Advice(
            format_task("deploy", env=name, ref=commit[:12]), fix=f"make sure that {commit[:12]} has the fix"
        )
    return EnvironmentResult(name, commit, Verdict.WAITING, "HELD", summary, advice)


def find_newer_commit(deployment: Deployment, history: EnvironmentHistory) -> EnvironmentResult | None:
    proved = history.proved
    commit = deployment.commit
    if proved is None or not _is_older(deployment.project, commit, proved.commit):
        return None
    name = deployment.environment.name
    summary = f"{name} has the newer commit {proved.commit[:12]}, which contains {commit[:12]}. Nothing was changed."
    advice = None
    if history.last_proof_of(commit):
        advice = Advice(format_task("rollback", env=name, to=commit[:12]), fix="make sure that you want to go back")
    return EnvironmentResult(name, commit, Verdict.FAIL, codes.OLDER_REVISION, summary, advice)


def find_unmet_gate(deployment: Deployment, gates: Gates) -> EnvironmentResult | None:
    name = deployment.environment.name
    commit = deployment.commit
    for earlier in gates.after.values():
        history = opening.read_history(deployment.project, earlier)
        if not history.vouches_for(commit):
            label = f"{name} has the endpoint of an environment that" if earlier.name == name else name
            summary = f"{label} comes after {earlier.name}, where {commit[:12]} has not passed, or was rolled back."
            advice = _advise_on_promotion(deployment, earlier, history)
            return EnvironmentResult(name, commit, Verdict.UNKNOWN, "NOT_PROMOTED", summary, advice)
    return None


def _advise_on_promotion(deployment: Deployment, earlier: Environment, history: EnvironmentHistory) -> Advice:
    commit = deployment.commit
    if history.proved and _is_older(deployment.project, commit, history.proved.commit):
        return Advice(format_task("deploy", env=deployment.environment.name, ref=history.proved.commit[:12]))
    attempt = history.newest_of(commit)
    if attempt and (advice := results.from_status(attempt).advice) and advice.needs_new_commit:
        return Advice(format_task("deploy"), f"fix what failed in {earlier.name} in a new commit, merge it")
    fix = None
    if earlier.branch != deployment.environment.branch:
        fix = f"make {commit[:12]} a commit of {earlier.branch} too, if it is not"
    elif history.hold:
        fix = f"make sure that {commit[:12]} has the fix for {earlier.name}'s rollback"
    return Advice(format_task("deploy", env=earlier.name, ref=commit[:12]), fix)


def _is_older(project: Project, commit: str, other: str) -> bool:
    return commit != other and project.has_commit(other) and project.clone.git.is_ancestor(commit, other)
