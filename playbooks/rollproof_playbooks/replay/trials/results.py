"""Working out the status of a plan's trials from their records alone.

An attempt has up to three records: `start` before its worker, `work` after it, and `grade`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from rollproof_evidence import layout, verification
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Record
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.details import Details
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.replay.grader.grading import Grade
from rollproof_playbooks.replay.trials import ledger
from rollproof_playbooks.replay.trials.ledger import Spend
from rollproof_playbooks.replay.trials.plan import PlannedTrial, ReplayPlan
from rollproof_playbooks.replay.trials.windows import WindowReading

START = "start"
WORK = "work"
GRADE = "grade"

COMPLETED = "COMPLETED"
"""The code of a `work` record whose worker finished all of its turns."""


class AttemptDetails(Details):
    """The details that every record of an attempt has."""

    trial: PlannedTrial
    attempt: str
    """The random key that the records of one attempt share."""
    scripted: bool


class AttemptStartDetails(AttemptDetails):
    workspace_id: str


class AttemptWorkDetails(AttemptDetails):
    code: str
    summary: str
    finished: bool
    """Whether the worker had a fair chance. If so, its patch is graded and the trial is never run again."""
    agent_id: str | None = None
    turns: int = 0
    seconds: float | None = None
    spend: Spend = Spend()
    patch_sha256: str | None = None
    patch_omits: tuple[str, ...] = ()
    readings: tuple[WindowReading, ...] = ()
    """The first and the last reading."""


class AttemptGradeDetails(AttemptDetails):
    grade: Grade


@dataclass(frozen=True)
class TrialOutcome:
    """The verdict on one trial, or on all the trials of a shard."""

    verdict: Verdict
    code: str
    summary: str


@dataclass
class TrialAttempt:
    """One attempt at a trial, as far as its records go."""

    start: AttemptStartDetails
    shard_folder: Path
    trusted: bool = True
    """Whether a trusted key signed all of the attempt's records."""
    work: AttemptWorkDetails | None = None
    grade: Grade | None = None

    @property
    def patch_file(self) -> Path:
        """The patch as the worker left it. The copy in the evidence has its secrets redacted."""
        return self.shard_folder / "patches" / f"{self.start.trial.number:06d}-{self.start.attempt}.patch"

    @property
    def is_graded(self) -> bool:
        return self.grade is not None and self.grade.verdict is not Verdict.UNKNOWN


@dataclass
class TrialStatus:
    """A trial and its attempts."""

    trial: PlannedTrial
    attempts: list[TrialAttempt] = field(default_factory=list)

    @property
    def graded_attempt(self) -> TrialAttempt | None:
        return next((attempt for attempt in self.attempts if attempt.is_graded), None)

    @property
    def finished_attempt(self) -> TrialAttempt | None:
        return next((attempt for attempt in self.attempts if attempt.work and attempt.work.finished), None)

    @property
    def spend(self) -> Spend:
        """The spend of all attempts, including those that gave no result."""
        if not self.attempts:
            return Spend()  # The spend is unknown, because a shard that is not here may have run the trial.
        return ledger.sum_spend(attempt.work.spend if attempt.work else Spend() for attempt in self.attempts)

    def outcome(self) -> TrialOutcome:
        grades = [attempt.grade for attempt in self.attempts if attempt.grade and attempt.is_graded]
        if len({grade.verdict for grade in grades}) > 1:
            return TrialOutcome(Verdict.UNKNOWN, "CONFLICT", "The trial was run in two places, with different results.")
        if grades:
            return TrialOutcome(grades[0].verdict, grades[0].code, grades[0].summary)
        if not self.attempts:
            return TrialOutcome(Verdict.UNKNOWN, "NOT_RUN", "The trial has not been run.")
        if latest := self.attempts[-1].grade or self.attempts[-1].work:
            return TrialOutcome(Verdict.UNKNOWN, latest.code, latest.summary)
        return TrialOutcome(Verdict.UNKNOWN, "INTERRUPTED", "The trial started, and is running or was interrupted.")


@dataclass(frozen=True)
class _ShardRecord:
    record: Record
    shard_folder: Path
    trusted: bool


_D = TypeVar("_D", bound=AttemptDetails)


def find_chains(folders: Iterable[Path]) -> list[Path]:
    """Return the evidence folders in each folder, which may hold results, one shard, or unpacked CI artifacts."""
    chains: set[Path] = set()
    for folder in folders:
        for prefix in ("", "evidence/", "*/evidence/", "*/*/evidence/"):
            chains.update(head.parent for head in folder.glob(prefix + layout.HEAD))
    return sorted(chains)


def read_trial_statuses(plan: ReplayPlan, folders: Iterable[Path]) -> dict[int, TrialStatus]:
    """Return the status of each trial, by its number.

    Damaged evidence is refused, records of other plans are ignored, and copies of a record count once.
    """
    shard_records = _read_records(plan.digest, folders)
    # Starts come first, because an attempt that one shard began may have been finished by a shard of another split.
    shard_records.sort(key=lambda item: (item.record.step != START, item.record.finished_at))
    attempts: dict[str, TrialAttempt] = {}
    for item in shard_records:
        _add_record(attempts, item.record, item.shard_folder, item.trusted)
    statuses = {trial.number: TrialStatus(trial) for trial in plan.trials}
    for attempt in attempts.values():
        statuses[attempt.start.trial.number].attempts.append(attempt)
    return statuses


def _read_records(plan_digest: str, folders: Iterable[Path]) -> list[_ShardRecord]:
    shard_records = []
    for folder in find_chains(folders):
        with verification.open_evidence(folder) as evidence:
            checked = evidence.verification
            if checked.verdict is Verdict.FAIL:
                raise StepFailedError(checked.code, f"{folder}: {checked.summary}")
            if evidence.chain is None:
                continue
            for entry in evidence.chain.entries:
                if entry.record.playbook_digest == plan_digest:
                    shard_records.append(_ShardRecord(entry.record, folder.parent, checked.verdict is Verdict.PASS))
    return shard_records


def _add_record(attempts: dict[str, TrialAttempt], record: Record, shard_folder: Path, trusted: bool) -> None:
    """Add a record to its attempt. A record is ignored if its attempt has no `start` record."""
    if record.step == START:
        start = _read_details(AttemptStartDetails, record)
        attempts.setdefault(start.attempt, TrialAttempt(start, shard_folder, trusted))
        return
    attempt = attempts.get(_read_details(AttemptDetails, record).attempt)
    if attempt is None:
        return
    attempt.trusted = attempt.trusted and trusted
    if record.step == WORK:
        attempt.work = attempt.work or _read_details(AttemptWorkDetails, record)
    elif not attempt.is_graded:
        attempt.grade = _read_details(AttemptGradeDetails, record).grade


def _read_details(model: type[_D], record: Record) -> _D:
    details = model.read(record)
    if details is None:
        raise RollproofError(codes.BAD_EVIDENCE, f"{record.file_name} is a record of a trial, but it has no details.")
    return details
