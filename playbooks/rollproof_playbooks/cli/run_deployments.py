"""Run `deploy`, `verify`, `rollback` and the single steps of a deployment, and show their results."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Record
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import runner
from rollproof_playbooks.cli import next_steps, prompts, render, run_steps
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.live_progress import show_progress
from rollproof_playbooks.cli.next_steps import NextStep
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.deploy import service
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import DeploymentKind
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.playbook import environments
from rollproof_playbooks.playbook import file as playbook_file
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.project import Project, open_project
from rollproof_playbooks.recording import StepNotProvedError
from rollproof_playbooks.releases import (
    after_merge,
    by_hand,
    deploying,
    opening,
    refs,
    results,
    rolling_back,
    verifying,
)
from rollproof_playbooks.releases.planning import DeployOrder
from rollproof_playbooks.releases.results import EnvironmentResult, format_task
from rollproof_playbooks.rollout import preflight, selection
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


def deploy(screen: Screen, playbook: str | None, env: str | None, ref: str | None) -> Answer:
    with _open(screen, playbook) as project:
        found = render.show_environment_results(screen, project, deploying.deploy(project, env, ref))
    repeat = format_task("deploy", env=env, ref=ref, playbook=playbook)
    return _conclude(screen, project, found, playbook, repeat, format_task("deploy", env=env, playbook=playbook))


def verify(screen: Screen, playbook: str | None, env: str | None, ref: str | None, *, with_e2e: bool) -> Answer:
    def verify_each(project: Project) -> Iterator[EnvironmentResult]:
        for environment in environments.select_environments(project.playbook, env):
            commit = None if ref is None else refs.resolve(project, environment.branch, ref)
            yield verifying.verify_environment(project, environment, commit, with_e2e=with_e2e)

    with _open(screen, playbook) as project:
        found = render.show_environment_results(screen, project, verify_each(project))
    repeat = format_task("verify --e2e" if with_e2e else "verify", env=env, ref=ref, playbook=playbook)
    return _conclude(screen, project, found, playbook, repeat, format_task("deploy", env=env, playbook=playbook))


def roll_back(screen: Screen, playbook: str | None, env: str | None, to: str | None) -> Answer:
    with _open(screen, playbook) as project:
        environment = environments.select_one(project.playbook, env)
        result = rolling_back.roll_back(project, environment, to)
        (result,) = render.show_environment_results(screen, project, [result])
    if result.verdict is Verdict.PASS:
        task = format_task("deploy", env=environment.name, ref="COMMIT", playbook=playbook)
        screen.say(f"{environment.name} is held. Once a commit has the fix, run `rollproof {task}`.")
    repeat = format_task("rollback", env=env, to=to, playbook=playbook)
    answer = _conclude(screen, project, [result], playbook, repeat, repeat)
    screen.after_report.append(partial(rolling_back.note_reported, environment))
    return answer


def approve(screen: Screen, playbook: str | None, env: str) -> Answer:
    with _open(screen, playbook) as project:
        environment = environments.select_one(project.playbook, env)
        with opening.open_deployment(project, environment) as deployment:
            git = project.work_areas.reading_git()
            record = by_hand.approve(deployment, partial(prompts.confirm_deployment, screen, git))
            status = deployment.status()
    if record.verdict is Verdict.PASS:
        screen.say(f"{status.commit} is approved for {status.environment}, and is not deployed there yet.")
    answer = render.deployment_as_json(status) | render.show_next(screen, _find_resuming_command(status, playbook))
    return render.with_record(answer, record)


def run_one(screen: Screen, flags: RolloutFlags, step: Step, env: str | None) -> Answer:
    """Run `reload`, `schema` or `e2e`: on what --env has in place, or else on the rollout's deployment."""
    if env is not None and not (flags.name or flags.source or flags.onto):
        return _run_in_environment(screen, flags.playbook, step, env)
    selected = selection.select(flags)
    with run_steps.open_with_progress(screen, selected, rehearsal=False) as (rollout, _):
        runner.record_outside_changes(rollout)
        status = rollout.status()
        environment = _select_rollout_environment(rollout, status, step, env)
        deployed = status.deployments[environment.name].deployed
        with after_merge.open_for_rollout(rollout, environment) as deployment:
            outcome: Record | EnvironmentResult
            if step is Step.RELOAD:
                outcome = by_hand.reload(deployment, after_merge.create_order(rollout, status, deployed))
            else:
                outcome = by_hand.examine(deployment, step, str(deployed.commit))
        status = rollout.status()
    answer = render.status_as_json(status, rollout.paths) | {"environment": environment.name, "commit": deployed.commit}
    if isinstance(outcome, Record):
        return render.with_record(answer | render.show_next(screen, next_steps.for_rollout(status, selected)), outcome)
    (outcome,) = render.show_environment_results(screen, rollout, [outcome])
    answer |= {"verdict": outcome.verdict, "code": outcome.code, "summary": outcome.summary}
    return answer | render.show_next(screen, next_steps.for_deployment(outcome.advice, selected))


