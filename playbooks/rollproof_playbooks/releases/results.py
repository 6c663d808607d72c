"""The result of a task in one environment, with the command that makes progress from there. No I/O."""

import shlex
from dataclasses import dataclass

from rollproof_evidence.record import INTENT
from rollproof_evidence.review import StepState
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.deploy.status import DeploymentStatus
from rollproof_playbooks.details import DeploymentKind
from rollproof_playbooks.step_specs import Step

FIXED_BY_RUNNING_AGAIN = (
    INTENT,
    codes.UPSTREAM_MOVED,
    codes.PR_CONFLICTED,
    codes.MERGE_ENQUEUED,
    codes.CI_TIMEOUT,
    codes.RELOAD_INTERRUPTED,
    codes.INSTANCE_CHANGED,
)
_FAULTS_OF_THE_COMMIT = (codes.ROLLED_BACK, codes.START_FAILED, codes.DATA_COLLISION)


@dataclass(frozen=True)
class Advice:
    task: str | None = None
    """The task to run, with its flags. None stands for the command that was just run."""
    fix: str | None = None
    """What a person has to do first."""
    needs_new_commit: bool = False
    """Whether the fix is a new change, which the command that was just run may not be able to take."""


@dataclass(frozen=True)
class EnvironmentResult:
    environment: str
    commit: str | None
    verdict: Verdict
    code: str
    summary: str
    advice: Advice | None = None
    status: DeploymentStatus | None = None
    """The deployment that the result is about, if there is one."""
    is_recorded: bool = False
    """Whether the result is that deployment's own. A refusal and a verification are not."""
    task: str = "deploy"
    """What gave the result, if it is not recorded."""


def format_task(task: str, **flags: str | None) -> str:
    return task + "".join(f" --{flag} {shlex.quote(value)}" for flag, value in flags.items() if value)


def from_status(status: DeploymentStatus) -> EnvironmentResult:
    step = status.next_step()
    if step is None:
        summary = f"{status.commit[:12]} is proved in {status.environment}."
        return EnvironmentResult(status.environment, status.commit, Verdict.PASS, "DONE", summary, None, status, True)
    step_status = status.steps[step]
    record = step_status.record if step_status.state in (StepState.FAIL, StepState.UNKNOWN) else None
    code = record.code if record else step_status.state
    if step_status.state is StepState.WAITING:
        advice = Advice(format_task("approve", env=status.environment))
    elif record is None or code in FIXED_BY_RUNNING_AGAIN:
        advice = Advice()
    elif status.plan.kind is DeploymentKind.NEW and record.verdict is Verdict.FAIL and step is not Step.RELOAD:
        advice = Advice(fix=f"fix what `{step}` reports in a new commit", needs_new_commit=True)
    else:
        advice = advise_on_error(code, step, is_new=status.plan.kind is DeploymentKind.NEW)
    verdict = step_status.state.verdict
    return EnvironmentResult(status.environment, status.commit, verdict, code, step_status.reason, advice, status, True)


def advise_on_error(code: str, step: Step, *, is_new: bool) -> Advice:
    if is_new and code in _FAULTS_OF_THE_COMMIT:
        return Advice(fix=f"fix what `{step}` reports in a new commit", needs_new_commit=True)
    if code == codes.RUNTIME_BUSY:
        return Advice(fix="wait for the other run")
    return Advice(fix="fix the problem above")
