"""Plans, trials and reports as text."""

from collections.abc import Sequence

from rollproof_evidence.text import plain_text
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.replay.report import summary as summaries
from rollproof_playbooks.replay.report.rows import SCRIPTED_LABEL, TrialRow, with_labels
from rollproof_playbooks.replay.report.summary import ARM_COLUMNS, PAIR_COLUMNS, ReplayReport
from rollproof_playbooks.replay.trials.plan import ReplayPlan
from rollproof_runtime.providers.programs import PROGRAMS

_LISTED = 20


def show_plan(screen: Screen, plan: ReplayPlan) -> None:
    tokens = f" and {plan.budget.tokens:,} tokens" if plan.budget.tokens else ""
    arms = [arm for arm in plan.arms if arm.runnable]
    tasks = sum(task.runnable for task in plan.tasks)
    factors = (_count(tasks, "task"), _count(len(arms), "arm"), _count(plan.repetitions, "repetition"))
    screen.say(f"{_count(len(plan.trials), 'trial')}: {' x '.join(factors)}.")
    screen.say(f"Each may take {plan.budget.seconds:g} s{tokens}.")
    limits = ", ".join(f"{name} {percent:g}%" for name, percent in plan.guard.limits.items())
    for arm in arms:
        bound = "the token budget" if PROGRAMS[arm.provider].counts_as_it_goes else "the time budget"
        if arm.source:
            bound = f"windows from `{arm.source_command or arm.source}` ({limits})"
        screen.say(f"  {arm.name}{f' [{SCRIPTED_LABEL}]' * arm.scripted}: {arm.provider}, held to {bound}.")
    _show_not_runnable(screen, summaries.list_not_runnable(plan))


def show_trial(screen: Screen, row: TrialRow) -> None:
    screen.row(row.verdict, with_labels(row.name, row.labels), row.description)


def show_report(screen: Screen, report: ReplayReport) -> None:
    _table(screen, [("Arm", *ARM_COLUMNS), *((arm.title, *arm.cells) for arm in report.arms)])
    by_task = [(task, *(str(arm.by_task.get(task, "-")) for arm in report.arms)) for task in report.tasks]
    _table(screen, [("Task", *(arm.title for arm in report.arms)), *by_task])
    if report.pairs:
        _table(screen, [PAIR_COLUMNS, *(pair.cells for pair in report.pairs)])
    for row in [row for row in report.trials if row.verdict is Verdict.UNKNOWN and row.attempts][:_LISTED]:
        show_trial(screen, row)
    _show_not_runnable(screen, report.not_runnable)
    screen.say(report.ranking)
    screen.row(report.verdict, "report", report.summary)


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _show_not_runnable(screen: Screen, reasons: dict[str, str]) -> None:
    grouped: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        grouped.setdefault(reason, []).append(name)
    for reason, names in grouped.items():
        more = f" and {len(names) - _LISTED} more" if names[_LISTED:] else ""
        screen.say(f"Not runnable: {', '.join(names[:_LISTED])}{more}. {reason}")


def _table(screen: Screen, rows: Sequence[Sequence[str]]) -> None:
    cells = [[" ".join(plain_text(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        screen.say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    screen.say()
