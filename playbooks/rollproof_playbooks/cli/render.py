"""Render the status of a rollout or a deployment, as JSON and as text."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from rollproof_evidence.record import Record
from rollproof_evidence.review import Finding, Review, StepState, StepStatus
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_evidence.verdict import Verdict, worst_verdict
from rollproof_playbooks import codes
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.next_steps import NextStep
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.project import Project
from rollproof_playbooks.releases import results
from rollproof_playbooks.releases.results import EnvironmentResult
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.rollout.status import ListedStep, RolloutStatus, find_current_record

_LEFT_OUT = "LEFT_OUT"


def status_as_json(status: RolloutStatus, paths: RolloutPaths) -> Answer:
    if deployment := status.next_deployment():
        code = results.from_status(deployment).code
    elif next_step := status.next_step():
        code = _step_as_json(ListedStep(status.steps[next_step]))["code"]
    else:
        code = "DONE" if status.verdict is Verdict.PASS else codes.REVIEW_NOT_PASSED
    return {
        "verdict": status.verdict,
        "code": code,
        "name": status.requirements.name,
        "head": status.head.commit if status.head else None,
        "rehearsal": status.requirements.rehearsal,
        "evidenceDir": str(paths.evidence),
        "steps": [_step_as_json(listed) for listed in status.list_steps(with_left_out=True)],
    }


def deployment_as_json(status: DeploymentStatus) -> Answer:
    return {"environment": status.environment, "commit": status.commit, "steps": _deployment_steps_as_json(status)}


def result_steps_as_json(result: EnvironmentResult) -> list[Answer]:
    """Return the deployment's steps, followed by the verification or the refusal if the result is one."""
    steps = _deployment_steps_as_json(result.status) if result.status else []
    if not result.is_recorded:
        outcome = {"verdict": result.verdict, "code": result.code, "summary": result.summary}
        steps.append({"step": result.task, "environment": result.environment, **outcome})
    return steps


def environments_as_json(found: list[EnvironmentResult]) -> Answer:
    deciding = find_deciding(found)
    entries = [
        {
            "name": each.environment,
            "commit": each.commit,
            "verdict": each.verdict,
            "code": each.code,
            "summary": each.summary,
        }
        for each in found
    ]
    return {"environment": deciding.environment, "commit": deciding.commit, "environments": entries}


def with_record(answer: Answer, record: Record) -> Answer:
    """Give an answer the verdict of one step, with that step's details at the top level."""
    return {**record.details, **answer, "verdict": record.verdict, "code": record.code, "summary": record.summary}


def find_deciding(found: list[EnvironmentResult]) -> EnvironmentResult:
    """Return the first of the worst results. If all have passed, return the last deployment, or else the last one."""
    worst = worst_verdict(result.verdict for result in found)
    if worst is Verdict.PASS:
        return next((result for result in reversed(found) if result.is_recorded), found[-1])
    return next(result for result in found if result.verdict is worst)


def show_steps(screen: Screen, status: RolloutStatus, *, passed_only: bool = False) -> None:
    for listed in status.list_steps(with_left_out=True):
        if listed.status.state is StepState.PASS or not passed_only:
            screen.row(listed.status.state, listed.label, listed.status.reason)


def show_waiting_and_left_out(screen: Screen, status: RolloutStatus, steps_shown: Collection[str]) -> None:
    for listed in status.list_steps(with_left_out=True):
        is_waiting = listed.status.state is StepState.WAITING and listed.environment is None
        if (listed.is_left_out or is_waiting) and listed.status.step not in steps_shown:
            screen.row(listed.status.state, listed.label, listed.status.reason)


def show_environment_results(
    screen: Screen, project: Project, found: Iterable[EnvironmentResult]
) -> list[EnvironmentResult]:
    """Print each result that no step's line has shown, as it arrives. Return them all, with secrets redacted."""
    shown = []
    for unredacted in found:
        result = replace(unredacted, summary=project.redact(unredacted.summary))
        project.progress.pause()
        if not result.is_recorded:
            code = "" if result.verdict is Verdict.PASS else f" [{result.code}]"
            screen.row(result.verdict, result.task, f"{result.environment}: {result.summary}{code}")
        elif result.verdict is Verdict.WAITING:
            screen.row(result.verdict, "approve", result.summary)
        shown.append(result)
    return shown


def show_result(screen: Screen, status: RolloutStatus, verdict: Verdict, paths: RolloutPaths) -> None:
    """Print the closing lines: the verdict with the head, and where the evidence is."""
    name = status.requirements.name
    if status.requirements.rehearsal:
        name = f"rehearsal of {name}"
    screen.say()
    screen.say(f"{verdict}: {name} at {status.head.commit}" if status.head else f"{verdict}: {name}")
    if any(step.record for step in status.steps.values()):
        screen.say(f"Evidence: {paths.evidence}")


def show_next(screen: Screen, next_step: NextStep | None) -> Answer:
    """Print the command to run next, and return it as the answer's `next`."""
    if next_step:
        next_step.show(screen)
    return {"next": next_step.command if next_step else None}


def show_review(screen: Screen, review: Review) -> None:
    title = f"Review of {review.head or 'no head'}"
    screen.say(f"{title} (rehearsal)" if review.rehearsal else title)
    for finding in review.required:
        _show_finding(screen, finding, finding.reason)
    if review.criteria:
        screen.say("Criteria")
    for finding in review.criteria:
        if finding.verdict is StepState.PASS:
            _show_finding(screen, finding, f"[{', '.join(finding.records)}]")
        else:
            _show_finding(screen, finding, f"({finding.reason})")
    if review.left_out:
        screen.say("Left out or relaxed")
    for line in review.left_out:
        screen.say(f"  {line}")


def show_review_summary(screen: Screen, summary: ReviewSummary) -> None:
    show_review(screen, summary.review)
    already_shown = {finding.text for finding in summary.review.required}
    for step in summary.steps:
        if step.text not in already_shown and step.verdict is not StepState.NOT_RUN:
            screen.row(step.verdict, step.text, step.reason)
    screen.say(f"{summary.state}: {summary.headline}")


def _show_finding(screen: Screen, finding: Finding, text: str) -> None:
    if finding.earlier_failures:
        text += f" It failed earlier on this head: {', '.join(finding.earlier_failures)}."
    screen.row(finding.verdict, finding.text, text, depth=1)


def _deployment_steps_as_json(status: DeploymentStatus) -> list[Answer]:
    listed = [
        ListedStep(StepStatus(step, StepState.NOT_RUN, f"Left out: {reason}."), status.environment, is_left_out=True)
        for step, reason in status.plan.left_out.items()
    ]
    listed += [ListedStep(step_status, status.environment) for step_status in status.steps.values()]
    return [_step_as_json(entry) for entry in listed]


def _step_as_json(listed: ListedStep) -> Answer:
    status = listed.status
    code = _LEFT_OUT if listed.is_left_out else status.state
    entry: Answer = {"step": status.step, "verdict": status.state, "code": code, "summary": status.reason}
    if listed.environment:
        entry["environment"] = listed.environment
    if record := status.record:
        entry["basis"] = record.basis
        entry["record"] = record.file_name
        entry["durationMs"] = round((record.finished_at - record.started_at).total_seconds() * 1000)
    if current := find_current_record(status):
        entry["code"] = current.code
        entry.update(current.details)
    return entry
