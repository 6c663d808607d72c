"""Run a rollout, or one of its steps, and show the progress and the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rollproof_evidence import layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Record
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes, runner
from rollproof_playbooks.cli import next_steps, prompts, render
from rollproof_playbooks.cli.command import Answer
from rollproof_playbooks.cli.evidence_source import EvidenceSource
from rollproof_playbooks.cli.live_progress import LineProgress, show_progress
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.releases.results import EnvironmentResult
from rollproof_playbooks.rollout import catalog, preflight, requirements, selection, status_reader
from rollproof_playbooks.rollout.rollout import Action, Rollout, open_rollout
from rollproof_playbooks.rollout.selection import SelectedRollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step
from rollproof_playbooks.steps import approve


def run_all(screen: Screen, selected: SelectedRollout, *, rehearsal: bool) -> Answer:
    if not rehearsal:
        _refuse_other_change(selected)
    with open_with_progress(screen, selected, rehearsal=rehearsal) as (rollout, progress):
        before = rollout.status()
        render.show_steps(screen, before, passed_only=True)
        if not rehearsal:
            catalog.note_real_run(selected.paths)
            _look_ahead(rollout, before)
        is_overtaken = not rehearsal and selection.find_new_work(selected.file, rollout.records)
        if not is_overtaken:
            status = runner.run_pipeline(rollout)
            in_environments = _deploy(screen, rollout, status) if status.may_deploy else []
            status = rollout.status() if in_environments else status
    if is_overtaken:  # A maintainer has merged an earlier head, as this run has just found out.
        return run_all(screen, selection.select(selected.flags), rehearsal=False)

    last = rollout.records[-1] if rollout.records else None
    stopped_by = last if last and last.step in progress.steps_shown and last.verdict is not Verdict.PASS else None
    next_step = next_steps.for_rollout(status, selected, stopped_by)
    answer = render.status_as_json(status, rollout.paths)
    if stopped_by:  # A refused merge makes the port STALE, but the refusal is what stopped this run.
        answer |= {"verdict": stopped_by.verdict, "code": stopped_by.code}
    elif status.may_deploy and status.next_step() and not status.deployments:
        answer |= {"code": "NO_RUNTIME"}
    if in_environments:
        deciding = render.find_deciding(in_environments)
        answer |= render.environments_as_json(in_environments)
        if deciding.verdict is not Verdict.PASS:
            answer |= {"verdict": deciding.verdict, "code": deciding.code, "summary": deciding.summary}
            next_step = next_steps.for_deployment(deciding.advice, selected, is_rehearsal=rehearsal)

    if answer["verdict"] in (Verdict.PASS, Verdict.WAITING):
        render.show_waiting_and_left_out(screen, status, progress.steps_shown)
    not_run = requirements.list_not_rehearsed(selected.file.playbook) if rehearsal else []
    if not_run and answer["verdict"] is Verdict.PASS:
        advice = "" if selected.file.playbook.preview else " With `preview`, it would start and examine the server."
        summary = f"The rehearsal is partial: it could not run {', '.join(not_run)}.{advice}"
        screen.say(summary)
        answer |= {"code": "PARTIAL", "summary": summary, "notRun": not_run}
    _show_notices(screen, selected, rollout.records)
    render.show_result(screen, status, answer["verdict"], rollout.paths)
    return answer | render.show_next(screen, next_step)


def run_one(screen: Screen, flags: RolloutFlags, step: Step, action: Action | None = None) -> Answer:
    """Run one step. The answer has that step's verdict, with its details at the top level."""
    selected = selection.select(flags)
    if step is Step.APPROVE and action is None:
        action = partial(approve.ask_person, partial(prompts.confirm_approval, screen))
    with open_with_progress(screen, selected, rehearsal=False) as (rollout, progress):
        runner.record_outside_changes(rollout)
        waiting = rollout.status().next_deployment()
        if step is Step.APPROVE and waiting and waiting.verdict is Verdict.WAITING:
            message = f"The change is merged. To approve its deployment, add --env {waiting.environment}."
            raise RollproofError("BAD_CALL", message)
        record = runner.execute_step(rollout, step, action)
        status = rollout.status()
    if step not in progress.steps_shown:
        screen.row(record.verdict, record.step, record.summary)
    if step is Step.REVIEW:
        render.show_review(screen, status.review())
    note = catalog.read_note(selected.paths)
    resumes_rehearsal = step is Step.PORT and note is not None and note.was_rehearsed
    next_step = next_steps.for_rollout(status, selected, resumes_rehearsal=resumes_rehearsal)
    answer = render.status_as_json(status, rollout.paths) | render.show_next(screen, next_step)
    return render.with_record(answer, record)


