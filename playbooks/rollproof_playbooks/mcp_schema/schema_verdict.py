"""Judge a surface against the playbook's requirements, its earlier surfaces and the lint. No I/O.

1. Everything that is required must be there.
2. No change may be breaking, unless it is declared.
3. Alone, any error of the lint fails. Before the merge, only one that is new does.
4. After a reload, the lint only lists. A new answer that a client cannot read at all still fails.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from rollproof_evidence.text import count_of, list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.details import SchemaDetails
from rollproof_playbooks.mcp_schema import comparison, difference, fields
from rollproof_playbooks.mcp_schema.lint import findings as lint
from rollproof_playbooks.mcp_schema.snapshot import ProblemKind, Snapshot
from rollproof_playbooks.outcome import CombinedResult, Outcome
from rollproof_playbooks.playbook.servers import SchemaSettings
from rollproof_playbooks.surface_details import Difference, DifferenceKind, Level, LintFinding
from rollproof_runtime.client import errors
from rollproof_runtime.client.exchange import PROMPT_PREFIX, RESOURCE_PREFIX

_MAX_EXPLAINED = 10


class Stage(Enum):
    ALONE = auto()
    BEFORE_MERGE = auto()
    AFTER_RELOAD = auto()


class SchemaVerdict(NamedTuple):
    verdict: Verdict
    code: str
    summary: str
    details: SchemaDetails

    def to_outcome(self) -> Outcome:
        return Outcome(self.verdict, self.code, self.summary, self.details)


def judge(current: Snapshot, settings: SchemaSettings, earlier: Sequence[Snapshot], stage: Stage) -> SchemaVerdict:
    changes = (change for before in earlier for change in comparison.compare_snapshots(before, current))
    not_compared = (part for before in earlier for part in comparison.list_not_compared(before, current))
    details = SchemaDetails(
        server_version=current.server_version,
        protocol=current.protocol,
        speaks_legacy=current.speaks_legacy,
        tools=tuple(sorted(tool["name"] for tool in current.tools)),
        prompts=tuple(sorted(prompt["name"] for prompt in current.prompts or ())),
        resources=tuple(sorted(resource["uri"] for resource in current.resources or ())),
        resource_templates=tuple(sorted(template["uriTemplate"] for template in current.resource_templates or ())),
        missing=tuple(find_missing(current, settings)),
        changes=tuple(dict.fromkeys(changes)),
        not_compared=tuple(dict.fromkeys(not_compared)),
        findings=tuple(lint.lint(current, settings, () if stage is Stage.ALONE else earlier)),
    )
    if problems := _list_problems(current, earlier, details, settings, stage):
        summary = " ".join(problem.summary for problem in problems)
        return SchemaVerdict(problems[0].verdict, problems[0].code, summary, details)
    summary = current.describe() + (", with all that is required." if settings.require or settings.annotations else ".")
    if earlier:
        summary += f" Changes: {_count_changes(details.changes)}."
    if details.not_compared:
        summary += f" Not compared: {', '.join(details.not_compared)}."
    if details.findings:
        summary += f" Lint: {_count_findings(details.findings)}."
    return SchemaVerdict(Verdict.PASS, "SCHEMA_OK", summary, details)


def find_missing(current: Snapshot, settings: SchemaSettings) -> list[str]:
    """Return what is required, and is missing under any handshake that the server accepts."""
    others = {f"capability:{name}" for name in comparison.list_capabilities(current.capabilities or {})}
    others.update(RESOURCE_PREFIX + resource["uri"] for resource in current.resources or ())
    others.update(RESOURCE_PREFIX + template["uriTemplate"] for template in current.resource_templates or ())
    for prompt in current.prompts or ():
        path = PROMPT_PREFIX + prompt["name"]
        others.update([path, *(f"{path}.{name}" for name in comparison.index_prompt_arguments(prompt))])
    required = [path for path in settings.require if path not in others]
    missing = _find_missing_in(current.tools, required, settings)
    if current.legacy_tools is not None:
        missing += _find_missing_in(current.legacy_tools, required, settings)
    return list(dict.fromkeys(missing))


def is_declared(path: str, declared: Sequence[str]) -> bool:
    """Return whether `path` is one of the declared paths, or is inside one. A resource's URI may end in *."""
    if path.startswith(RESOURCE_PREFIX):
        return path in declared or any(entry.endswith("*") and path.startswith(entry[:-1]) for entry in declared)
    return any(difference.is_inside(path, entry) for entry in declared)


