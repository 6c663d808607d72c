"""How one surface differs from an earlier one. No I/O.

A change breaks if a caller that worked may now fail: an input takes less, a result may hold more
or promise less, or a tool is less safe than it said. What cannot be shown harmless counts as breaking.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from rollproof_playbooks.details import Difference, DifferenceKind
from rollproof_playbooks.mcp_schema import fields
from rollproof_playbooks.mcp_schema.fields import SchemaField

# What each hint is taken to be where a tool gives none, which is also its less safe value.
HINT_DEFAULTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")


def compare_tool_lists(before: Sequence[dict[str, Any]], after: Sequence[dict[str, Any]]) -> list[Difference]:
    old, new = ({tool["name"]: tool for tool in tools} for tools in (before, after))
    found = [(name, DifferenceKind.BREAKING, "the tool is gone") for name in old if name not in new]
    found += [(name, DifferenceKind.ADDITIVE, "a new tool") for name in new if name not in old]
    for name in old.keys() & new.keys():
        found += _compare_tools(old[name], new[name])
    return [Difference(path=path, kind=kind, what=what) for path, kind, what in sorted(found)]


def _compare_tools(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, DifferenceKind, str]]:
    name = new["name"]
    if any(old.get(key) != new.get(key) for key in ("title", "description")):
        yield name, DifferenceKind.WORDING, "its description changed"
    for hint, default in HINT_DEFAULTS.items():
        was, now = (tool.get("annotations", {}).get(hint, default) for tool in (old, new))
        if was != now:
            yield (
                name,
                DifferenceKind.BREAKING if now == default else DifferenceKind.ADDITIVE,
                f"{hint} is now {str(now).lower()}",
            )
    before, after = fields.flatten_tool(old), fields.flatten_tool(new)
    for path, field in before.items():
        if path in after:
            yield from ((path, kind, what) for kind, what in _compare_fields(field, after[path]))
        elif not field.parent or field.parent in after:
            yield path, DifferenceKind.BREAKING, "it is gone"
    for path, field in after.items():
        if path not in before and (not field.parent or field.parent in before):
            was_any_array = path.endswith("[]") and "array" in (before[field.parent].types or ("array",))
            if not field.is_output and (field.required or was_any_array):
                yield path, DifferenceKind.BREAKING, "it is new, and callers must meet it"
            else:
                yield path, DifferenceKind.ADDITIVE, "it is new"


def _compare_fields(old: SchemaField, new: SchemaField) -> Iterator[tuple[DifferenceKind, str]]:
    stricter, looser = (
        (DifferenceKind.ADDITIVE, DifferenceKind.BREAKING)
        if new.is_output
        else (DifferenceKind.BREAKING, DifferenceKind.ADDITIVE)
    )
    if old.required != new.required:
        yield (stricter, "it is now required") if new.required else (looser, "it is now optional")
    for what, was, now in (
        ("types", _with_integer(old.types), _with_integer(new.types)),
        ("values", old.values, new.values),
    ):
        if now is not None and (was is None or was - now):
            yield stricter, f"it allows fewer {what}"
        if was is not None and (now is None or now - was):
            yield looser, f"it allows more {what}"
    for key in sorted(old.limits.keys() | new.limits.keys()):
        before, after = old.limits.get(key), new.limits.get(key)
        if before != after:
            is_looser = _is_looser(key, before, after)
            yield (
                DifferenceKind.BREAKING if is_looser is None else looser if is_looser else stricter,
                f"its {key} changed",
            )
    if old.wording != new.wording:
        yield DifferenceKind.WORDING, "its description changed"


def _with_integer(types: frozenset[str] | None) -> frozenset[str] | None:
    return types | {"integer"} if types and "number" in types else types


def _is_looser(key: str, was: Any, now: Any) -> bool | None:
    """None where neither can be said."""
    if key == "default":
        return None
    if was is None or now is None:
        return now is None
    if isinstance(was, int | float) and isinstance(now, int | float) and key in _UPPER_BOUNDS + _LOWER_BOUNDS:
        return (now > was) == (key in _UPPER_BOUNDS)
    return None
