"""Flatten a tool's JSON Schemas into a table of fields, following $ref, anyOf, oneOf and allOf."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.mcp_schema import subschemas

OUTPUT_SEPARATOR = "->"
"""Separates a tool's name from a field of its result in a path. An input field follows a dot."""
_MAX_NODES = 200_000
_MAX_DEPTH = 200
_STRUCTURE_KEYWORDS = {
    "$ref",
    "$defs",
    "$schema",
    "$id",
    "definitions",
    "anyOf",
    "oneOf",
    "allOf",
    "properties",
    "items",
}
_COMPARED_KEYWORDS = {"type", "enum", "const", "required"}
_WORDING_KEYWORDS = {"title", "description", "examples", "$comment", "deprecated"}

_CONSTRAINTS_THAT_ALLOW_ALL: list[tuple[str, object]] = [
    ("additionalProperties", True),
    ("additionalProperties", {}),
    ("propertyNames", {"type": "string"}),
    ("uniqueItems", False),
    *((keyword, 0) for keyword in ("minLength", "minItems", "minProperties")),
]
_JSON_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}

_Node = dict[str, Any]


@dataclass(frozen=True)
class SchemaField:
    """One field of a tool's input or result."""

    parent: str
    """The path of the field that contains this field. It is empty for the root of a schema."""
    is_output: bool
    required: bool
    types: frozenset[str] | None
    """The allowed JSON types. None allows any type."""
    values: frozenset[str] | None
    """The allowed values, each as JSON. None allows any value."""
    constraints: dict[str, Any]
    """The remaining keywords, such as maxLength, pattern and default."""
    alternatives: frozenset[frozenset[str]]
    """For an object, the sets of properties of which a value must have at least one whole."""
    wording: str
    """The title, description and other keywords that only document the field, as JSON."""
    split: Callable[[], list[dict[str, "SchemaField"]]]
    """Returns a table for each kind of value that the field allows. The rest of this class pools them."""
    is_union: bool


def flatten_tool(tool: _Node) -> dict[str, SchemaField]:
    """Return a tool's input and result fields by path, such as `search.query` or `search->hits[].title`."""
    fields: dict[str, SchemaField] = {}
    for key, path in (("inputSchema", tool["name"]), ("outputSchema", tool["name"] + OUTPUT_SEPARATOR)):
        schema = tool.get(key)
        if isinstance(schema, dict):
            flattener = _Flattener(schema, fields, is_output=key == "outputSchema")
            flattener.add_field(path, parent="", nodes=[schema], required=True, open_refs=frozenset())
    return fields


class _Flattener:
    """A walk over one schema, which adds each field to `fields`."""

    def __init__(self, root: _Node, fields: dict[str, SchemaField], *, is_output: bool) -> None:
        self._root = root
        self._fields = fields
        self._is_output = is_output
        self._node_count = 0

    def add_field(self, path: str, parent: str, nodes: list[Any], required: bool, open_refs: frozenset[str]) -> None:
        """Add the field that any of `nodes` describes, and the fields inside it.

        `open_refs` holds the references that led here. They are not followed again, which ends a recursive schema.
        """
        if path.count(".") + path.count("[]") > _MAX_DEPTH:
            raise UnobservableError("SCHEMA_TOO_LARGE", f"{path[:100]} is nested over {_MAX_DEPTH} levels deep.")
        followed: set[str] = set()
        variants = [variant for node in nodes for variant in self._expand(node, open_refs, followed)]
        variants = list(map(_add_implied_type, variants))
        self._add_variants(path, parent, variants, required, open_refs | followed)

    def _split(self, path: str, kinds: list[list[_Node]], open_refs: frozenset[str]) -> list[dict[str, SchemaField]]:
        tables: list[dict[str, SchemaField]] = [{} for _ in kinds]
        for table, variants in zip(tables, kinds, strict=True):
            _Flattener(self._root, table, is_output=self._is_output)._add_variants(path, "", variants, True, open_refs)
        return tables

    def _add_variants(
        self, path: str, parent: str, variants: list[_Node], required: bool, open_refs: frozenset[str]
    ) -> None:
        non_null = [variant for variant in variants if variant.get("type") != "null"]
        kinds = _group_by_kind(non_null)
        objects_only = [variant for variant in variants if "object" in _as_list(variant.get("type", "object"))]
        self._fields[path] = SchemaField(
            parent=parent,
            is_output=self._is_output,
            required=required,
            types=_collect_types(variants),
            values=_collect_values(non_null),
            constraints=_collect_constraints(non_null),
            alternatives=frozenset(frozenset(map(str, _as_list(variant.get("required")))) for variant in objects_only),
            wording=_collect_wording(non_null),
            split=partial(self._split, path, kinds, open_refs),
            is_union=len(kinds) > 1,
        )
        prefix = path if path.endswith(OUTPUT_SEPARATOR) else f"{path}."
        objects = [variant for variant in variants if isinstance(variant.get("properties"), dict)]
        for name in dict.fromkeys(name for variant in objects for name in variant["properties"]):
            children = [variant["properties"][name] for variant in objects if name in variant["properties"]]
            is_required = all(name in _as_list(variant.get("required")) for variant in objects)
            self.add_field(f"{prefix}{name}", path, children, required=is_required, open_refs=open_refs)
        always_required = frozenset.intersection(*self._fields[path].alternatives or [frozenset()])
        for name in sorted(always_required.difference(*(variant["properties"] for variant in objects))):
            self.add_field(f"{prefix}{name}", path, [{}], required=True, open_refs=open_refs)
        items = [variant["items"] for variant in variants if isinstance(variant.get("items"), dict)]
        if items:
            self.add_field(f"{path}[]", path, items, required=False, open_refs=open_refs)

    def _expand(self, node: Any, open_refs: frozenset[str], followed: set[str]) -> Iterator[_Node]:
        """Yield the variants that a node allows, with no reference or combinator left in them.

        Each reference that is followed is added to `followed`.
        """
        self._node_count += 1
        if self._node_count > _MAX_NODES:
            raise UnobservableError("SCHEMA_TOO_LARGE", f"A schema expands to over {_MAX_NODES:,} nodes.")
        if not isinstance(node, dict):  # The schema `true` allows anything, and `false` allows nothing.
            yield {} if node else {"type": "nothing"}
            return
        # A value must match one alternative from each of these groups.
        groups = [[part] for part in _as_list(node.get("allOf"))]
        groups += [_as_list(node[key]) for key in ("anyOf", "oneOf") if key in node]
        reference = node.get("$ref")
        if isinstance(reference, str) and reference not in open_refs:
            followed.add(reference)
            open_refs |= {reference}
            groups.append([self._resolve(reference)])
        variants = [{key: value for key, value in node.items() if key not in ("$ref", "allOf", "anyOf", "oneOf")}]
        for group in groups:
            options = [option for alternative in group for option in self._expand(alternative, open_refs, followed)]
            self._node_count += len(variants) * len(options)
            variants = [_merge_schemas(variant, option) for variant in variants for option in options][:_MAX_NODES]
        yield from variants

    def _resolve(self, reference: str) -> Any:
        """Return the node that a $ref points to."""
        node = subschemas.resolve(self._root, reference)
        # A reference that is broken, or that points to another document, can only be compared as text.
        return node if node is not None and reference.startswith("#") else {"reference": reference}


