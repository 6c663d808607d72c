"""Showing replay's plans, trials and reports in the terminal."""

from collections.abc import Sequence

from rollproof_evidence.text import count_of, list_some, plain_text
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.replay.report import summary as summaries
from rollproof_playbooks.replay.report.rows import SCRIPTED_LABEL, TrialRow, with_labels
from rollproof_playbooks.replay.report.summary import ARM_COLUMNS, PAIR_COLUMNS, ReplayReport
from rollproof_playbooks.replay.trials.plan import Arm, ReplayPlan
from rollproof_runtime.providers.registry import PROGRAMS

_MAX_LISTED = 20


def show_plan(screen: Screen, plan: ReplayPlan) -> None:
    arms = [arm for arm in plan.arms if arm.runnable]
    tasks = [task for task in plan.tasks if task.runnable]
    factors = (count_of(len(tasks), "task"), count_of(len(arms), "arm"), count_of(plan.repetitions, "repetition"))
    screen.say(f"{count_of(len(plan.trials), 'trial')}: {' x '.join(factors)}.")
    tokens = f" and {plan.budget.tokens:,} tokens" if plan.budget.tokens else ""
    screen.say(f"Each trial may take {plan.budget.seconds:g} s{tokens}.")
    for arm in arms:
        title = with_labels(arm.name, (SCRIPTED_LABEL,) if arm.scripted else ())
        screen.say(f"  {title}: {arm.provider}, limited by {_describe_limit(arm, plan.guard.limits)}.")
    _show_not_runnable(screen, summaries.list_not_runnable(plan))


def show_trial(screen: Screen, row: TrialRow) -> None:
    screen.row(row.verdict, with_labels(row.name, row.labels), row.description)


def show_report(screen: Screen, report: ReplayReport) -> None:
    _show_table(screen, [("Arm", *ARM_COLUMNS), *((arm.title, *arm.cells) for arm in report.arms)])
    by_task = [(task, *(str(arm.by_task.get(task, "-")) for arm in report.arms)) for task in report.tasks]
    _show_table(screen, [("Task", *(arm.title for arm in report.arms)), *by_task])
    if report.pairs:
        _show_table(screen, [PAIR_COLUMNS, *(pair.cells for pair in report.pairs)])
    ungraded = [row for row in report.trials if row.verdict is Verdict.UNKNOWN and row.attempts]
    for row in ungraded[:_MAX_LISTED]:
        show_trial(screen, row)
    _show_not_runnable(screen, report.not_runnable)
    screen.say(report.ranking)
    screen.row(report.verdict, "report", report.summary)


def _describe_limit(arm: Arm, window_limits: dict[str, float]) -> str:
    """Say what limits an arm's spend."""
    if arm.source:
        limits = ", ".join(f"{name} {percent:g}%" for name, percent in window_limits.items())
        return f"windows from `{arm.source_command or arm.source}` ({limits})"
    return "the token budget" if PROGRAMS[arm.provider].reports_live_usage else "the time budget"


def _show_not_runnable(screen: Screen, reasons: dict[str, str]) -> None:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names_by_reason.setdefault(reason, []).append(name)
    for reason, names in names_by_reason.items():
        screen.say(f"Not runnable: {list_some(names, _MAX_LISTED)}. {reason}")


def _show_table(screen: Screen, rows: Sequence[Sequence[str]]) -> None:
    cells = [[" ".join(plain_text(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        screen.say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    screen.say()
