"""Describe how a host has changed a tool on its way to the model. No I/O.

A prefix on the name, `_` for `-`, and anything that only adds to a schema are not changes.
"""

from collections.abc import Iterator
from typing import Any

from rollproof_evidence.text import list_some
from rollproof_playbooks.e2e.relay.markers import ShownTool
from rollproof_playbooks.mcp_schema import subschemas
from rollproof_playbooks.mcp_schema.lint.schemas import VALUE_CONSTRAINTS, is_telling
from rollproof_playbooks.mcp_schema.subschemas import Subschema


def describe_changes(listed: dict[str, Any], shown: ShownTool) -> tuple[str, ...]:
    changes = []
    if not shown.name.replace("-", "_").endswith(listed["name"].replace("-", "_")):
        changes.append("renamed")
    description = listed["description"]
    if isinstance(description, str) and description.strip() not in shown.description:
        changes.append(f"description cut from {len(description):,} to {len(shown.description):,} characters")
    fields_by_change: dict[str, list[str]] = {}
    shown_nodes = {part.path: part.node for part in subschemas.walk(shown.schema)}
    for part in subschemas.walk(listed.get("inputSchema")):
        field = ".".join(word for word in part.path if word != "properties")
        for change in _compare(part, shown_nodes):
            fields_by_change.setdefault(change, []).append(field)
    for change, fields in fields_by_change.items():
        changes.append(f"{change}: {list_some(filter(None, fields))}" if any(fields) else change)
    return tuple(changes)


def _compare(part: Subschema, shown_nodes: dict[tuple[str, ...], Any]) -> Iterator[str]:
    if part.path not in shown_nodes:
        if part.keyword == "properties" and part.path[:-2] in shown_nodes:
            yield "field removed"
        return
    old = part.node
    new = shown_nodes[part.path]
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if old != new and part.keyword not in subschemas.TAKES_A_BOOLEAN:
            yield f"now of type {new.get('type', 'any') if isinstance(new, dict) else 'any'}"
        return
    removed = [keyword for keyword in old if keyword not in new and is_telling(keyword, old[keyword])]
    yield from (f"{keyword} removed" for keyword in removed if keyword in VALUE_CONSTRAINTS)
    yield from (f"{keyword} flattened" for keyword in removed if keyword in ("anyOf", "oneOf", "allOf"))
    if "description" in removed and old["description"]:
        yield "description removed"
    if ("type" in old or not part.path) and _list_types(old) != _list_types(new):
        yield "type changed" if "type" in old else "type added"
    if "items" in new and "items" not in old:
        yield "items are now strings" if new["items"] == {"type": "string"} else "items added"
    if old.get("additionalProperties", False) is not False and new.get("additionalProperties") is False:
        yield "closed to other properties"


def _list_types(node: dict[str, Any]) -> set[str]:
    types = node.get("type", [])
    return set(map(str, types if isinstance(types, list) else [types])) - {"null"}
