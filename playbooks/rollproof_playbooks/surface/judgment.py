"""Whether a surface has what is required of it, and breaks nothing that was not declared. No I/O."""

from rollproof_evidence.model import Model
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.playbook.model import Schema
from rollproof_playbooks.rollout.outcome import Outcome
from rollproof_playbooks.surface import fields
from rollproof_playbooks.surface.difference import HINT_DEFAULTS, Difference, Kind
from rollproof_playbooks.surface.snapshot import Snapshot


class Judged(Model):
    server_version: str | None
    protocol: str
    tools: tuple[str, ...]
    missing: tuple[str, ...]
    changes: tuple[Difference, ...]


def judge(now: Snapshot, wanted: Schema, changes: list[Difference] | None = None) -> Outcome:
    """`changes` are those from an earlier surface, where there is one."""
    tools, missing = [tool["name"] for tool in now.tools], missing_from(now, wanted)
    compared, changes = changes is not None, changes or []
    breaks = [c for c in changes if c.kind is Kind.BREAKING and not _is_declared(c.path, wanted.allow_breaking)]
    details = Judged(
        server_version=now.server_version,
        protocol=now.protocol,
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
    counts = ", ".join(f"{count} {kind}" for kind in Kind if (count := sum(c.kind is kind for c in changes)))
    return Outcome(Verdict.PASS, "SCHEMA_OK", summary + (f" Changes: {counts or 'none'}." if compared else ""), details)


def missing_from(now: Snapshot, wanted: Schema) -> list[str]:
    tools = {tool["name"]: tool for tool in now.tools}
    paths = {*tools, *(path for tool in now.tools for path in fields.of_tool(tool))}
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
    return any(path == each or path.startswith((f"{each}.", f"{each}[]", each + fields.OUTPUT)) for each in declared)
