"""Run a step's action and write its signed record, for a rollout or for a deployment."""

import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Protocol

import rollproof_evidence
from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import INTENT, Basis, Claim, Record, Subject
from rollproof_evidence.review import StepStatus
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import details_model
from rollproof_playbooks.outcome import Outcome, WaitingError
from rollproof_playbooks.project import Project
from rollproof_playbooks.step_specs import SPECS, Step
from rollproof_runtime.git import Git, escape_undecodable
from rollproof_runtime.process import marks


class StepNotProvedError(RollproofError):
    """A step needs an earlier step that has not passed. Nothing is recorded, so no earlier record is overruled."""

    def __init__(self, step: Step, needed: StepStatus, task: str | None = None) -> None:
        advice = f"Run `rollproof {task or needed.step}`."
        super().__init__(
            "STEP_NOT_PROVED", f"{step} needs {needed.step}, which is {needed.state}: {needed.reason} {advice}"
        )
        self.verdict = needed.state.verdict


class RecordTerms(Protocol):
    """What a step's record is about."""

    def subject(self, step: Step) -> Subject: ...

    def definition(self, step: Step) -> str: ...


@dataclass(frozen=True)
class Recorder:
    project: Project
    store: Store
    terms: RecordTerms
    name: str
    """The name of the rollout or of the environment whose evidence this is."""
    is_rehearsal: bool
    environment: str | None = None
    blobs: Mapping[str, bytes] = field(default_factory=dict)
    """The blobs that every record gets, by name."""
    after_record: Callable[[], None] = lambda: None

    def run(self, step: Step, action: Callable[[CommandRunner], Outcome]) -> Record:
        """Run a step's action and record its outcome. An error that stands for a verdict is an outcome too."""
        debug(f"Starting step {step}")
        self.project.progress.evidence_opened(self.store.folder)
        self.project.progress.step_started(step)
        started_at = datetime.now(UTC)
        commands = self.project.command_runner(self.store)
        try:
            outcome = action(commands)
        except RollproofError as error:
            if error.verdict is None or isinstance(error, WaitingError):
                raise
            outcome = Outcome(error.verdict, error.code, error.message)
        if outcome.verdict is Verdict.PASS and outcome.details and not isinstance(outcome.details, details_model(step)):
            raise TypeError(
                f"{step} returned {type(outcome.details).__name__}, but its spec names {SPECS[step].details}"
            )
        if outcome.overrules:
            self.save(outcome.overrules, outcome, started_at)
        return self.save(step, outcome, started_at, commands)

    def save(
        self, step: Step, outcome: Outcome, started_at: datetime | None = None, commands: CommandRunner | None = None
    ) -> Record:
        """Record an outcome, with the command lines and blobs that `commands` has collected."""
        now = datetime.now(UTC)
        default_subject = Subject() if SPECS[step].creates_head else self.terms.subject(step)
        shared_blobs = [self.store.put(name, content, keep_names=True) for name, content in self.blobs.items()]
        claim = Claim(
            rollout=self.name,
            environment=self.environment,
            step=step,
            verdict=outcome.verdict,
            code=outcome.code,
            summary=escape_undecodable(outcome.summary),
            basis=Basis.REHEARSAL if self.is_rehearsal else outcome.basis,
            subject=outcome.subject or default_subject,
            playbook_digest=self.project.file.digest,
            definition_digest=outcome.definition or self.terms.definition(step),
            started_at=started_at or now,
            finished_at=now,
            commands=tuple(map(escape_undecodable, commands.command_lines if commands else ())),
            tools=_tool_versions(),
            blobs=(*(commands.blobs if commands else ()), *shared_blobs),
            details=outcome.details.model_dump(mode="json") if outcome.details else {},
        )
        record = self.store.append(claim).record
        self.after_record()
        if outcome.code != INTENT:
            self.project.progress.step_recorded(record)
        return record

    def save_intent(self, step: Step, summary: str) -> None:
        self.save(step, Outcome(Verdict.UNKNOWN, INTENT, summary))


def refuse_marked_caller(action: str) -> None:
    if marks.caller_is_marked():
        message = f"Only a person may run {action}, and this process was started by a worker, a verifier or a check."
        raise RollproofError("MARKED_CALLER", message)


@cache
def _tool_versions() -> dict[str, str]:
    git = Git("/").read_line("version").removeprefix("git version ")
    return {"rollproof": rollproof_evidence.__version__, "git": git, "python": platform.python_version()}
