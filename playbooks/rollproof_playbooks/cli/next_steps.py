"""Choose the command that makes progress, for a "Next:" line and for `next` in the JSON."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from rollproof_evidence import layout
from rollproof_evidence.record import Record
from rollproof_evidence.review import StepState
from rollproof_evidence.text import list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.deploy import history
from rollproof_playbooks.deploy.service import find_evidence
from rollproof_playbooks.details import CheckDetails
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.playbook.environments import list_environments
from rollproof_playbooks.releases import results
from rollproof_playbooks.releases.results import Advice
from rollproof_playbooks.rollout import selection
from rollproof_playbooks.rollout.selection import SelectedRollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step


@dataclass(frozen=True)
class NextStep:
    command: str
    fix: str | None = None
    """What a person has to do first."""

    def show(self, screen: Screen) -> None:
        screen.say(f"Next: {self.fix}, then run `{self.command}`." if self.fix else f"Next: {self.command}")


def for_environment(advice: Advice | None, playbook: str | None, repeat: str, after_fix: str) -> NextStep | None:
    """`repeat` is the task that was just run, and `after_fix` the task that takes a new commit, with flags."""
    if advice is None:
        return None
    if advice.task:
        return NextStep(f"rollproof {advice.task}{RolloutFlags(playbook).format()}", advice.fix)
    return NextStep(f"rollproof {after_fix if advice.needs_new_commit else repeat}", advice.fix)


def for_deployment(advice: Advice | None, selected: SelectedRollout, *, is_rehearsal: bool = False) -> NextStep | None:
    """Return the next step of a rollout that has stopped in an environment."""
    flags = selected.flags
    if is_rehearsal:
        return for_environment(advice, flags.playbook, f"rehearse{flags.format()}", f"rehearse{flags.format()}")
    after_fix = describe_next_rollout(selected) if advice and advice.needs_new_commit else ""
    return for_environment(advice, flags.playbook, f"run{flags.format()}", after_fix)


def describe_next_rollout(selected: SelectedRollout, source: str | None = None) -> str:
    """Return the task that rolls out what the source has gained since this rollout's merge."""
    flags = selected.flags
    if selected.is_pinned:
        playbook = selected.file.playbook
        source = source or playbook.change.source
        flags = replace(flags, source=source, onto=playbook.upstream.branch, name=selection.suggest_name(selected))
        flags = replace(flags, playbook=flags.playbook or (str(selected.file.path) if selected.flags.name else None))
    return f"run{flags.format()}"


def for_rollout(
    status: RolloutStatus,
    selected: SelectedRollout,
    stopped_by: Record | None = None,
    *,
    resumes_rehearsal: bool = False,
    waiting: Collection[tuple[str, str | None]] | None = None,
) -> NextStep | None:
    """`stopped_by` is the record that stopped this run, if one did.

    `waiting` has each environment's name with the commit that waits for approval there, if that is known already.
    """
    is_rehearsal = status.requirements.rehearsal or resumes_rehearsal
    if deployment := status.next_deployment():
        advice = results.from_status(deployment).advice
        # The rollout's copy of the records may be behind the environment's own.
        if deployment.verdict is Verdict.WAITING:
            waiting = _list_waiting(selected) if waiting is None else waiting
            advice = advice if (deployment.environment, deployment.commit) in waiting else Advice()
        return for_deployment(advice, selected, is_rehearsal=is_rehearsal)
    task = _next_task(status, is_rehearsal=is_rehearsal)
    if task is None:
        return None
    command = f"rollproof {task}{selected.flags.format()}"
    failure = stopped_by or status.current_record(status.next_step())
    if failure and failure.code == codes.PORT_CONFLICT:
        return NextStep(command)
    if failure and failure.code == codes.NOTHING_TO_PORT:
        if selected.file.playbook.servers and not is_rehearsal:
            return NextStep(f"rollproof deploy{RolloutFlags(selected.flags.playbook).format()}")
        return NextStep(command, "commit a change")
    if failure and failure.step == Step.RECHECK and failure.verdict is Verdict.FAIL and not is_rehearsal:
        return NextStep(f"rollproof {describe_next_rollout(selected)}", "fix the merged code in a new commit")
    if task not in ("run", "rehearse"):
        return NextStep(command)
    return NextStep(command, _describe_fix(status, failure))


def read_histories(selected: SelectedRollout) -> dict[str, history.EnvironmentHistory]:
    return {
        found.name: history.from_records(layout.read_trusted_records(find_evidence(found.runtime)))
        for found in list_environments(selected.file.playbook)
    }


def _list_waiting(selected: SelectedRollout) -> list[tuple[str, str | None]]:
    return [(name, found.waiting_commit) for name, found in read_histories(selected).items()]


def _next_task(status: RolloutStatus, *, is_rehearsal: bool) -> str | None:
    step = status.next_step()
    if step is None and status.verdict is Verdict.PASS:
        return None
    if step in (None, Step.REVIEW, Step.READY) and status.unattested() and not is_rehearsal:
        return "attest"
    record = status.current_record(step)
    if record and record.code == codes.PORT_CONFLICT:
        return "port --continue"
    awaits_approval = step is Step.APPROVE and status.steps[step].state is StepState.WAITING
    if awaits_approval and status.requirements.allow_self and not is_rehearsal:
        return "approve"
    return "rehearse" if is_rehearsal else "run"


def _describe_fix(status: RolloutStatus, failure: Record | None) -> str | None:
    step = status.next_step()
    if step is None:
        return "give each criterion of the playbook evidence that the rollout has"
    if status.may_deploy:
        return "add an environment to the playbook, or remove its `schema` and `e2e`"
    if failure is None:
        return "get a second person's approval" if status.steps[step].state is StepState.WAITING else None
    if failure.verdict is Verdict.WAITING:
        return f"wait for the person that `{failure.step}` names above"
    if failure.verdict is Verdict.PASS or failure.code in results.FIXED_BY_RUNNING_AGAIN:
        return None
    if failure.step == Step.CHECK and failure.code == codes.CHECK_FAILED:
        details = CheckDetails.read(failure)
        failed = [f"`{check.name}`" for check in details.checks if check.verdict is Verdict.FAIL] if details else []
        if failed:
            return f"fix the failed {'check' if len(failed) == 1 else 'checks'} {list_some(failed)}, commit"
    return f"fix the problem that `{failure.step}` reports above"
