"""Print a report about one server."""

import shlex
import shutil
import textwrap

from rollproof_evidence.text import list_some, truncate
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.screen import Screen
from rollproof_playbooks.cli.server_reports.content import FindingGroup, ServerReport, ToolTable

_MAX_CHANGES = 200
_MAX_LINES_IN_A_GROUP = 5
_MAX_NAME_WIDTH = 44
_CELL_WIDTH = 11
_INDENT = " " * 9


def show(screen: Screen, report: ServerReport) -> None:
    screen.say(report.title)
    if report.table and report.table.rows and report.table.hosts:
        _show_table(screen, report.table)
    for host, lines in report.alterations.items():
        screen.say(f"\nAltered by {host}")
        for line in lines[:_MAX_LINES_IN_A_GROUP]:
            _say_wrapped(screen, line)
        _say_rest(screen, len(lines) - _MAX_LINES_IN_A_GROUP)
    for group in sorted(report.group_findings(), key=lambda group: group.label == "error"):  # Errors stay on screen.
        _show_group(screen, group)
    screen.say()
    changes = sorted(report.changes, key=lambda change: change.kind != "breaking")
    for change in changes[:_MAX_CHANGES]:
        screen.row(change.kind, f"{change.path}:", change.what, depth=1)
    _say_rest(screen, len(changes) - _MAX_CHANGES)
    for item in report.items:
        screen.row(item.verdict, item.name, item.summary, depth=1)
    result = report.result
    code = "" if result.verdict is Verdict.PASS else f" [{result.code}]"
    screen.row(result.verdict, report.task, f"{result.summary}{code}")


def _show_table(screen: Screen, table: ToolTable) -> None:
    tools, remark = table.select_rows()
    labels = [truncate(" ".join(tool.split()), _MAX_NAME_WIDTH) for tool in tools]
    width = max(map(len, (table.title, *labels))) + 2
    screen.say()
    screen.cells([table.title.ljust(width), *(host.ljust(_CELL_WIDTH) for host in table.hosts)])
    for tool, label in zip(tools, labels, strict=True):
        screen.cells([label.ljust(width), *(cell.ljust(_CELL_WIDTH) for cell in table.rows[tool])])
    if remark:
        screen.say(remark)


def _show_group(screen: Screen, group: FindingGroup) -> None:
    screen.say()
    screen.row(group.label, group.rule, "")
    causes = list(group.places_by_cause.items())
    for cause, places in causes[:_MAX_LINES_IN_A_GROUP]:
        _say_wrapped(screen, list_some(places, separator="; "))
        _say_wrapped(screen, cause, "  ")
    _say_rest(screen, sum(len(places) for _, places in causes[_MAX_LINES_IN_A_GROUP:]))
    _say_wrapped(screen, f"Fix: {group.fix}")
    if group.waiver:
        screen.say(f"{_INDENT}To waive it: --allow {shlex.quote(group.waiver)}")


def _say_wrapped(screen: Screen, text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    first = _INDENT + indent
    screen.say(
        textwrap.fill(text, width, initial_indent=first, subsequent_indent=f"{_INDENT}  ", break_on_hyphens=False)
    )


def _say_rest(screen: Screen, count: int) -> None:
    if count > 0:
        screen.say(f"{_INDENT}And {count:,} more, which --json lists.")
