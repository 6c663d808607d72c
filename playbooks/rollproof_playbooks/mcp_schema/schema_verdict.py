"""Judge whether a surface has everything required and no undeclared breaking change. This module does no I/O."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rollproof_evidence.text import count_of, list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.details import Difference, DifferenceKind, SchemaDetails
from rollproof_playbooks.mcp_schema import difference, fields
from rollproof_playbooks.mcp_schema.difference import HINT_DEFAULTS
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.servers import SchemaSettings


def judge(current: Snapshot, settings: SchemaSettings, earlier: Sequence[Snapshot] = ()) -> Outcome:
    """Check the current surface against the playbook's requirements, and against each earlier surface."""
    missing = find_missing(current, settings)
    changes = list(dict.fromkeys(change for snapshot in earlier for change in compare_snapshots(snapshot, current)))
    undeclared = [
        change
        for change in changes
        if change.kind is DifferenceKind.BREAKING and not _is_declared(change.path, settings.allow_breaking)
    ]
    details = SchemaDetails(
        server_version=current.server_version,
        protocol=current.protocol,
        speaks_legacy=current.speaks_legacy,
        tools=tuple(tool["name"] for tool in current.tools),
        missing=tuple(missing),
        changes=tuple(changes),
    )
    if missing:
        return Outcome(Verdict.FAIL, "SCHEMA_MISSING", f"Not advertised: {', '.join(missing)}.", details)
    if undeclared:
        examples = list_some((f"{change.path}: {change.what}" for change in undeclared), separator="; ")
        summary = f"{count_of(len(undeclared), 'undeclared breaking change')}: {examples}."
        return Outcome(Verdict.FAIL, "SCHEMA_BREAKING", summary, details)
    summary = count_of(len(current.tools), "tool")
    summary += ", with all that is required." if settings.require or settings.annotations else "."
    if earlier:
        summary += f" Changes: {_format_counts(changes)}."
    return Outcome(Verdict.PASS, "SCHEMA_OK", summary, details)


def find_missing(current: Snapshot, settings: SchemaSettings) -> list[str]:
    """Return the required tools, fields and hints that are missing under any handshake that the server accepts."""
    missing = _find_missing_in(current.tools, settings)
    if current.legacy_tools is not None:
        missing += _find_missing_in(current.legacy_tools, settings)
    return list(dict.fromkeys(missing))


def compare_snapshots(before: Snapshot, current: Snapshot) -> list[Difference]:
    changes = difference.compare_tool_lists(before.tools, current.tools)
    if before.speaks_legacy and current.speaks_legacy is False:
        changes.append(
            Difference(path="initialize", kind=DifferenceKind.BREAKING, what="the older handshake is refused")
        )
    elif before.legacy_tools is not None or current.legacy_tools is not None:
        changes += difference.compare_tool_lists(before.for_legacy_hosts, current.for_legacy_hosts)
    return changes


def _find_missing_in(tools: Sequence[dict[str, Any]], settings: SchemaSettings) -> list[str]:
    tools_by_name = {tool["name"]: tool for tool in tools}
    paths = {*tools_by_name, *(path for tool in tools for path in fields.flatten_tool(tool))}
    paths |= {path.replace("[]", "") for path in paths}
    missing = [path for path in settings.require if path not in paths]
    for name, hints in settings.annotations.items():
        tool = tools_by_name.get(name)
        for hint, value in hints.items():
            if tool is None or tool.get("annotations", {}).get(hint, HINT_DEFAULTS.get(hint)) != value:
                missing.append(f"{name} with {hint}: {str(value).lower()}")
    return missing


def _format_counts(changes: Sequence[Difference]) -> str:
    counts = Counter(change.kind for change in changes)
    return ", ".join(f"{counts[kind]} {kind}" for kind in DifferenceKind if counts[kind]) or "none"


def _is_declared(path: str, declared: tuple[str, ...]) -> bool:
    """Return whether `path` is one of the declared paths, or is inside one of them."""
    return any(
        path == prefix or path.startswith((f"{prefix}.", f"{prefix}[]", prefix + fields.OUTPUT_SEPARATOR))
        for prefix in declared
    )
