"""`verify`: ask whether an environment still serves what was proved. It never reloads, and records nothing."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.deploy import handover, instances, service, surfaces, verification
from rollproof_playbooks.deploy.history import EnvironmentHistory
from rollproof_playbooks.deploy.service import Service
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.deploy.target import ObservedTarget
from rollproof_playbooks.deploy.verification import ExpectedServer
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.definitions import server_definitions
from rollproof_playbooks.playbook.environments import Environment
from rollproof_playbooks.project import Project
from rollproof_playbooks.releases import opening, results
from rollproof_playbooks.releases.results import Advice, EnvironmentResult, format_task
from rollproof_playbooks.step_specs import Step


def verify_environment(
    project: Project, environment: Environment, commit: str | None = None, *, with_e2e: bool = False
) -> EnvironmentResult:
    """Verify an environment against its history, or against `commit`."""
    try:
        handover.refuse_if_taken_over(service.find_folder(environment.runtime))
        history = opening.read_history(project, environment)
        result = _verify(project, environment, history, commit, with_e2e=with_e2e)
    except RollproofError as error:
        if error.verdict is None:
            raise
        advice = Advice(fix="fix the problem above")
        return EnvironmentResult(
            environment.name, commit, error.verdict, error.code, error.message, advice, task="verify"
        )
    if result.verdict is not Verdict.PASS and _has_changed_since(project, environment, history):
        summary = f"A deployment to {environment.name} was under way. {result.summary}"
        return replace(
            result, verdict=Verdict.UNKNOWN, code=codes.RUNTIME_BUSY, summary=summary, advice=Advice(), task="verify"
        )
    return replace(result, task="verify")


def observe(project: Project, environment: Environment, history: EnvironmentHistory, commit: str) -> Outcome:
    """Tell whether the server runs `commit`, with the surface that was recorded for that commit if there is one."""
    proof = history.last_proof_of(commit)
    surface = surfaces.read_proved(service.find_evidence(environment.runtime), proof)
    expected = ExpectedServer(commit, surface, environment.playbook.surface)
    outcome = verification.verify(_create_target(project, environment), expected, project.names)
    last = history.find_last_change(restores_itself=bool(environment.runtime.start))
    was_reloaded = (
        proof and last and last.commit == commit and last.definition(Step.RELOAD) != proof.definition(Step.RELOAD)
    )
    if outcome.verdict is Verdict.PASS and was_reloaded:
        summary = f"{commit[:12]} is serving, but it was reloaded with other settings than those that were proved."
        return Outcome(Verdict.FAIL, codes.REVISION_DRIFT, summary)
    return outcome


def _verify(
    project: Project, environment: Environment, history: EnvironmentHistory, commit: str | None, *, with_e2e: bool
) -> EnvironmentResult:
    name = environment.name
    first_deploy = Advice(format_task("deploy", env=name))
    if commit is None and history.is_of_other_project:
        summary = "Another project was deployed at this endpoint last."
        return EnvironmentResult(name, None, Verdict.FAIL, codes.REVISION_DRIFT, summary, first_deploy)
    expected = commit or (history.proved.commit if history.proved else None)
    if expected is None and history.unproved:
        return _describe_unproved(history, history.unproved[-1])
    if expected is None:
        summary = "No deployment is proved here. Import its history, or name the commit to expect with --ref."
        return EnvironmentResult(name, None, Verdict.UNKNOWN, "NO_DEPLOYMENT", summary, first_deploy)

    outcome = observe(project, environment, history, expected)
    in_place = history.in_place
    if (
        in_place
        and in_place is not history.proved
        and (history.proved is None or in_place.commit != history.proved.commit)
    ):
        # The server may be running a deployment that was never proved, or that has failed since.
        is_asked_for = in_place.commit == expected and outcome.verdict is Verdict.PASS
        may_explain_drift = commit is None and outcome.code == codes.REVISION_DRIFT
        if is_asked_for or (
            may_explain_drift and observe(project, environment, history, in_place.commit).code != codes.REVISION_DRIFT
        ):
            return _describe_unproved(history, in_place)
    if outcome.verdict is Verdict.PASS and with_e2e:
        outcome = _run_e2e(project, environment, history, expected, outcome)
    advice = None if outcome.verdict is Verdict.PASS else _advise(environment, history, expected, outcome)
    return EnvironmentResult(name, expected, outcome.verdict, outcome.code, outcome.summary, advice)


def _describe_unproved(history: EnvironmentHistory, unproved: DeploymentStatus) -> EnvironmentResult:
    found = results.from_status(unproved)
    summary = f"The last deployment, of {unproved.commit[:12]}, is not proved: {found.summary}"
    if history.interrupted_rollback:
        advice = Advice(format_task("rollback", env=found.environment, to=history.interrupted_rollback.commit[:12]))
        return replace(found, summary=summary, advice=advice, is_recorded=False)
    if history.proved and found.verdict is Verdict.FAIL:
        advice = Advice(format_task("rollback", env=found.environment))
        return replace(found, code=codes.REVISION_DRIFT, summary=summary, advice=advice, is_recorded=False)
    advice = replace(found.advice or Advice(), task=format_task("deploy", env=found.environment))
    return replace(found, summary=summary, advice=advice, is_recorded=False)


def _advise(environment: Environment, history: EnvironmentHistory, commit: str, outcome: Outcome) -> Advice:
    if outcome.code not in (codes.NOT_SERVING, codes.REVISION_DRIFT, codes.SURFACE_DRIFT):
        return Advice(fix="fix the problem above")
    proved = history.proved
    task = format_task("deploy", env=environment.name, ref=commit[:12])
    if proved and proved.commit == commit:
        has_other_settings = proved.definition(Step.RELOAD) != server_definitions(environment)[Step.RELOAD]
        if history.hold or has_other_settings:
            task = format_task("rollback", env=environment.name, to=commit[:12])
    if history.interrupted_rollback:
        task = format_task("rollback", env=environment.name, to=history.interrupted_rollback.commit[:12])
    server = Service.real(environment.runtime, {})
    if environment.runtime.start and server.port_is_held() and not instances.find_running(server):
        return Advice(task, fix="stop the process that holds the port")
    if outcome.code == codes.REVISION_DRIFT:
        return Advice(task, fix="make sure that nobody else has a newer history of it to import")
    return Advice(task)


def _run_e2e(
    project: Project, environment: Environment, history: EnvironmentHistory, commit: str, verified: Outcome
) -> Outcome:
    from rollproof_playbooks.e2e import deployed

    settings = environment.playbook.e2e
    if settings is None:
        return Outcome(
            Verdict.UNKNOWN, "NO_E2E", f"{verified.summary} The playbook has no e2e for it, so no call was made."
        )
    proof = history.last_proof_of(commit)
    served_from = Path(proof.reloaded.folder, environment.playbook.cwd) if proof and proof.reloaded else None
    with tempfile.TemporaryDirectory() as scratch:
        commands = project.command_runner(project.open_store(Path(scratch, "evidence")))
        folder = served_from if served_from and served_from.exists() else Path(scratch)
        outcome = deployed.drive(settings, _create_target(project, environment), commit, folder, commands)
    code = verified.code if outcome.verdict is Verdict.PASS else outcome.code
    return Outcome(outcome.verdict, code, f"{verified.summary} {outcome.summary}")


def _create_target(project: Project, environment: Environment) -> ObservedTarget:
    server = replace(Service.real(environment.runtime, project.variables), cwd=environment.playbook.cwd)
    return ObservedTarget(server, project.work_areas.reading_git(), project.redactor)


def _has_changed_since(project: Project, environment: Environment, history: EnvironmentHistory) -> bool:
    """Tell whether a deployment is changing the server, or has done so since `history` was read."""
    now = opening.read_history(project, environment)
    if now.deployments != history.deployments:
        return True
    if not now.unproved:
        return False
    with suppress(BlockingIOError), durable.locked(service.find_folder(environment.runtime), shared=True, wait=False):
        return False
    return now.latest is now.unproved[-1]