def show_status(screen: Screen, selected: SelectedRollout, *, rehearsal: bool) -> Answer:
    paths = selected.paths.latest_rehearsal() if rehearsal else selected.paths
    records = layout.read_trusted_records(paths.evidence)
    status = status_reader.from_records(selected.file, paths, records)
    render.show_steps(screen, status)
    render.show_result(screen, status, status.verdict, paths)
    next_step = next_steps.for_rollout(status, selected)
    if reason := None if rehearsal else selection.find_new_work(selected.file, records):
        screen.say(f"This says nothing about your source as it is now: {reason}.")
        next_step = next_steps.NextStep(f"rollproof {next_steps.describe_next_rollout(selected)}")
    rolled_back_in = _list_rolled_back_in(selected, status)
    if rolled_back_in:
        screen.say(f"Since then, the merged commit was rolled back in {', '.join(rolled_back_in)}.")
    return render.status_as_json(status, paths) | {"rolledBackIn": rolled_back_in} | render.show_next(screen, next_step)


def record_current_requirements(screen: Screen, source: EvidenceSource) -> None:
    """Record a new review if the source or the playbook has changed, so that exported evidence shows the change."""
    if source.rollout is None:
        return
    with source.open() as evidence:
        if evidence.opened.chain is None:
            return
        recorded = status_reader.from_evidence(evidence.opened).requirements
        current = evidence.status().requirements
    if recorded != current:
        with open_with_progress(screen, source.rollout, rehearsal=False) as (rollout, _):
            runner.execute_step(rollout, Step.REVIEW)


@contextmanager
def open_with_progress(
    screen: Screen, selected: SelectedRollout, *, rehearsal: bool
) -> Iterator[tuple[Rollout, LineProgress]]:
    with show_progress(screen) as progress, open_rollout(selected, progress, rehearsal=rehearsal) as rollout:
        yield rollout, progress


def _list_rolled_back_in(selected: SelectedRollout, status: RolloutStatus) -> list[str]:
    if status.requirements.rehearsal or not status.merged:
        return []
    histories = next_steps.read_histories(selected)
    return [name for name, history in histories.items() if status.merged.commit in history.withdrawn]


def _refuse_other_change(selected: SelectedRollout) -> None:
    """Raise if a finished rollout's name is being used for commits that it says nothing about."""
    records = layout.read_trusted_records(selected.paths.evidence) if selected.is_pinned else []
    other_branch = selection.find_other_branch_with_work(selected, records)
    reason = f"you are now on {other_branch}" if other_branch else selection.find_new_work(selected.file, records)
    if reason is None:
        return
    status = status_reader.from_records(selected.file, selected.paths, records)
    next_rollout = next_steps.describe_next_rollout(selected, other_branch)
    message = f"{status.requirements.name} is merged, and {reason}. To roll that out, run `rollproof {next_rollout}`."
    if status.merged and any(found.verdict is not Verdict.PASS for found in status.deployments.values()):
        commit = str(status.merged.commit)[:12]
        task = f"deploy --ref {commit}{RolloutFlags(selected.flags.playbook).format()}"
        message += (
            f" The merged commit is not proved in every environment. To deploy it as it is, run `rollproof {task}`."
        )
    raise RollproofError(codes.ROLLOUT_CLOSED, message)


def _look_ahead(rollout: Rollout, status: RolloutStatus) -> None:
    """Say what will go wrong later, before the user has waited for the checks. Then notice a maintainer's merge."""
    runner.refuse_bad_forge_settings(rollout)
    if not status.merged:
        for warning in preflight.list_warnings(rollout, status):
            rollout.progress.notify(warning)
    runner.record_outside_changes(rollout)


def _deploy(screen: Screen, rollout: Rollout, status: RolloutStatus) -> list[EnvironmentResult]:
    if not status.deployments:
        return []
    from rollproof_playbooks.releases import after_merge  # The MCP SDK is slow to import.

    return render.show_environment_results(screen, rollout, after_merge.deploy_merged(rollout))


def _show_notices(screen: Screen, selected: SelectedRollout, records: list[Record]) -> None:
    source = selected.file.playbook.change.source
    current_branch = user_repo.find_other_branch(selected.file.repository, source)
    if current_branch and not (selected.flags.source or selected.flags.name):
        screen.say(f"This run used {source} (from change.source). You are on {current_branch}.")
    if reason := selection.find_new_work(selected.file, records):
        screen.say(f"The rollout is merged, but {reason}, which were not rolled out.")
