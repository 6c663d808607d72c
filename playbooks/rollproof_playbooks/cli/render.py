"""Render a rollout's status as JSON and as text."""

import shlex
from typing import Any

from rollproof_evidence.record import INTENT, Record
from rollproof_evidence.review import Finding, Review, StepState
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_evidence.text import list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.details import CheckDetails
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step

_LEFT_OUT = "LEFT_OUT"
_FIXED_BY_RUNNING_AGAIN = (
    INTENT,
    codes.UPSTREAM_MOVED,
    codes.PR_CONFLICTED,
    codes.MERGE_ENQUEUED,
    codes.CI_TIMEOUT,
    codes.RELOAD_INTERRUPTED,
)


def status_as_json(status: RolloutStatus, file: PlaybookFile, paths: RolloutPaths) -> Answer:
    if next_step := status.next_step():
        code = _step_as_json(status, next_step)["code"]
    else:
        code = "DONE" if status.verdict is Verdict.PASS else codes.REVIEW_NOT_PASSED
    return {
        "verdict": status.verdict,
        "code": code,
        "name": status.requirements.name,
        "head": status.head.commit if status.head else None,
        "rehearsal": status.requirements.rehearsal,
        "evidenceDir": str(paths.evidence),
        "next": _next_command(status, file),
        "steps": [_step_as_json(status, step) for step in listed_steps(status)],
    }


def listed_steps(status: RolloutStatus) -> list[Step]:
    """Return the steps that a status lists: those in the rollout, and those that the playbook leaves out."""
    return [step for step in status.order if step in status.steps or step in status.requirements.left_out]


def show_steps(screen: Screen, status: RolloutStatus, steps: list[Step]) -> None:
    for step in steps:
        if step in status.steps:
            screen.row(status.steps[step].state, step, status.steps[step].reason)
        else:
            screen.row(StepState.NOT_RUN, step, _describe_left_out(status, step))


def show_result(screen: Screen, status: RolloutStatus, verdict: Verdict, paths: RolloutPaths) -> None:
    """Print the closing lines: the verdict with the head, and where the evidence is."""
    name = status.requirements.name
    if status.requirements.rehearsal:
        name = f"rehearsal of {name}"
    screen.say()
    screen.say(f"{verdict}: {name} at {status.head.commit}" if status.head else f"{verdict}: {name}")
    if any(step.record for step in status.steps.values()):
        screen.say(f"Evidence: {paths.evidence}")


def show_next(screen: Screen, status: RolloutStatus, file: PlaybookFile, stopped_by: Record | None = None) -> None:
    """Print the command to run next. `stopped_by` is the record that stopped this run, if one did."""
    command = _next_command(status, file)
    if command is None:
        return
    failure = stopped_by or _current_record(status, status.next_step())
    needs_fix = (
        failure is not None
        and failure.verdict in (Verdict.FAIL, Verdict.UNKNOWN)
        and failure.code not in _FIXED_BY_RUNNING_AGAIN
        and _next_task(status) in ("run", "rehearse")
    )
    if failure and needs_fix:
        screen.say(f"Next: {_describe_fix(failure)}, then run `{command}`.")
    else:
        screen.say(f"Next: {command}")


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


def _describe_left_out(status: RolloutStatus, step: Step) -> str:
    return f"Left out: {status.why_left_out(step)}."


def _describe_fix(failure: Record) -> str:
    if failure.step == Step.CHECK and failure.code == codes.CHECK_FAILED:
        details = CheckDetails.read(failure)
        failed = [f"`{check.name}`" for check in details.checks if check.verdict is Verdict.FAIL] if details else []
        if failed:
            return f"fix the failed {'check' if len(failed) == 1 else 'checks'} {list_some(failed)}, commit"
    if failure.step == Step.RECHECK and failure.verdict is Verdict.FAIL:
        return "fix the merged code in a new change, give the playbook that source and a new name"
    return f"fix the problem that `{failure.step}` reports above"


def _current_record(status: RolloutStatus, step: Step | None) -> Record | None:
    """Return the step's record if that record decides the step's state. A stale record does not."""
    step_status = status.steps.get(step) if step else None
    if step_status and step_status.record and step_status.state.value == step_status.record.verdict.value:
        return step_status.record
    return None


def _step_as_json(status: RolloutStatus, step: Step) -> dict[str, Any]:
    if step not in status.steps:
        summary = _describe_left_out(status, step)
        return {"step": step, "verdict": StepState.NOT_RUN, "code": _LEFT_OUT, "summary": summary}
    step_status = status.steps[step]
    entry: dict[str, Any] = {
        "step": step,
        "verdict": step_status.state,
        "code": step_status.state,
        "summary": step_status.reason,
    }
    if record := step_status.record:
        entry["basis"] = record.basis
        entry["record"] = record.file_name
        entry["durationMs"] = round((record.finished_at - record.started_at).total_seconds() * 1000)
    if current := _current_record(status, step):
        entry["code"] = current.code
        entry.update(current.details)
    return entry


def _next_command(status: RolloutStatus, file: PlaybookFile) -> str | None:
    task = _next_task(status)
    if task is None:
        return None
    if file.given_path:
        return f"rollproof {task} --playbook {shlex.quote(file.given_path)}"
    return f"rollproof {task}"


def _next_task(status: RolloutStatus) -> str | None:
    step = status.next_step()
    rehearsal = status.requirements.rehearsal
    if step is None and status.verdict is Verdict.PASS:
        return None
    if step in (None, Step.REVIEW, Step.READY) and status.unattested() and not rehearsal:
        return "attest"
    if step is None:
        return "review"
    record = _current_record(status, step)
    if record and record.code == codes.PORT_CONFLICT:
        return "port --continue"
    awaits_approval = step is Step.APPROVE and status.steps[step].state is StepState.WAITING
    if awaits_approval and status.requirements.allow_self and not rehearsal:
        return "approve"
    return "rehearse" if rehearsal else "run"
