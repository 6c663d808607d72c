"""From rows to what they show. No I/O. One model feeds the terminal, the JSON and the page.

- The task is the unit. Repetitions of one task are alike, so they sharpen its rate and do not add to the count.
- An UNKNOWN trial is neither a pass nor a failure.
- One arm ranks above another only if a sign test over tasks says so, allowing for the number of pairs; all their trials
  are graded; and neither is scripted or imported.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean, median
from typing import Literal

from rollproof_evidence.model import Model
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.replay.report import statistics
from rollproof_playbooks.replay.report.rows import TrialRow, with_labels
from rollproof_playbooks.replay.trials import ledger
from rollproof_playbooks.replay.trials.ledger import Spend
from rollproof_playbooks.replay.trials.plan import ReplayPlan, TrialBudget

ARM_COLUMNS = ("Passes", "Rate", "95% interval", "Median time", "Tokens", "Cost")
PAIR_COLUMNS = ("Pair", "Tasks won", "Lost", "Tied", "p", "Finding")


class PassTally(Model):
    passes: int
    graded: int
    trials: int

    @property
    def rate(self) -> float:
        return self.passes / self.graded

    def __str__(self) -> str:
        open_ones = self.trials - self.graded
        return f"{self.passes}/{self.graded}" + f" (+{open_ones} unknown)" * bool(open_ones)


class ArmSummary(PassTally):
    name: str
    scripted: bool
    labels: tuple[str, ...]
    by_task: dict[str, PassTally]
    pass_rate: float | None
    """The mean over tasks."""
    interval: tuple[float, float] | None
    median_seconds: float | None
    tokens: int | None
    spend: Spend
    cost_usd: float | None

    @property
    def title(self) -> str:
        return with_labels(self.name, self.labels)

    @property
    def cells(self) -> tuple[str, ...]:
        """One for each of COLUMNS."""
        cost = self.cost_usd
        return (
            str(self),
            "unknown" if self.pass_rate is None else f"{self.pass_rate:.0%}",
            "{:.0%} to {:.0%}".format(*self.interval) if self.interval else "unknown",
            "unknown" if self.median_seconds is None else f"{self.median_seconds:,.1f} s",
            str(self.spend),
            "unknown" if cost is None else f"${cost:,.2f}" if cost >= 0.1 else f"${cost:.4f}",
        )


class ArmComparison(Model):
    """Over the tasks on which both arms have a grade."""

    first: str
    second: str
    wins: int
    losses: int
    ties: int
    p_value: float
    better: str | None
    doubt: str | None
    """Why neither is known to be better."""

    @property
    def finding(self) -> str:
        return self.doubt or f"{self.better} ranks above {self.second if self.better == self.first else self.first}"

    @property
    def cells(self) -> tuple[str, ...]:
        """One for each of PAIR_COLUMNS."""
        figures = (self.wins, self.losses, self.ties, f"{self.p_value:.2g}")
        return (f"{self.first} against {self.second}", *map(str, figures), self.finding)


class ReplayReport(Model):
    format: Literal["rollproof-replay-report"] = "rollproof-replay-report"
    verdict: Verdict
    """PASS says that every trial has a grade, whichever it is."""
    code: str
    summary: str
    plan: str
    budget: TrialBudget
    scripted: bool
    ranked: bool
    ranking: str
    arms: tuple[ArmSummary, ...]
    pairs: tuple[ArmComparison, ...]
    tasks: tuple[str, ...]
    not_runnable: dict[str, str]
    trials: tuple[TrialRow, ...]


def summarize(plan: ReplayPlan, rows: Sequence[TrialRow]) -> ReplayReport:
    by_arm: dict[str, list[TrialRow]] = defaultdict(list)
    for row in rows:
        by_arm[row.arm].append(row)
    arms = [_summarize_arm(name, own) for name, own in by_arm.items()]
    pairs = [_compare_arms(*both, len(arms) * (len(arms) - 1) // 2) for both in combinations(arms, 2)]
    whole, ranked = _tally(rows), [pair for pair in pairs if pair.better]
    complete = bool(rows) and whole.graded == whole.trials
    doubts = ", and ".join(dict.fromkeys(pair.doubt for pair in pairs if pair.doubt)) or "there are not two to compare"
    ranking = " ".join(f"{pair.finding}." for pair in ranked) or f"The data cannot rank the arms: {doubts}."
    return ReplayReport(
        verdict=Verdict.PASS if complete else Verdict.UNKNOWN,
        code="COMPLETE" if complete else "INCOMPLETE",
        summary=f"{whole.graded} of {whole.trials} trials are graded.",
        plan=plan.digest,
        budget=plan.budget,
        scripted=any(arm.scripted for arm in arms),
        ranked=bool(ranked),
        ranking=ranking,
        arms=tuple(arms),
        pairs=tuple(pairs),
        tasks=tuple(dict.fromkeys(row.task for row in rows)),
        not_runnable=list_not_runnable(plan),
        trials=tuple(rows),
    )


def list_not_runnable(plan: ReplayPlan) -> dict[str, str]:
    tasks = {f"task {task.id}": task.reason for task in plan.tasks if task.reason}
    return tasks | {f"arm {arm.name}": arm.reason for arm in plan.arms if arm.reason}


def _tally(rows: Sequence[TrialRow]) -> PassTally:
    verdicts = [row.verdict for row in rows]
    passes = verdicts.count(Verdict.PASS)
    return PassTally(passes=passes, graded=passes + verdicts.count(Verdict.FAIL), trials=len(rows))


def _summarize_arm(name: str, rows: Sequence[TrialRow]) -> ArmSummary:
    grouped: dict[str, list[TrialRow]] = defaultdict(list)
    for row in rows:
        grouped[row.task].append(row)
    by_task = {task: _tally(own) for task, own in grouped.items()}
    rates = [tally.rate for tally in by_task.values() if tally.graded]
    times = [row.seconds for row in rows if row.seconds is not None and row.verdict is not Verdict.UNKNOWN]
    spend = ledger.sum_spend(row.spend for row in rows)
    return ArmSummary(
        **_tally(rows).model_dump(),
        name=name,
        scripted=any(row.scripted for row in rows),
        labels=tuple(dict.fromkeys(label for row in rows for label in row.labels)),
        by_task=by_task,
        pass_rate=fmean(rates) if rates else None,
        interval=statistics.wilson_interval(fmean(rates), len(rates)) if rates else None,
        median_seconds=median(times) if times else None,
        tokens=spend.tokens,
        spend=spend,
        cost_usd=spend.cost_usd,
    )


def _compare_arms(first: ArmSummary, second: ArmSummary, pairs: int) -> ArmComparison:
    both = ((one, second.by_task.get(task)) for task, one in first.by_task.items())
    leads = [one.rate - other.rate for one, other in both if other and one.graded and other.graded]
    wins, losses = sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
    chance, better, doubt = statistics.sign_test(wins, losses), None, None
    if first.scripted or second.scripted:
        doubt = "a scripted model says nothing of a real one"
    elif first.labels or second.labels:
        doubt = "some figures are imported-unverified"
    elif first.graded < first.trials or second.graded < second.trials:
        doubt = "some trials have no grade"
    elif chance * pairs >= statistics.ALPHA:
        doubt = "chance could explain the difference"
    else:
        better = first.name if wins > losses else second.name
    return ArmComparison(
        first=first.name,
        second=second.name,
        wins=wins,
        losses=losses,
        ties=len(leads) - wins - losses,
        p_value=chance,
        better=better,
        doubt=doubt,
    )
