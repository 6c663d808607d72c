"""`deploy`: take a commit that is already upstream to each environment in order."""

from collections.abc import Callable, Iterator
from functools import cache

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.deploy.deployment import Deployment
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.playbook.environments import Environment, select_environments
from rollproof_playbooks.project import Project
from rollproof_playbooks.releases import deployer, opening, planning, refs, results
from rollproof_playbooks.releases.planning import DeployOrder
from rollproof_playbooks.releases.results import Advice, EnvironmentResult, format_task
from rollproof_playbooks.step_specs import Step


def deploy(project: Project, name: str | None, ref: str | None) -> Iterator[EnvironmentResult]:
    """Yield the result in each environment, and stop after the first that does not pass."""
    commits = _resolve_commits(project, select_environments(project.playbook, name), ref)
    ci_reasons: dict[str, str | None] = {}

    def why_no_ci(deployment: Deployment) -> str | None:
        if deployment.commit not in ci_reasons:
            ci_reasons[deployment.commit] = _why_no_ci(deployment)
        return ci_reasons[deployment.commit]

    for environment, commit in commits:
        subject = project.clone.subject(commit, project.clone.git.resolve_commit(f"{commit}^"))
        with opening.open_deployment(project, environment) as deployment:
            result = carry_out(deployment, DeployOrder(subject, why_no_ci, is_chosen=ref is not None))
            has_moved_on = result.code == codes.OLDER_REVISION and deployment.history().vouches_for(commit)
        if has_moved_on and name is None and environment is not commits[-1][0]:
            summary = f"{commit[:12]} passed here earlier, and a newer commit has followed it."
            result = EnvironmentResult(environment.name, commit, Verdict.PASS, "PASSED_EARLIER", summary)
        yield result
        if result.verdict is not Verdict.PASS:
            break


def carry_out(deployment: Deployment, order: DeployOrder, last_step: Step | None = None) -> EnvironmentResult:
    def work() -> EnvironmentResult:
        if result := planning.prepare(deployment, order):
            return result
        deployment.after_record()
        deployer.run_due_steps(deployment, last_step)
        return results.from_status(deployment.status())

    return catch_refusal(deployment, work)


def catch_refusal(deployment: Deployment, work: Callable[[], EnvironmentResult]) -> EnvironmentResult:
    """Turn an error that stands for a verdict into a result. Such an error is raised before its step is recorded."""
    try:
        return work()
    except RollproofError as error:
        if error.verdict is None:
            raise
        name = deployment.environment.name
        advice = results.advise_on_error(error.code, Step.RELOAD, is_new=False)
        if error.code == codes.OLDER_REVISION:
            advice = Advice(format_task("deploy", env=name, ref=deployment.environment.branch))
        return EnvironmentResult(name, deployment.commit or None, error.verdict, error.code, error.message, advice)


def _resolve_commits(
    project: Project, environments: list[Environment], ref: str | None
) -> list[tuple[Environment, str]]:
    """Return the environments whose branch has the commit, each with that commit."""
    resolve = cache(lambda branch: refs.resolve_on_branch(project, branch, ref))
    found = [(environment, resolve(environment.branch)) for environment in environments]
    commits = [(environment, commit) for environment, commit in found if commit]
    if not commits:
        branches = " or ".join(dict.fromkeys(environment.branch for environment in environments))
        raise RollproofError(
            "NOT_ON_UPSTREAM",
            f"--ref: {ref} is not on the first-parent history of upstream's {branches}. Only a commit that was the "
            "branch's own can be deployed. Merge it first, or name the commit that merged it.",
        )
    return commits


def _why_no_ci(deployment: Deployment) -> str | None:
    if deployment.project.playbook.forge is None:
        return "the playbook has no forge"
    forge = deployment.forge
    for _ in waiting.poll_forge(forge.timeouts, forge.timeouts.settle):  # CI may be about to start.
        if forge.commit_ci(deployment.commit).results:
            return None
    return "the forge has no CI result for this commit"