def list_undeclared(changes: Sequence[Difference], settings: SchemaSettings) -> list[Difference]:
    return [
        change
        for change in changes
        if change.kind is DifferenceKind.BREAKING and not is_declared(change.path, settings.allow_breaking)
    ]


def explain_failure(details: SchemaDetails, settings: SchemaSettings) -> list[str]:
    """Return a line for each of the first few things that stop a change, with what to do about it."""
    lines = [
        f"{finding.tool or 'The server'}, at {finding.path}: {finding.message} "
        f"To waive it, add {finding.waiver} to schema.allow."
        for finding in details.findings
        if finding.is_blocking
    ][:_MAX_EXPLAINED]
    if undeclared := list_undeclared(details.changes, settings):
        paths = list_some(dict.fromkeys(change.path for change in undeclared), _MAX_EXPLAINED)
        lines.append(f"If it is meant to break its callers, declare that in schema.allowBreaking: {paths}")
    return lines


def _list_problems(
    current: Snapshot, earlier: Sequence[Snapshot], details: SchemaDetails, settings: SchemaSettings, stage: Stage
) -> list[CombinedResult]:
    problems = []
    blocking = [finding for finding in details.findings if finding.is_blocking]
    if stage is Stage.AFTER_RELOAD:
        if earlier and earlier[0].capabilities is None:  # It recorded only tools, so nothing else is known to be new.
            blocking = [found for found in blocking if found.tool in details.tools or found.path == "tools/list"]
        timed_out = {problem.path for problem in current.problems if problem.kind is ProblemKind.NO_ANSWER}
        if unanswered := [finding.path for finding in blocking if finding.path in timed_out]:
            return [
                CombinedResult(Verdict.UNKNOWN, errors.SERVER_UNREACHABLE, f"No answer to {list_some(unanswered)}.")
            ]
        blocking = list(filter(lint.is_unreadable, blocking))
    if details.missing:
        problems.append(
            CombinedResult(Verdict.FAIL, "SCHEMA_MISSING", f"Not advertised: {', '.join(details.missing)}.")
        )
    if undeclared := list_undeclared(details.changes, settings):
        examples = list_some((f"{change.path}: {change.what}" for change in undeclared), separator="; ")
        summary = f"{count_of(len(undeclared), 'undeclared breaking change')}: {examples}."
        problems.append(CombinedResult(Verdict.FAIL, "SCHEMA_BREAKING", summary))
    if blocking:
        code = errors.PROTOCOL_ERROR if any(map(lint.is_unreadable, blocking)) else "SCHEMA_LINT"
        noun = "new lint error" if blocking[0].is_new else "lint error"
        examples = list_some((f"{finding.waiver} at {finding.path}" for finding in blocking), separator="; ")
        problems.append(CombinedResult(Verdict.FAIL, code, f"{count_of(len(blocking), noun)}: {examples}."))
    return problems


def _find_missing_in(tools: Sequence[dict[str, Any]], required: list[str], settings: SchemaSettings) -> list[str]:
    tools_by_name = {tool["name"]: tool for tool in tools}
    with_fields = [tool for tool in tools if any(path.startswith(tool["name"]) for path in required)]
    paths = {*tools_by_name, *(path for tool in with_fields for path in fields.flatten_tool(tool))}
    paths |= {path.replace("[]", "") for path in paths}
    missing = [path for path in required if path not in paths]
    for name, hints in settings.annotations.items():
        tool = tools_by_name.get(name)
        for hint, value in hints.items():
            if tool is None or difference.read_hint(tool, hint) != value:
                missing.append(f"{name} with {hint}: {str(value).lower()}")
    return missing


def _count_changes(changes: Sequence[Difference]) -> str:
    counts = Counter(change.kind for change in changes)
    return ", ".join(f"{counts[kind]} {kind}" for kind in DifferenceKind if counts[kind]) or "none"


def _count_findings(findings: Sequence[LintFinding]) -> str:
    counts: Counter[str] = Counter()
    for finding in findings:
        if finding.level is Level.ERROR and not finding.is_blocking:
            counts["waived error" if finding.waived else "earlier error"] += 1
        else:
            counts[finding.level] += 1
    return ", ".join(count_of(count, noun) for noun, count in counts.items())
