"""A rollout's standing, as JSON and as text."""

import shlex
from typing import Any

from rollproof_evidence.record import INTENT
from rollproof_evidence.review import Finding, Review, StepState
from rollproof_evidence.review_summary import ReviewSummary
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.outcome import Step
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout.paths import RolloutPaths
from rollproof_playbooks.rollout.status import UPSTREAM_MOVED, RolloutStatus

_MENDS_ITSELF = (INTENT, UPSTREAM_MOVED, "PR_CONFLICTED", "MERGE_ENQUEUED", "CI_TIMEOUT", "RELOAD_INTERRUPTED")


def status_as_json(status: RolloutStatus, file: PlaybookFile, paths: RolloutPaths) -> Answer:
    steps = [
        _step_as_json(status, step)
        for step in status.order
        if step in status.steps or step in status.requirements.left_out
    ]
    due, ending = status.next_step(), "DONE" if status.verdict is Verdict.PASS else "REVIEW_NOT_PASSED"
    return {
        "verdict": status.verdict,
        "code": next((each["code"] for each in steps if each["step"] == due), ending),
        "name": status.requirements.name,
        "head": status.head and status.head.commit,
        "rehearsal": status.requirements.rehearsal,
        "evidenceDir": str(paths.evidence),
        "next": _next_command(status, file),
        "steps": steps,
    }


def show_steps(screen: Screen, steps: list[dict[str, Any]]) -> None:
    for step in steps:
        screen.row(step["verdict"], step["step"], step["summary"])


def show_ending(screen: Screen, answer: Answer) -> None:
    screen.say()
    head = f" at {answer['head']}" if answer["head"] else ""
    screen.say(f"{answer['verdict']}: {'rehearsal of ' * answer['rehearsal']}{answer['name']}{head}")
    if any("record" in step for step in answer["steps"]):
        screen.say(f"Evidence: {answer['evidenceDir']}")
    if answer["next"]:
        show_next(screen, answer)


def show_next(screen: Screen, answer: Answer) -> None:
    is_retry = answer["verdict"] in (Verdict.FAIL, Verdict.UNKNOWN) and answer["code"] not in (
        StepState.STALE,
        StepState.NOT_RUN,
    )
    is_retry = is_retry and answer["next"].split()[1] in ("run", "rehearse") and answer["code"] not in _MENDS_ITSELF
    screen.say(f"Next: {'mend what is named above, then ' * is_retry}{answer['next']}")


def show_review(screen: Screen, review: Review) -> None:
    def show(finding: Finding, text: str) -> None:
        earlier = (
            f" It failed earlier on this head: {', '.join(finding.earlier_failures)}."
            if finding.earlier_failures
            else ""
        )
        screen.row(finding.verdict, finding.text, text + earlier, depth=1)

    screen.say(f"Review of {review.head or 'no head'}{' (rehearsal)' * review.rehearsal}")
    for finding in review.required:
        show(finding, finding.reason)
    if review.criteria:
        screen.say("Criteria")
    for finding in review.criteria:
        show(finding, f"[{', '.join(finding.records)}]" if finding.verdict is StepState.PASS else f"({finding.reason})")
    if review.left_out:
        screen.say("Left out or relaxed")
    for line in review.left_out:
        screen.say(f"  {line}")


def show_review_summary(screen: Screen, summary: ReviewSummary) -> None:
    show_review(screen, summary.review)
    reviewed = {finding.text for finding in summary.review.required}
    for step in summary.steps:
        if step.text not in reviewed and step.verdict is not StepState.NOT_RUN:
            screen.row(step.verdict, step.text, step.reason)
    screen.say(f"{summary.state}: {summary.headline}")


def _step_as_json(status: RolloutStatus, step: Step) -> dict[str, Any]:
    if step in status.requirements.left_out:
        return {
            "step": step,
            "verdict": StepState.NOT_RUN,
            "code": "LEFT_OUT",
            "summary": f"Left out: {status.requirements.left_out[step]}.",
        }
    step_status = status.steps[step]
    entry: dict[str, Any] = {
        "step": step,
        "verdict": step_status.state,
        "code": step_status.state,
        "summary": step_status.reason,
    }
    if record := step_status.record:
        current = step_status.state.value == record.verdict.value
        entry |= {
            "code": record.code if current else step_status.state,
            "basis": record.basis,
            "record": record.file_name,
            "durationMs": round((record.finished_at - record.started_at).total_seconds() * 1000),
            **(record.details if current else {}),
        }
    return entry


def _next_command(status: RolloutStatus, file: PlaybookFile) -> str | None:
    step = status.next_step()
    if step is None and status.verdict is Verdict.PASS:
        return None
    step_status, task = status.steps[step or Step.REVIEW], "rehearse" if status.requirements.rehearsal else "run"
    if step in (None, Step.REVIEW, Step.READY) and status.unattested() and not status.requirements.rehearsal:
        task = "attest"
    elif step is None:
        task = "review"
    elif step_status.state is StepState.FAIL and step_status.record and step_status.record.code == "PORT_CONFLICT":
        task = "port --continue"
    elif (
        step is Step.APPROVE
        and step_status.state is StepState.WAITING
        and status.requirements.allow_self
        and not status.requirements.rehearsal
    ):
        task = "approve"
    return f"rollproof {task}" + (f" --playbook {shlex.quote(file.named)}" if file.named else "")
