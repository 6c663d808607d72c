"""Compare a server's tools with an earlier list of them. This module does no I/O.

A change is breaking if a caller that worked before may fail: an input accepts less, a result may hold more or
guarantees less, or a tool is less safe than it claimed. A change that cannot be shown to be harmless is breaking.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, starmap
from typing import Any

from rollproof_evidence.text import list_some
from rollproof_playbooks.mcp_schema import fields
from rollproof_playbooks.mcp_schema.fields import SchemaField
from rollproof_playbooks.surface_details import Difference, DifferenceKind

# The value of each hint for a tool that does not set it. Each default is also the less safe value.
_HINT_DEFAULTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_MAX_CHOICE_COMPARISONS = 1_000_000
DESCRIPTION_CHANGED = "the description changed"
_REQUIRED_WITH_DEFAULT = "the field is now required, but has a default"


def compare_tool_lists(before: Sequence[dict[str, Any]], after: Sequence[dict[str, Any]]) -> list[Difference]:
    """Return every difference between two lists of tools, sorted by path."""
    old = {tool["name"]: tool for tool in before}
    new = {tool["name"]: tool for tool in after}
    differences = []
    for name in old.keys() | new.keys():
        if name not in new:
            differences.append(Difference(path=name, kind=DifferenceKind.BREAKING, what="the tool was removed"))
        elif name not in old:
            differences.append(Difference(path=name, kind=DifferenceKind.ADDITIVE, what="the tool was added"))
        elif json.dumps(old[name]) != json.dumps(new[name]):
            differences += _compare_tools(old[name], new[name])
    return sorted(differences, key=lambda difference: (difference.path, difference.kind, difference.what))


def read_hint(tool: dict[str, Any], hint: str) -> object:
    annotations = tool.get("annotations")
    value = annotations.get(hint) if isinstance(annotations, dict) else None
    return _HINT_DEFAULTS.get(hint) if value is None else value


def _compare_tools(old: dict[str, Any], new: dict[str, Any]) -> Iterator[Difference]:
    name = new["name"]
    if any(old.get(key) != new.get(key) for key in ("title", "description")):
        yield Difference(path=name, kind=DifferenceKind.WORDING, what=DESCRIPTION_CHANGED)
    for hint, default in _HINT_DEFAULTS.items():
        new_value = read_hint(new, hint)
        if read_hint(old, hint) != new_value:
            kind = DifferenceKind.BREAKING if new_value == default else DifferenceKind.ADDITIVE
            yield Difference(path=name, kind=kind, what=f"{hint} is now {str(new_value).lower()}")
    old_fields = fields.flatten_tool(old)
    new_fields = fields.flatten_tool(new)
    differences = list(_compare_field_tables(old_fields, new_fields))
    broken = [found.path for found in differences if found.kind is DifferenceKind.BREAKING]
    yield from differences
    for path in _find_narrowed_unions(old_fields, new_fields):
        if not any(is_inside(other, path) for other in broken):
            what = (
                "allows a new kind of value"
                if new_fields[path].is_output
                else "no longer takes one of its kinds of value"
            )
            yield Difference(path=path, kind=DifferenceKind.BREAKING, what=f"the field {what}")


def is_inside(path: str, outer: str) -> bool:
    """Tell whether a path is `outer`, or names something inside it."""
    rest = path.removeprefix(outer)
    is_result = outer.endswith(fields.OUTPUT_SEPARATOR)
    return path.startswith(outer) and (not rest or is_result or rest.startswith((".", "[]", fields.OUTPUT_SEPARATOR)))


def _find_narrowed_unions(old: dict[str, SchemaField], new: dict[str, SchemaField]) -> Iterator[str]:
    """Yield each outermost union in which a kind of value has lost its match. Pooled fields cannot show that."""
    in_union: set[str] = set()
    for path, field in old.items():  # A field comes after its parent.
        if field.parent in in_union:
            in_union.add(path)
        elif path in new and (field.is_union or new[path].is_union):
            in_union.add(path)
            if not _are_all_matched(field.split(), new[path].split(), is_output=field.is_output):
                yield path


def _are_all_matched(old: list[dict[str, SchemaField]], new: list[dict[str, SchemaField]], *, is_output: bool) -> bool:
    """Each old kind of input needs a new one that takes it, and each new kind of result an old one that allows it."""
    needing, offered = (new, old) if is_output else (old, new)
    for index, table in enumerate(needing):
        nearest_first = chain(offered[index:], reversed(offered[:index]))
        pairs = ((other, table) if is_output else (table, other) for other in nearest_first)
        if not any(starmap(_is_compatible, pairs)):
            return False
    return True


def _is_compatible(old: dict[str, SchemaField], new: dict[str, SchemaField]) -> bool:
    if any(found.kind is DifferenceKind.BREAKING for found in _compare_field_tables(old, new)):
        return False
    return next(_find_narrowed_unions(old, new), None) is None


def _compare_field_tables(old: dict[str, SchemaField], new: dict[str, SchemaField]) -> Iterator[Difference]:
    """Compare all fields of a tool. The fields inside an added or removed field are not listed separately."""
    for path, field in old.items():
        if path in new:
            for kind, what in _compare_fields(field, new[path]):
                yield Difference(path=path, kind=kind, what=what)
        elif not field.parent or field.parent in new:
            yield Difference(path=path, kind=DifferenceKind.BREAKING, what="the field was removed")
    for path, field in new.items():
        if path not in old and (not field.parent or field.parent in old):
            # An array that had no schema for its items accepted any item.
            restricts_items = path.endswith("[]") and "array" in (old[field.parent].types or ("array",))
            if not field.is_output and field.required and "default" in field.constraints:
                yield Difference(path=path, kind=DifferenceKind.WARNING, what=_REQUIRED_WITH_DEFAULT)
            elif not field.is_output and (field.required or restricts_items):
                what = "the field was added, and callers must satisfy it"
                yield Difference(path=path, kind=DifferenceKind.BREAKING, what=what)
            else:
                yield Difference(path=path, kind=DifferenceKind.ADDITIVE, what="the field was added")


def _compare_fields(old: SchemaField, new: SchemaField) -> Iterator[tuple[DifferenceKind, str]]:
    """Yield the kind and description of each change to one field. A stricter input or a looser output is breaking."""
    stricter = DifferenceKind.ADDITIVE if new.is_output else DifferenceKind.BREAKING
    looser = DifferenceKind.BREAKING if new.is_output else DifferenceKind.ADDITIVE
    if new.required and not old.required:
        has_default = not new.is_output and "default" in new.constraints
        yield (
            (DifferenceKind.WARNING, _REQUIRED_WITH_DEFAULT) if has_default else (stricter, "the field is now required")
        )
    if choices := _describe_new_choice(old.alternatives, new.alternatives):
        yield stricter, f"either {choices} is now required"
    if choices := _describe_new_choice(new.alternatives, old.alternatives):
        yield looser, f"either {choices} is no longer required"
    if old.required and not new.required:
        yield looser, "the field is now optional"
    for noun, old_allowed, new_allowed in (
        ("types", _with_integer(old.types), _with_integer(new.types)),
        ("values", old.values, new.values),
    ):
        if _allows_more(old_allowed, new_allowed):
            yield stricter, f"the field allows fewer {noun}"
        if _allows_more(new_allowed, old_allowed):
            yield looser, f"the field allows more {noun}"
    for keyword in sorted(old.constraints.keys() | new.constraints.keys()):
        old_value = old.constraints.get(keyword)
        new_value = new.constraints.get(keyword)
        if old_value == new_value:
            continue
        is_looser = _is_looser(keyword, old_value, new_value)
        if is_looser is None:
            kind = DifferenceKind.BREAKING
        elif is_looser:
            kind = looser
        else:
            kind = stricter
        yield kind, f"the field's {keyword} changed"
    if old.wording != new.wording:
        yield DifferenceKind.WORDING, DESCRIPTION_CHANGED


def _describe_new_choice(old: frozenset[frozenset[str]], new: frozenset[frozenset[str]]) -> str:
    """Describe an either/or requirement that an old value may not meet. A field that all need is reported alone."""
    always = frozenset.intersection(*new) if new else frozenset()
    choices = {required - always for required in new}
    unmet = old - new
    is_too_large = len(unmet) * len(choices) > _MAX_CHOICE_COMPARISONS
    if not choices or (not is_too_large and all(any(choice <= required for choice in choices) for required in unmet)):
        return ""
    return list_some(sorted(" with ".join(sorted(choice)) for choice in choices), separator=" or ")


def _with_integer(types: frozenset[str] | None) -> frozenset[str] | None:
    """Add "integer" to types that include "number", because every integer is a number."""
    return types | {"integer"} if types and "number" in types else types


def _allows_more(first: frozenset[str] | None, second: frozenset[str] | None) -> bool:
    """Return whether `first` allows something that `second` does not. None allows everything."""
    if second is None:
        return False
    return first is None or not first <= second


def _is_looser(keyword: str, old: Any, new: Any) -> bool | None:
    """Return whether a changed constraint became looser, or None if it is not clearly looser or stricter."""
    if keyword == "default":
        return None
    if old is None or new is None:
        return new is None
    if isinstance(old, int | float) and isinstance(new, int | float) and keyword in _UPPER_BOUNDS + _LOWER_BOUNDS:
        return (new > old) == (keyword in _UPPER_BOUNDS)
    return None