def _add_implied_type(variant: _Node) -> _Node:
    values = [variant["const"]] if "const" in variant else _as_list(variant.get("enum"))
    types = sorted({_JSON_TYPES[type(value)] for value in values})
    return variant if "type" in variant or not types else variant | {"type": types[0] if len(types) == 1 else types}


def _group_by_kind(variants: list[_Node]) -> list[list[_Node]]:
    """Pool the variants of each scalar type, as an enum may be spread over several. Any other is a kind of its own."""
    groups: dict[object, list[_Node]] = {}
    for index, variant in enumerate(variants):
        for name in _as_list(variant.get("type")) or [None]:
            if name != "null":
                is_scalar = name in ("string", "integer", "number", "boolean")
                groups.setdefault(name if is_scalar else (index, str(name)), []).append(_narrow(variant, name))
    return list(groups.values())


def _narrow(variant: _Node, name: object) -> _Node:
    """Return the part of a variant that has one of its types."""
    if not isinstance(variant.get("type"), list):
        return variant
    narrowed = variant | {"type": name}
    if isinstance(variant.get("enum"), list):
        wanted = ("integer", "number") if name == "number" else (name,)
        narrowed["enum"] = [value for value in variant["enum"] if _JSON_TYPES[type(value)] in wanted]
    return narrowed


def _collect_types(variants: list[_Node]) -> frozenset[str] | None:
    type_lists = [_as_list(variant.get("type")) for variant in variants]
    if not all(type_lists):
        return None
    return frozenset(str(name) for names in type_lists for name in names)


def _collect_values(variants: list[_Node]) -> frozenset[str] | None:
    values = []
    for variant in variants:
        constant = [variant["const"]] if "const" in variant else None
        allowed = variant.get("enum", constant)
        if not allowed:
            return None
        values += _as_list(allowed)
    return frozenset(map(json.dumps, values)) if values else None


def _collect_constraints(variants: list[_Node]) -> dict[str, Any]:
    """Return each constraint's value. Where the variants of one type disagree, return all their values as a set."""
    variants = list(map(_normalize_bounds, variants))
    keywords = {key for variant in variants for key, value in variant.items() if _is_constraint(key, value)}
    constraints = {}
    for keyword in keywords:
        types = [variant.get("type") for variant in variants if keyword in variant]
        values = [variant.get(keyword) for variant in variants if variant.get("type") in types]
        distinct = {json.dumps(value, sort_keys=True) for value in values}
        constraints[keyword] = values[0] if len(distinct) == 1 else distinct
    return constraints


def _normalize_bounds(variant: _Node) -> _Node:
    """Write an integer's bounds in one way, so that two spellings of the same range are equal."""
    node = {key: value for key, value in variant.items() if not subschemas.is_safe_integer_bound(key, value)}
    for exclusive, inclusive, step in (("exclusiveMinimum", "minimum", 1), ("exclusiveMaximum", "maximum", -1)):
        if node.get("type") == "integer" and type(node.get(exclusive)) is int and inclusive not in node:
            node[inclusive] = node.pop(exclusive) + step
    return node


def _collect_wording(variants: list[_Node]) -> str:
    wording = [{key: value for key, value in variant.items() if key in _WORDING_KEYWORDS} for variant in variants]
    return json.dumps(sorted({json.dumps(entry, sort_keys=True) for entry in wording if entry}))


def _is_constraint(key: str, value: Any) -> bool:
    if (key, value) in _CONSTRAINTS_THAT_ALLOW_ALL:
        return False
    return key not in _STRUCTURE_KEYWORDS and key not in _COMPARED_KEYWORDS and key not in _WORDING_KEYWORDS


def _merge_schemas(first: _Node, second: _Node) -> _Node:
    """Combine two schemas that both apply. Where they set the same keyword or property, `first` wins."""
    merged = second | first
    if isinstance(first.get("properties"), dict) and isinstance(second.get("properties"), dict):
        merged["properties"] = second["properties"] | first["properties"]
    return merged | {"required": _as_list(first.get("required")) + _as_list(second.get("required"))}


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
