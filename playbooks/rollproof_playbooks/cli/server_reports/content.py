"""What a report about one server holds, in every format. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.mcp_schema.lint.rules import load_rules
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.surface_details import Difference, Effect, HostReport, LintFinding, ToolStatus

LOST = "lost"
_MAX_ROWS = 60


@dataclass(frozen=True)
class ToolTable:
    title: str
    hosts: Sequence[str]
    rows: Mapping[str, Sequence[str]]
    """Each tool's status in each host."""

    def select_rows(self) -> tuple[list[str], str]:
        """Return the tools to show, and a sentence about the others. A long table shows the worst."""
        if len(self.rows) <= _MAX_ROWS:
            return list(self.rows), ""
        worst_first = sorted(
            self.rows, key=lambda tool: [cell not in self.rows[tool] for cell in ("dropped", "altered")]
        )
        return worst_first[:_MAX_ROWS], f"{len(self.rows) - _MAX_ROWS:,} more tools are left out here. --json has them."


@dataclass(frozen=True)
class FindingGroup:
    """The findings of one rule and level."""

    label: str
    rule: str
    places_by_cause: dict[str, list[str]]
    fix: str
    waiver: str | None
    """The value for --allow, if the findings fail the task."""


@dataclass(frozen=True)
class ServerReport:
    task: str
    result: Item
    title: str = ""
    table: ToolTable | None = None
    findings: Sequence[LintFinding] = ()
    findings_fail: bool = False
    """Whether an error among the findings fails the task, or only explains what a host did."""
    changes: Sequence[Difference] = ()
    undeclared: Sequence[Difference] = ()
    items: Sequence[Item] = ()
    """The result of each host, or of each call."""
    alterations: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What each host has changed, a line for each tool."""

    def group_findings(self) -> list[FindingGroup]:
        groups: dict[tuple[str, str], FindingGroup] = {}
        for finding in self.findings:
            label = "waived" if finding.waived else str(finding.level)
            fix = load_rules()[finding.rule].fix.format()
            waiver = finding.waiver if self.findings_fail and finding.is_blocking else None
            group = groups.setdefault((label, finding.rule), FindingGroup(label, finding.rule, {}, fix, waiver))
            place = f"{finding.tool}: {finding.path}" if finding.tool is not None else finding.path
            group.places_by_cause.setdefault(finding.message.removesuffix(f" Fix: {fix}"), []).append(place)
        return list(groups.values())


def predict_table(tools: Sequence[str], hosts: Sequence[str], findings: Sequence[LintFinding]) -> ToolTable:
    effects: dict[tuple[str | None, str], set[Effect]] = {}
    losing_hosts = set()
    for finding in findings:
        for host, effect in finding.effects.items():
            effects.setdefault((finding.tool, host), set()).add(effect)
            if effect.loses_server:
                losing_hosts.add(host)

    def predict(tool: str, host: str) -> str:
        if host in losing_hosts:
            return LOST
        found = effects.get((tool, host), set())
        if any(effect.loses_tool for effect in found):
            return ToolStatus.DROPPED
        return ToolStatus.ALTERED if Effect.ALTERED in found else ToolStatus.SHOWN

    return ToolTable("Predicted for", hosts, {tool: [predict(tool, host) for host in hosts] for tool in tools})


def build_observed_table(reports: Mapping[str, HostReport]) -> ToolTable:
    observed = {host: report for host, report in reports.items() if report.verdict is not Verdict.UNKNOWN}

    def describe(tool: str, report: HostReport) -> str:
        if not report.server_loaded:
            return LOST
        return report.tools[tool].status if tool in report.tools else "not listed"

    tools = sorted({tool for report in observed.values() for tool in report.tools})
    rows = {tool: [describe(tool, report) for report in observed.values()] for tool in tools}
    return ToolTable("Seen in", list(observed), rows)