def _run_in_environment(screen: Screen, playbook: str | None, step: Step, env: str) -> Answer:
    with _open(screen, playbook) as project:
        environment = environments.select_one(project.playbook, env)
        with opening.open_deployment(project, environment) as deployment:
            in_place = by_hand.find_in_place(deployment)
            outcome: Record | EnvironmentResult
            if step is Step.RELOAD:
                outcome = by_hand.reload(deployment, DeployOrder(in_place.deployed, lambda _: "it is already deployed"))
            else:
                outcome = by_hand.examine(deployment, step, in_place.commit)
            result = results.from_status(deployment.status()) if isinstance(outcome, Record) else outcome
        (result,) = render.show_environment_results(screen, project, [result])
    task = "rollback" if in_place.plan.kind is DeploymentKind.ROLLBACK else "deploy"
    commit_flag = {"to" if task == "rollback" else "ref": in_place.commit[:12]}
    repeat = format_task(task, env=env, playbook=playbook, **commit_flag)
    next_step = next_steps.for_environment(
        result.advice, playbook, repeat, format_task("deploy", env=env, playbook=playbook)
    )
    answer = _results_as_json(project, [result]) | render.show_next(screen, next_step)
    return render.with_record(answer, outcome) if isinstance(outcome, Record) else answer


def _select_rollout_environment(rollout: Rollout, status: RolloutStatus, step: Step, env: str | None) -> Environment:
    if step not in status.steps:
        raise RollproofError("STEP_LEFT_OUT", f"There is no {step} step: {status.why_left_out(step)}.")
    if not status.may_deploy:
        due = status.next_step()
        raise StepNotProvedError(step, status.steps[due if due and status.merged else Step.MERGE])
    deployed = preflight.list_deployed(rollout, status)
    if not deployed:
        raise UnobservableError("NO_RUNTIME", "The playbook has no environment to ask. Add one, or remove this step.")
    unfinished = status.next_deployment()
    name = env or (unfinished.environment if unfinished else None) or (deployed[0].name if len(deployed) == 1 else None)
    environment = environments.select_one(rollout.playbook, name)
    if environment.name not in status.deployments:
        raise RollproofError(
            "BAD_CALL", f"--env: {environment.name} serves {environment.branch}, which is not the target."
        )
    return environment


def _find_resuming_command(status: DeploymentStatus, playbook: str | None) -> NextStep:
    """Return the command that goes on with an approved deployment: its rollout's `run`, if that can still run."""
    if status.plan.rollout and selection.can_resume(status.plan.rollout):
        return NextStep(f"rollproof run{RolloutFlags(name=status.plan.rollout).format()}")
    task = format_task("deploy", env=status.environment, ref=status.commit[:12])
    return NextStep(f"rollproof {task}{RolloutFlags(playbook).format()}")


def _conclude(
    screen: Screen, project: Project, found: list[EnvironmentResult], playbook: str | None, repeat: str, after_fix: str
) -> Answer:
    deciding = render.find_deciding(found)
    answer = _results_as_json(project, found)
    screen.say()
    for result in found:
        screen.say(f"{result.verdict}: {result.environment}" + (f" at {result.commit}" if result.commit else ""))
    if deciding.is_recorded:
        screen.say(f"Evidence: {answer['evidenceDir']}")
    return answer | render.show_next(screen, next_steps.for_environment(deciding.advice, playbook, repeat, after_fix))


def _results_as_json(project: Project, found: list[EnvironmentResult]) -> Answer:
    deciding = render.find_deciding(found)
    environment = environments.select_one(project.playbook, deciding.environment)
    return {
        "verdict": deciding.verdict,
        "code": deciding.code,
        "summary": deciding.summary,
        "head": deciding.commit,
        "rehearsal": False,
        "evidenceDir": str(service.find_evidence(environment.runtime)),
        "steps": [entry for result in found for entry in render.result_steps_as_json(result)],
        **render.environments_as_json(found),
    }


@contextmanager
def _open(screen: Screen, playbook: str | None) -> Iterator[Project]:
    with show_progress(screen) as progress, open_project(playbook_file.load(playbook), progress) as project:
        yield project
