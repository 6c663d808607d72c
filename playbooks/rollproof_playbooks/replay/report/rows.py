"""One row for each trial: from the plan's records, or imported from elsewhere."""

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
from rollproof_playbooks.replay.trials.results import TrialStatus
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
    """How its worker ended."""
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
        return (SCRIPTED_LABEL,) * self.scripted + (str(self.basis),) * (self.basis is Basis.IMPORTED)

    @property
    def description(self) -> str:
        ending = f" Worker: {self.ending}." if self.ending not in (None, "COMPLETED", self.code) else ""
        attempts = f" Attempts: {self.attempts}." if self.attempts > 1 else ""
        return f"{self.summary}{ending}{attempts}" + f" Tokens: {self.spend}." * bool(self.attempts)


def with_labels(name: str, labels: tuple[str, ...]) -> str:
    return name + "".join(f" [{label}]" for label in labels)


class _ImportedResult(Model):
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
    trial, (verdict, code, summary) = status.trial, status.outcome()
    scripted = plan.get_arm(trial.arm).scripted
    last = status.decisive or next(reversed(status.attempts), None)
    work = last and last.work
    basis = Basis.REHEARSAL if scripted else Basis.OBSERVED
    return TrialRow(
        task=trial.task,
        arm=trial.arm,
        repetition=trial.repetition,
        verdict=verdict,
        code=code,
        summary=summary,
        basis=basis if all(attempt.trusted for attempt in status.attempts) else Basis.IMPORTED,
        scripted=scripted,
        attempts=len(status.attempts),
        ending=work.code if work else None,
        seconds=work.seconds if work else None,
        spend=status.spend,
        patch=str(last.patch_file) if last and work and work.patch_sha256 else None,
    )


def read_imported_rows(plan: ReplayPlan, paths: list[Path]) -> list[TrialRow]:
    """They are arms of their own, so that no figure of ours has one of theirs in it."""
    rows: dict[tuple[str, str, int], TrialRow] = {}
    tasks, arms = {task.id for task in plan.tasks}, {trial.arm for trial in plan.trials}
    spellings: dict[str, str] = {}
    for path in paths:
        for each in files.read_rows(_ImportedResult, path, _ERROR_CODE):
            if each.task not in tasks:
                raise RollproofError(_ERROR_CODE, f"{path}: the plan has no task {each.task!r}.")
            if each.arm in arms:
                raise RollproofError(
                    _ERROR_CODE, f"{path}: {each.arm!r} is an arm that runs here. Give it another name."
                )
            folded = unicodedata.normalize("NFKC", each.arm).casefold().rstrip(".")
            if (first := spellings.setdefault(folded, each.arm)) != each.arm:
                raise RollproofError(
                    _ERROR_CODE, f"{path}: are {first!a} and {each.arm!a} one arm? Spell them alike, or less so."
                )
            if (key := (each.task, each.arm, each.repetition)) in rows:
                raise RollproofError(
                    _ERROR_CODE, f"{path}: {'/'.join(map(str, key))} is there twice. Number the repetitions."
                )
            rows[key] = TrialRow(
                **each.model_dump(include={"task", "arm", "repetition", "verdict", "scripted", "seconds"}),
                code="IMPORTED",
                summary=f"From {path.name}.",
                basis=Basis.IMPORTED,
                attempts=1,
                spend=Spend(
                    input_tokens=each.input_tokens or 0,
                    output_tokens=each.output_tokens or 0,
                    complete=None not in (each.input_tokens, each.output_tokens),
                    cost_usd=each.cost_usd,
                ),
            )
    return list(rows.values())
