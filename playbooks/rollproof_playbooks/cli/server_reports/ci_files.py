"""Render a report about one server for CI. Everything that the server has said stays text. No I/O."""

import re
from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree

from rollproof_evidence.markdown import escape_text
from rollproof_evidence.text import list_some, plain_text
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.cli.server_reports.content import ServerReport
from rollproof_playbooks.outcome import Item

_MAX_ROWS = 200
_MAX_CELL_LENGTH = 1000
_JUNIT_TAGS = {Verdict.FAIL: "failure", Verdict.UNKNOWN: "error"}


def render_markdown(report: ServerReport) -> str:
    result = report.result
    lines = [f"### {result.verdict}: rollproof {report.task}", ""]
    lines += [f"{escape_text(text, _MAX_CELL_LENGTH)}\n" for text in (report.title, result.summary) if text]
    lines += _render_table(
        ("Result", "Of", "Summary"), [(item.verdict, item.name, item.summary) for item in report.items]
    )
    changes = sorted(report.changes, key=lambda change: change.kind != "breaking")
    lines += _render_table(("Change", "Path", "What"), [(change.kind, change.path, change.what) for change in changes])
    findings = [
        (group.label, group.rule, list_some(places, separator="; "), cause, group.fix)
        for group in report.group_findings()
        for cause, places in group.places_by_cause.items()
    ]
    lines += _render_table(("Level", "Rule", "Where", "Cause", "Fix"), findings)
    if report.table and report.table.hosts:
        tools, remark = report.table.select_rows()
        rows = [(tool, *report.table.rows[tool]) for tool in tools]
        lines += [*_render_table((report.table.title, *report.table.hosts), rows), remark]
    altered = [(host, line) for host, host_lines in report.alterations.items() for line in host_lines]
    lines += _render_table(("Altered by", "How"), altered)
    return "\n".join(lines).strip() + "\n"


def render_junit(report: ServerReport) -> bytes:
    """The first case is the task's own verdict, so the file has a failure exactly if the task did not pass."""
    suite = ElementTree.Element("testsuite", name=f"rollproof {report.task}")
    for group, item in _list_cases(report):
        name = _to_xml_text(item.name)
        case = ElementTree.SubElement(suite, "testcase", classname=f"{report.task}.{group}", name=name)
        summary = _to_xml_text(item.summary)
        if item.verdict is Verdict.PASS:
            ElementTree.SubElement(case, "system-out").text = summary
        elif report.result.verdict is Verdict.PASS:  # A host that is not installed, and was not asked for.
            ElementTree.SubElement(case, "skipped", message=summary)
        else:
            ElementTree.SubElement(case, _JUNIT_TAGS[item.verdict], type=item.code, message=summary).text = summary
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("tests", str(len(suite)))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    content: bytes = ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)
    return content + b"\n"


def _list_cases(report: ServerReport) -> Iterator[tuple[str, Item]]:
    yield "result", report.result
    yield from (("parts", item) for item in report.items)
    undeclared = set(report.undeclared)
    for change in report.changes:
        verdict = Verdict.FAIL if change in undeclared else Verdict.PASS
        yield (
            "changes",
            Item(name=change.path, verdict=verdict, code=change.kind, summary=f"{change.kind}: {change.what}"),
        )
    for finding in report.findings:
        verdict = Verdict.FAIL if report.findings_fail and finding.is_blocking else Verdict.PASS
        name = f"{finding.level} {finding.waiver} at {finding.path}"
        yield "lint", Item(name=name, verdict=verdict, code=finding.rule, summary=finding.message)


def _render_table(header: Sequence[str], rows: Sequence[Iterable[str]]) -> list[str]:
    if not rows:
        return []
    lines = [" | ".join(escape_text(cell, _MAX_CELL_LENGTH) for cell in row) for row in (header, *rows[:_MAX_ROWS])]
    lines.insert(1, " | ".join("---" for _ in header))
    remark = [f"And {len(rows) - _MAX_ROWS:,} more.", ""] if len(rows) > _MAX_ROWS else []
    return [*(f"| {line} |" for line in lines), "", *remark]


def _to_xml_text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "", plain_text(text))
