"""Run a rollout, or one of its steps, and show the progress and the result."""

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
from rollproof_playbooks.details import PortDetails
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.playbook import file as playbook_file
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.rollout import status_reader
from rollproof_playbooks.rollout.rollout import Action, Rollout, open_rollout
from rollproof_playbooks.step_specs import Step
from rollproof_playbooks.steps import approve


def run_all(screen: Screen, file: PlaybookFile, *, rehearsal: bool) -> Answer:
    with _open(screen, file, rehearsal=rehearsal) as (rollout, progress):
        before = rollout.status()
        render.show_steps(screen, before, [step for step in before.steps if before.passed(step)])
        status = runner.run_pipeline(rollout)
    answer = render.status_as_json(status, file, rollout.paths)
    last = rollout.records[-1] if rollout.records else None
    stopped_by = last if last and last.step in progress.steps_shown and last.verdict is not Verdict.PASS else None
    if stopped_by:  # A refused merge makes the port STALE, but the refusal is what stopped this run.
        answer |= {"verdict": stopped_by.verdict, "code": stopped_by.code}

    verdict = answer["verdict"]
    if verdict in (Verdict.PASS, Verdict.WAITING):
        not_shown = [step for step in render.listed_steps(status) if step not in progress.steps_shown]
        waiting_or_left_out = [
            step for step in not_shown if step not in status.steps or status.steps[step].state is StepState.WAITING
        ]
        render.show_steps(screen, status, waiting_or_left_out)
    source = file.playbook.change.source
    if current_branch := user_repo.find_other_branch(file.repository, source):
        screen.say(f"This run used {source} (from change.source). You are on {current_branch}.")
    port = PortDetails.read(status.steps[Step.PORT].record) if status.merged else None
    if port and status_reader.current_source(file) not in (None, port.source):
        screen.say(f"{source} now has other commits, which were not rolled out. Give a new change a new name.")
    render.show_result(screen, status, verdict, rollout.paths)
    render.show_next(screen, status, file, stopped_by)
    return answer


def run_one(screen: Screen, playbook: str | None, step: Step, action: Action | None = None) -> Answer:
    """Run one step. The answer has that step's verdict, with its details at the top level."""
    file = playbook_file.load(playbook)
    if step is Step.APPROVE and action is None:
        action = partial(approve.ask_person, partial(prompts.confirm_approval, screen))
    with _open(screen, file, rehearsal=False) as (rollout, progress):
        runner.record_outside_changes(rollout)
        record = runner.execute_step(rollout, step, action)
        status = rollout.status()
    if step not in progress.steps_shown:
        screen.row(record.verdict, record.step, record.summary)
    if step is Step.REVIEW:
        render.show_review(screen, status.review())
    render.show_next(screen, status, file)
    answer = render.status_as_json(status, file, rollout.paths)
    return {**record.details, **answer, "verdict": record.verdict, "code": record.code, "summary": record.summary}


def record_current_requirements(screen: Screen, source: EvidenceSource) -> None:
    """Record a new review if the source or the playbook has changed, so that exported evidence shows the change."""
    if source.playbook is None:
        return
    with source.open() as evidence:
        if evidence.opened.chain is None:
            return
        recorded = status_reader.from_evidence(evidence.opened).requirements
        current = evidence.status().requirements
    if recorded != current:
        with _open(screen, source.playbook, rehearsal=False) as (rollout, _):
            runner.execute_step(rollout, Step.REVIEW)


@contextmanager
def _open(screen: Screen, file: PlaybookFile, *, rehearsal: bool) -> Iterator[tuple[Rollout, LineProgress]]:
    with show_progress(screen) as progress, open_rollout(file, progress, rehearsal=rehearsal) as rollout:
        progress.evidence_dir = str(rollout.paths.evidence)
        yield rollout, progress
