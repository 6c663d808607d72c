"""Summarizing trial rows as a report. No I/O. The terminal, the JSON and the page all show the same model.

- The task is the unit. Repetitions of one task are alike, so they refine its rate but are not extra samples.
- An UNKNOWN trial is neither a pass nor a failure.
- One arm ranks above another only if a sign test over tasks says so, allowing for the number of pairs; all their trials
  are graded; and neither is scripted or imported.
"""

import math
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
    """How many of some trials are graded, and how many passed."""

    passes: int
    graded: int
    trials: int

    @property
    def rate(self) -> float:
        return self.passes / self.graded

    def __str__(self) -> str:
        text = f"{self.passes}/{self.graded}"
        ungraded = self.trials - self.graded
        return f"{text} (+{ungraded} unknown)" if ungraded else text


class ArmSummary(PassTally):
    name: str
    scripted: bool
    labels: tuple[str, ...]
    by_task: dict[str, PassTally]
    pass_rate: float | None
    """The mean of the tasks' pass rates."""
    interval: tuple[float, float] | None
    median_seconds: float | None
    tokens: int | None
    spend: Spend
    cost_usd: float | None

    @property
    def title(self) -> str:
        return with_labels(self.name, self.labels)

    @property
    def rate_text(self) -> str:
        return "unknown" if self.pass_rate is None else f"{self.pass_rate:.0%}"

    @property
    def interval_text(self) -> str:
        if self.interval is None:
            return "unknown"
        low, high = self.interval
        return f"{low:.0%} to {high:.0%}"

    @property
    def cells(self) -> tuple[str, ...]:
        """The arm's text for each of ARM_COLUMNS."""
        median_time = "unknown" if self.median_seconds is None else f"{self.median_seconds:,.1f} s"
        return (
            str(self),
            self.rate_text,
            self.interval_text,
            median_time,
            str(self.spend),
            _format_cost(self.cost_usd),
        )


class ArmComparison(Model):
    """A comparison of two arms, over the tasks on which both have a grade."""

    first: str
    second: str
    wins: int
    losses: int
    ties: int
    p_value: float
    better: str | None
    doubt: str | None
    """Why neither arm is known to be better."""

    @property
    def finding(self) -> str:
        if self.doubt:
            return self.doubt
        worse = self.second if self.better == self.first else self.first
        return f"{self.better} ranks above {worse}"

    @property
    def cells(self) -> tuple[str, ...]:
        """The comparison's text for each of PAIR_COLUMNS."""
        figures = (self.wins, self.losses, self.ties, f"{self.p_value:.2g}")
        return (f"{self.first} against {self.second}", *map(str, figures), self.finding)


class ReplayReport(Model):
    format: Literal["rollproof-replay-report"] = "rollproof-replay-report"
    verdict: Verdict
    """PASS means that every trial has a grade, whether that grade is a pass or a failure."""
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
    arms = [_summarize_arm(name, arm_rows) for name, arm_rows in by_arm.items()]
    pair_count = math.comb(len(arms), 2)
    pairs = [_compare_arms(first, second, pair_count) for first, second in combinations(arms, 2)]
    overall = _tally(rows)
    complete = bool(rows) and overall.graded == overall.trials
    return ReplayReport(
        verdict=Verdict.PASS if complete else Verdict.UNKNOWN,
        code="COMPLETE" if complete else "INCOMPLETE",
        summary=f"{overall.graded} of {overall.trials} trials are graded.",
        plan=plan.digest,
        budget=plan.budget,
        scripted=any(arm.scripted for arm in arms),
        ranked=any(pair.better for pair in pairs),
        ranking=_describe_ranking(pairs),
        arms=tuple(arms),
        pairs=tuple(pairs),
        tasks=tuple(dict.fromkeys(row.task for row in rows)),
        not_runnable=list_not_runnable(plan),
        trials=tuple(rows),
    )


def list_not_runnable(plan: ReplayPlan) -> dict[str, str]:
    """Return the reason for each task and arm that cannot run."""
    tasks = {f"task {task.id}": task.reason for task in plan.tasks if task.reason}
    return tasks | {f"arm {arm.name}": arm.reason for arm in plan.arms if arm.reason}


def _format_cost(cost_usd: float | None) -> str:
    if cost_usd is None:
        return "unknown"
    return f"${cost_usd:,.2f}" if cost_usd >= 0.1 else f"${cost_usd:.4f}"


def _describe_ranking(pairs: Sequence[ArmComparison]) -> str:
    findings = [f"{pair.finding}." for pair in pairs if pair.better]
    if findings:
        return " ".join(findings)
    doubts = ", and ".join(dict.fromkeys(pair.doubt for pair in pairs if pair.doubt))
    return f"The data cannot rank the arms: {doubts or 'there are fewer than two arms'}."


def _tally(rows: Sequence[TrialRow]) -> PassTally:
    verdicts = [row.verdict for row in rows]
    passes = verdicts.count(Verdict.PASS)
    return PassTally(passes=passes, graded=passes + verdicts.count(Verdict.FAIL), trials=len(rows))


def _summarize_arm(name: str, rows: Sequence[TrialRow]) -> ArmSummary:
    grouped: dict[str, list[TrialRow]] = defaultdict(list)
    for row in rows:
        grouped[row.task].append(row)
    by_task = {task: _tally(task_rows) for task, task_rows in grouped.items()}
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


def _compare_arms(first: ArmSummary, second: ArmSummary, pair_count: int) -> ArmComparison:
    """Compare two arms with a sign test over tasks, with a Bonferroni correction for `pair_count` comparisons."""
    leads = []
    for task, first_tally in first.by_task.items():
        second_tally = second.by_task.get(task)
        if second_tally and first_tally.graded and second_tally.graded:
            leads.append(first_tally.rate - second_tally.rate)
    wins = sum(lead > 0 for lead in leads)
    losses = sum(lead < 0 for lead in leads)
    p_value = statistics.sign_test(wins, losses)
    better = None
    doubt = None
    if first.scripted or second.scripted:
        doubt = "a scripted model says nothing about a real one"
    elif first.labels or second.labels:
        doubt = "some figures are imported-unverified"
    elif first.graded < first.trials or second.graded < second.trials:
        doubt = "some trials have no grade"
    elif p_value * pair_count >= statistics.ALPHA:
        doubt = "chance could explain the difference"
    else:
        better = first.name if wins > losses else second.name
    return ArmComparison(
        first=first.name,
        second=second.name,
        wins=wins,
        losses=losses,
        ties=len(leads) - wins - losses,
        p_value=p_value,
        better=better,
        doubt=doubt,
    )
