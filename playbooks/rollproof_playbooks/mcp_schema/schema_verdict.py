"""Whether a surface has what is required of it, and breaks nothing that was not declared. No I/O."""

from collections.abc import Sequence
from typing import Any

from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.details import Difference, DifferenceKind, SchemaDetails
from rollproof_playbooks.mcp_schema import difference, fields
from rollproof_playbooks.mcp_schema.difference import HINT_DEFAULTS
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.playbook.model import SchemaSettings


def judge(now: Snapshot, wanted: SchemaSettings, earlier: Sequence[Snapshot] = ()) -> Outcome:
    tools, missing = [tool["name"] for tool in now.tools], find_missing(now, wanted)
    changes = list(dict.fromkeys(change for each in earlier for change in _compare_snapshots(each, now)))
    breaks = [
        c for c in changes if c.kind is DifferenceKind.BREAKING and not _is_declared(c.path, wanted.allow_breaking)
    ]
    details = SchemaDetails(
        server_version=now.server_version,
        protocol=now.protocol,
        speaks_legacy=now.speaks_legacy,
        tools=tuple(tools),
        missing=tuple(missing),
        changes=tuple(changes),
    )
    if missing:
        return Outcome(Verdict.FAIL, "SCHEMA_MISSING", f"Not advertised: {', '.join(missing)}.", details)
    if breaks:
        listed = "; ".join(f"{change.path}: {change.what}" for change in breaks[:5])
        return Outcome(Verdict.FAIL, "SCHEMA_BREAKING", f"{len(breaks)} undeclared breaking: {listed}.", details)
    summary = f"{len(tools)} tool{'s' * (len(tools) != 1)}"
    summary += ", with all that is required." if wanted.require or wanted.annotations else "."
    counts = ", ".join(f"{count} {kind}" for kind in DifferenceKind if (count := sum(c.kind is kind for c in changes)))
    return Outcome(Verdict.PASS, "SCHEMA_OK", summary + (f" Changes: {counts or 'none'}." if earlier else ""), details)


def find_missing(now: Snapshot, wanted: SchemaSettings) -> list[str]:
    """What is required must be there in each era that the server speaks."""
    eras = [now.tools] if now.legacy_tools is None else [now.tools, now.legacy_tools]
    return list(dict.fromkeys(path for tools in eras for path in _find_missing_in(tools, wanted)))


def _compare_snapshots(before: Snapshot, now: Snapshot) -> list[Difference]:
    changes = difference.compare_tool_lists(before.tools, now.tools)
    if before.speaks_legacy and now.speaks_legacy is False:
        changes.append(
            Difference(path="initialize", kind=DifferenceKind.BREAKING, what="the older handshake is refused")
        )
    elif before.legacy_tools is not None or now.legacy_tools is not None:
        changes += difference.compare_tool_lists(before.for_legacy_hosts, now.for_legacy_hosts)
    return changes


def _find_missing_in(listed: Sequence[dict[str, Any]], wanted: SchemaSettings) -> list[str]:
    tools = {tool["name"]: tool for tool in listed}
    paths = {*tools, *(path for tool in listed for path in fields.flatten_tool(tool))}
    paths |= {path.replace("[]", "") for path in paths}
    missing = [path for path in wanted.require if path not in paths]
    missing += [
        f"{name} with {hint}: {str(value).lower()}"
        for name, hints in wanted.annotations.items()
        for hint, value in hints.items()
        if name not in tools or tools[name].get("annotations", {}).get(hint, HINT_DEFAULTS.get(hint)) != value
    ]
    return missing


def _is_declared(path: str, declared: tuple[str, ...]) -> bool:
    return any(
        path == each or path.startswith((f"{each}.", f"{each}[]", each + fields.OUTPUT_SEPARATOR)) for each in declared
    )
