"""A plan, which lists every trial and everything that decides what a trial may spend.

A person authorizes the digest of the plan's JSON, so the names, defaults and enum values of these models' fields
must not change.
"""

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
    """Where the readings of an account's usage windows come from."""

    CLAUDE = "claude get_usage"
    CODEX = "codex account/rateLimits/read"
    COMMAND = "command"


class Arm(Model):
    """A worker profile that the plan compares with the others."""

    name: str
    provider: str
    model: str | None = None
    profile_digest: str
    source: WindowSource | None = None
    """Where the arm's readings come from. With no source, only the token budget limits the arm's spend."""
    source_command: str | None = None
    said_to_have_no_windows: bool = False
    """Whether the plan was made with --windows ARM=none."""
    on_loopback: bool
    scripted: bool
    price: TokenPrice | None = None
    runnable: bool
    reason: str | None = None
    """Why it is not runnable."""


class PlannedTask(Model):
    id: str
    pin: str
    """The digest of the task's pin."""
    runnable: bool
    reason: str | None = None
    """Why it is not runnable."""


class TrialBudget(Model):
    """The limits for each trial. They are the same for every arm."""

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
        return next(planned.pin for planned in self.tasks if planned.id == task)

    @property
    def scripted(self) -> bool:
        return any(arm.scripted and arm.runnable for arm in self.arms)

    @property
    def folder(self) -> Path:
        """The folder for the plan and its results, unless the user names other places."""
        return home.data_dir() / "replay" / "plans" / self.digest[:16]


def load_plan(path: Path) -> ReplayPlan:
    plan = files.load(ReplayPlan, path, "BAD_PLAN")
    if plan.digest != plan.content_digest():
        raise RollproofError("PLAN_CHANGED", f"{path} was edited after it was made. Make it again with replay.plan.")
    return plan


def load_authorized_plan(path: Path, digest: str | None) -> ReplayPlan:
    """Load a plan to run it. `digest` is the value of --authorize, and must be the plan's digest."""
    plan = load_plan(path)
    if (digest or "").strip().lower().removeprefix("sha256:") != plan.digest:
        problem = "That digest is not this plan's" if digest else "A run spends from the arms' accounts"
        raise RollproofError("NOT_AUTHORIZED", f"{problem}. Give --authorize the digest that replay.plan printed.")
    if not plan.trials:
        raise UnobservableError("NOTHING_TO_RUN", f"{path} has no task or no arm that can run.")
    return plan


def order_trials(tasks: Sequence[str], arms: Sequence[str], repetitions: int) -> tuple[PlannedTrial, ...]:
    """List the trials. A task's arms run back to back, and the first arm rotates with each task and repetition."""
    trials: list[PlannedTrial] = []
    for repetition in range(repetitions):
        for task_index, task in enumerate(tasks):
            for position in range(len(arms)):
                arm = arms[(task_index + repetition + position) % len(arms)]
                trials.append(PlannedTrial(number=len(trials) + 1, task=task, arm=arm, repetition=repetition + 1))
    return tuple(trials)


@dataclass(frozen=True)
class PlanShard:
    """Part `index` of a plan that is split into `count` parts."""

    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        index, _, count = (part.strip() for part in text.partition("/"))
        if not (index.isdecimal() and count.isdecimal() and len(text) < 20 and 1 <= int(index) <= int(count)):
            raise RollproofError("BAD_CALL", f"--shard: expected I/N with I from 1 to N, such as 2/4, found {text!r}.")
        return cls(int(index), int(count))

    def select(self, trials: Sequence[PlannedTrial]) -> list[PlannedTrial]:
        """Return this shard's consecutive part of the trials.

        The arms of one task and repetition stay together, so that trials that are compared run on the same machine.
        """
        groups: dict[tuple[str, int], list[PlannedTrial]] = {}
        for trial in trials:
            groups.setdefault((trial.task, trial.repetition), []).append(trial)
        selected = []
        for position, group in enumerate(groups.values()):
            if position * self.count // len(groups) == self.index - 1:
                selected += group
        return selected
