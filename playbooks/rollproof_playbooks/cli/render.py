"""A rollout's standing, as JSON and as text."""

import shlex
from typing import Any

from rollproof_evidence.record import INTENT
from rollproof_evidence.review import Finding, Review, State
from rollproof_evidence.review_summary import Dossier
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.outcome import Step
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout.paths import Folders
from rollproof_playbooks.rollout.status import UPSTREAM_MOVED, Plan

_MENDS_ITSELF = (INTENT, UPSTREAM_MOVED, "PR_CONFLICTED", "MERGE_ENQUEUED", "CI_TIMEOUT", "RELOAD_INTERRUPTED")


def of_plan(plan: Plan, file: PlaybookFile, folders: Folders) -> Answer:
    steps = [_of_step(plan, step) for step in plan.order if step in plan.standings or step in plan.terms.left_out]
    due, ending = plan.next_step(), "DONE" if plan.verdict is Verdict.PASS else "REVIEW_NOT_PASSED"
    return {
        "verdict": plan.verdict,
        "code": next((each["code"] for each in steps if each["step"] == due), ending),
        "name": plan.terms.name,
        "head": plan.head and plan.head.commit,
        "rehearsal": plan.terms.rehearsal,
        "evidenceDir": str(folders.evidence),
        "next": _next_command(plan, file),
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
        State.STALE,
        State.NOT_RUN,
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
        show(finding, f"[{', '.join(finding.records)}]" if finding.verdict is State.PASS else f"({finding.reason})")
    if review.left_out:
        screen.say("Left out or relaxed")
    for line in review.left_out:
        screen.say(f"  {line}")


def show_dossier(screen: Screen, dossier: Dossier) -> None:
    show_review(screen, dossier.review)
    reviewed = {finding.text for finding in dossier.review.required}
    for step in dossier.steps:
        if step.text not in reviewed and step.verdict is not State.NOT_RUN:
            screen.row(step.verdict, step.text, step.reason)
    screen.say(f"{dossier.state}: {dossier.headline}")


def _of_step(plan: Plan, step: Step) -> dict[str, Any]:
    if step in plan.terms.left_out:
        return {
            "step": step,
            "verdict": State.NOT_RUN,
            "code": "LEFT_OUT",
            "summary": f"Left out: {plan.terms.left_out[step]}.",
        }
    standing = plan.standings[step]
    entry: dict[str, Any] = {
        "step": step,
        "verdict": standing.state,
        "code": standing.state,
        "summary": standing.reason,
    }
    if record := standing.record:
        current = standing.state.value == record.verdict.value
        entry |= {
            "code": record.code if current else standing.state,
            "basis": record.basis,
            "record": record.file_name,
            "durationMs": round((record.finished_at - record.started_at).total_seconds() * 1000),
            **(record.details if current else {}),
        }
    return entry


def _next_command(plan: Plan, file: PlaybookFile) -> str | None:
    step = plan.next_step()
    if step is None and plan.verdict is Verdict.PASS:
        return None
    standing, task = plan.standings[step or Step.REVIEW], "rehearse" if plan.terms.rehearsal else "run"
    if step in (None, Step.REVIEW, Step.READY) and plan.unattested() and not plan.terms.rehearsal:
        task = "attest"
    elif step is None:
        task = "review"
    elif standing.state is State.FAIL and standing.record and standing.record.code == "PORT_CONFLICT":
        task = "port --continue"
    elif (
        step is Step.APPROVE and standing.state is State.WAITING and plan.terms.allow_self and not plan.terms.rehearsal
    ):
        task = "approve"
    return f"rollproof {task}" + (f" --playbook {shlex.quote(file.named)}" if file.named else "")
