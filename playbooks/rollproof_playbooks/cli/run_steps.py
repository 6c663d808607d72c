"""Running a rollout, or one step of it, in front of a person."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rollproof_evidence.review import StepState
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import runner
from rollproof_playbooks.cli import prompts, render
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.evidence_source import EvidenceSource
from rollproof_playbooks.cli.live_progress import LineProgress, show_progress
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.outcome import Step
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout import rollout, status_reader
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.steps import approve


def all_steps(screen: Screen, file: PlaybookFile, *, rehearsal: bool) -> Answer:
    with _opened(screen, file, rehearsal=rehearsal) as (opened, progress):
        earlier = render.status_as_json(opened.status(), file, opened.paths)["steps"]
        render.show_steps(screen, [step for step in earlier if step["verdict"] is StepState.PASS])
        answer = render.status_as_json(runner.run(opened), file, opened.paths)
    if opened.records and (last := opened.records[-1]).step in progress.steps and last.verdict is not Verdict.PASS:
        # A merge that is refused makes the port STALE, but the refusal is what stopped this run.
        answer |= {"verdict": last.verdict, "code": last.code}
    unseen = [step for step in answer["steps"] if step["step"] not in progress.steps]
    if answer["verdict"] in (Verdict.PASS, Verdict.WAITING):
        render.show_steps(screen, [s for s in unseen if s["verdict"] is StepState.WAITING or s["code"] == "LEFT_OUT"])
    if other := user_repo.other_branch(file.repository, file.playbook.change.source):
        screen.say(f"This was of {file.playbook.change.source}, as the playbook says. You are on {other}.")
    render.show_ending(screen, answer)
    return answer


def one_step(screen: Screen, file: PlaybookFile, name: str, observer: runner.Observer | None = None) -> Answer:
    """The answer is about this step, and has its details at the top."""
    step = Step(name)
    if step is Step.APPROVE and observer is None:
        observer = partial(approve.by_person, partial(prompts.to_approve, screen))
    with _opened(screen, file, rehearsal=False) as (opened, progress):
        runner.notice_merge(opened)
        record = (
            runner.attest(opened, observer)
            if observer and step is Step.ATTEST
            else runner.perform(opened, step, observer)
        )
        status = opened.status()
    if step not in progress.steps:
        screen.row(record.verdict, record.step, record.summary)
    if step is Step.REVIEW:
        render.show_review(screen, status.review())
    answer = render.status_as_json(status, file, opened.paths)
    if answer["next"]:
        render.show_next(screen, answer)
    return {**record.details, **answer, "verdict": record.verdict, "code": record.code, "summary": record.summary}


def bring_terms_up_to_date(screen: Screen, where: EvidenceSource) -> None:
    """Evidence that leaves its repository must say that the source or the playbook has moved on since."""
    with where.opened() as read:
        is_behind = (
            read.found.chain and read.status().requirements != status_reader.from_evidence(read.found).requirements
        )
    if is_behind and where.here:
        with _opened(screen, where.here[0], rehearsal=False) as (opened, _):
            runner.perform(opened, Step.REVIEW)


@contextmanager
def _opened(screen: Screen, file: PlaybookFile, *, rehearsal: bool) -> Iterator[tuple[Rollout, LineProgress]]:
    with show_progress(screen) as progress, rollout.open_rollout(file, progress, rehearsal=rehearsal) as opened:
        progress.evidence_dir = str(opened.paths.evidence)
        yield opened, progress
