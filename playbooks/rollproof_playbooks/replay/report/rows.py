"""The report's row for each trial, built from the plan's records or imported from a file."""

import unicodedata
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, computed_field

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Basis
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.trials.ledger import Spend
from rollproof_playbooks.replay.trials.plan import ReplayPlan
from rollproof_playbooks.replay.trials.results import COMPLETED, TrialStatus
from rollproof_runtime.documents import Text

SCRIPTED_LABEL = "scripted model"
_ERROR_CODE = "BAD_IMPORT"


class TrialRow(Model):
    task: str
    arm: str
    repetition: int
    verdict: Verdict
    code: str
    summary: str
    basis: Basis
    scripted: bool
    attempts: int
    ending: str | None = None
    """The code with which the trial's worker ended."""
    seconds: float | None = None
    spend: Spend
    patch: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tokens(self) -> int | None:
        return self.spend.tokens

    @property
    def name(self) -> str:
        return f"{self.task}/{self.arm}/{self.repetition}"

    @property
    def labels(self) -> tuple[str, ...]:
        """The caveats to show beside the row."""
        labels = []
        if self.scripted:
            labels.append(SCRIPTED_LABEL)
        if self.basis is Basis.IMPORTED:
            labels.append(str(self.basis))
        return tuple(labels)

    @property
    def description(self) -> str:
        sentences = [self.summary]
        if self.ending not in (None, COMPLETED, self.code):
            sentences.append(f"Worker: {self.ending}.")
        if self.attempts > 1:
            sentences.append(f"Attempts: {self.attempts}.")
        if self.attempts:
            sentences.append(f"Tokens: {self.spend}.")
        return " ".join(sentences)


def with_labels(name: str, labels: tuple[str, ...]) -> str:
    return name + "".join(f" [{label}]" for label in labels)


class _ImportedResult(Model):
    """One line of a file that --imported names."""

    task: Text
    arm: Text
    repetition: int = 1
    verdict: Literal["PASS", "FAIL", "UNKNOWN"]
    scripted: bool = False
    seconds: NonNegativeFloat | None = Field(default=None, allow_inf_nan=False)
    input_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    cost_usd: NonNegativeFloat | None = Field(default=None, allow_inf_nan=False)


def row_for_trial(plan: ReplayPlan, status: TrialStatus) -> TrialRow:
    """Build a trial's row. It describes the graded attempt, or else the last attempt."""
    trial = status.trial
    outcome = status.outcome()
    scripted = plan.get_arm(trial.arm).scripted
    attempt = status.graded_attempt
    if attempt is None and status.attempts:
        attempt = status.attempts[-1]
    work = attempt.work if attempt else None
    if not all(candidate.trusted for candidate in status.attempts):
        basis = Basis.IMPORTED
    elif scripted:
        basis = Basis.REHEARSAL
    else:
        basis = Basis.OBSERVED
    return TrialRow(
        task=trial.task,
        arm=trial.arm,
        repetition=trial.repetition,
        verdict=outcome.verdict,
        code=outcome.code,
        summary=outcome.summary,
        basis=basis,
        scripted=scripted,
        attempts=len(status.attempts),
        ending=work.code if work else None,
        seconds=work.seconds if work else None,
        spend=status.spend,
        patch=str(attempt.patch_file) if attempt and work and work.patch_sha256 else None,
    )


def read_imported_rows(plan: ReplayPlan, paths: list[Path]) -> list[TrialRow]:
    """Read results from elsewhere. They must be separate arms, so that no observed figure includes an imported one."""
    rows: dict[tuple[str, str, int], TrialRow] = {}
    planned_tasks = {task.id for task in plan.tasks}
    planned_arms = {trial.arm for trial in plan.trials}
    first_spellings: dict[str, str] = {}
    for path in paths:
        for result in files.read_rows(_ImportedResult, path, _ERROR_CODE):
            if result.task not in planned_tasks:
                raise RollproofError(_ERROR_CODE, f"{path}: the plan has no task {result.task!r}.")
            if result.arm in planned_arms:
                message = f"{path}: {result.arm!r} is an arm that runs here. Give the imported arm another name."
                raise RollproofError(_ERROR_CODE, message)
            normalized_arm = unicodedata.normalize("NFKC", result.arm).casefold().rstrip(".")
            first_spelling = first_spellings.setdefault(normalized_arm, result.arm)
            if first_spelling != result.arm:
                advice = "If so, spell them the same way. If not, give them clearly different names."
                raise RollproofError(
                    _ERROR_CODE, f"{path}: are {first_spelling!a} and {result.arm!a} one arm? {advice}"
                )
            row = _row_for_import(result, path)
            key = (row.task, row.arm, row.repetition)
            if key in rows:
                raise RollproofError(_ERROR_CODE, f"{path}: {row.name} is listed twice. Number the repetitions.")
            rows[key] = row
    return list(rows.values())


def _row_for_import(result: _ImportedResult, path: Path) -> TrialRow:
    return TrialRow(
        task=result.task,
        arm=result.arm,
        repetition=result.repetition,
        verdict=Verdict(result.verdict),
        code="IMPORTED",
        summary=f"From {path.name}.",
        basis=Basis.IMPORTED,
        scripted=result.scripted,
        attempts=1,
        seconds=result.seconds,
        spend=Spend(
            input_tokens=result.input_tokens or 0,
            output_tokens=result.output_tokens or 0,
            complete=result.input_tokens is not None and result.output_tokens is not None,
            cost_usd=result.cost_usd,
        ),
    )
