"""A plan: every trial, and all that decides what a trial may spend. Its digest is what a person authorizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

from rollproof_evidence import home
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.model import Model
from rollproof_playbooks.replay import files
from rollproof_playbooks.replay.files import DigestedModel
from rollproof_playbooks.replay.trials.ledger import TokenPrice
from rollproof_playbooks.replay.trials.windows import WindowGuard

MAX_TRIALS = 100_000


class WindowSource(StrEnum):
    CLAUDE = "claude get_usage"
    CODEX = "codex account/rateLimits/read"
    COMMAND = "command"


class Arm(Model):
    name: str
    provider: str
    model: str | None = None
    profile_digest: str
    source: WindowSource | None = None
    """Of the readings. With none, the token budget is all that bounds it."""
    source_command: str | None = None
    said_to_have_no_windows: bool = False
    on_loopback: bool
    scripted: bool
    price: TokenPrice | None = None
    runnable: bool
    reason: str | None = None


class PlannedTask(Model):
    id: str
    pin: str
    runnable: bool
    reason: str | None = None


class TrialBudget(Model):
    """For each trial, of every arm."""

    seconds: float
    tokens: int | None = None


class PlannedTrial(Model):
    number: int
    task: str
    arm: str
    repetition: int

    def __str__(self) -> str:
        return f"{self.task}/{self.arm}/{self.repetition}"


class ReplayPlan(DigestedModel):
    format: Literal["rollproof-replay-plan"] = "rollproof-replay-plan"
    version: Literal[1]
    manifest: str
    config: str | None = None
    tasks: tuple[PlannedTask, ...]
    arms: tuple[Arm, ...]
    repetitions: int
    budget: TrialBudget
    guard: WindowGuard
    follow_ups: tuple[str, ...] = ()
    trials: tuple[PlannedTrial, ...]

    def get_arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    def pin_digest(self, task: str) -> str:
        return next(each.pin for each in self.tasks if each.id == task)

    @property
    def scripted(self) -> bool:
        return any(arm.scripted and arm.runnable for arm in self.arms)

    @property
    def folder(self) -> Path:
        """Where it and its results are kept, unless the user names other places."""
        return home.data_dir() / "replay" / "plans" / self.digest[:16]


def load_plan(path: Path) -> ReplayPlan:
    plan = files.load(ReplayPlan, path, "BAD_PLAN")
    if plan.digest != plan.content_digest():
        raise RollproofError("PLAN_CHANGED", f"{path} was edited after it was made. Make it again with replay.plan.")
    return plan


def load_authorized_plan(path: Path, digest: str | None) -> ReplayPlan:
    plan = load_plan(path)
    if (digest or "").strip().lower().removeprefix("sha256:") != plan.digest:
        problem = "That is not this plan's digest" if digest else "A run spends from the arms' accounts"
        raise RollproofError("NOT_AUTHORIZED", f"{problem}. Give --authorize the digest that replay.plan printed.")
    if not plan.trials:
        raise UnobservableError("NOTHING_TO_RUN", f"{path} has no task or no arm that can run.")
    return plan


def order_trials(tasks: Sequence[str], arms: Sequence[str], repetitions: int) -> tuple[PlannedTrial, ...]:
    """A task's arms run back to back. Which goes first turns from task to task, and from repetition to repetition."""
    rows = (
        (task, arms[(index + repetition + place) % len(arms)], repetition + 1)
        for repetition in range(repetitions)
        for index, task in enumerate(tasks)
        for place in range(len(arms))
    )
    return tuple(PlannedTrial(number=n, task=task, arm=arm, repetition=r) for n, (task, arm, r) in enumerate(rows, 1))


@dataclass(frozen=True)
class PlanShard:
    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        index, _, count = (part.strip() for part in text.partition("/"))
        if not (index.isdecimal() and count.isdecimal() and len(text) < 20 and 1 <= int(index) <= int(count)):
            raise RollproofError("BAD_CALL", f"--shard: expected I/N with I from 1 to N, such as 2/4, found {text!r}.")
        return cls(int(index), int(count))

    def select(self, trials: Sequence[PlannedTrial]) -> list[PlannedTrial]:
        """A stretch of the plan. The arms of one task and repetition stay together, so a pair shares its machine."""
        blocks = {block: n for n, block in enumerate(dict.fromkeys((t.task, t.repetition) for t in trials))}
        return [t for t in trials if blocks[t.task, t.repetition] * self.count // len(blocks) == self.index - 1]
