"""A tool's JSON Schemas as a flat table of fields, through $ref, anyOf, oneOf and allOf."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from rollproof_evidence.errors import UnobservableError

OUTPUT_SEPARATOR = "->"
"""Between a tool and a field of its result. A field of its input comes after a dot."""
_MAX_NODES = 200_000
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

_Node = dict[str, Any]


@dataclass(frozen=True)
class SchemaField:
    parent: str
    is_output: bool
    required: bool
    types: frozenset[str] | None
    """None is any, here and for values."""
    values: frozenset[str] | None
    limits: dict[str, Any]
    wording: str


def flatten_tool(tool: _Node) -> dict[str, SchemaField]:
    fields: dict[str, SchemaField] = {}
    for key, path in (("inputSchema", tool["name"]), ("outputSchema", tool["name"] + OUTPUT_SEPARATOR)):
        if isinstance(schema := tool.get(key), dict):
            _Flattener(schema, fields, is_output=key == "outputSchema").add(path, "", [schema], True, frozenset())
    return fields


class _Flattener:
    def __init__(self, root: _Node, fields: dict[str, SchemaField], *, is_output: bool) -> None:
        self._root = root
        self._fields = fields
        self._is_output = is_output
        self._nodes = 0

    def add(self, path: str, parent: str, nodes: list[Any], required: bool, above: frozenset[str]) -> None:
        """`above` holds the references being followed, where a recursive schema is cut off."""
        followed: set[str] = set()
        forms = [form for node in nodes for form in self._forms(node, above, followed)]
        concrete = [form for form in forms if form.get("type") != "null"]
        types = [_as_list(form.get("type")) for form in forms]
        values = [form.get("enum", [form["const"]] if "const" in form else None) for form in concrete]
        self._fields[path] = SchemaField(
            parent=parent,
            is_output=self._is_output,
            required=required,
            types=frozenset(str(name) for each in types for name in each) if all(types) else None,
            values=frozenset(json.dumps(v) for each in values for v in _as_list(each))
            if values and all(values)
            else None,
            limits={key: value for form in concrete for key, value in form.items() if _is_constraint(key, value)},
            wording=json.dumps(
                [{k: v for k, v in form.items() if k in _WORDING_KEYWORDS} for form in concrete], sort_keys=True
            ),
        )
        objects = [form for form in forms if isinstance(form.get("properties"), dict)]
        for name in dict.fromkeys(name for form in objects for name in form["properties"]):
            children = [form["properties"][name] for form in objects if name in form["properties"]]
            needed = all(name in _as_list(form.get("required")) for form in objects)
            self.add(
                f"{path}{'' if path.endswith(OUTPUT_SEPARATOR) else '.'}{name}",
                path,
                children,
                needed,
                above | followed,
            )
        if items := [form["items"] for form in forms if isinstance(form.get("items"), dict)]:
            self.add(f"{path}[]", path, items, False, above | followed)

    def _forms(self, node: Any, above: frozenset[str], followed: set[str]) -> Iterator[_Node]:
        """The alternatives that a node allows, each with no reference or combinator left in it."""
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise UnobservableError("SCHEMA_TOO_LARGE", f"A schema expands to over {_MAX_NODES:,} nodes.")
        if not isinstance(node, dict):
            yield {} if node else {"type": "nothing"}
            return
        parts = [[part] for part in _as_list(node.get("allOf"))]
        parts += [_as_list(node[key]) for key in ("anyOf", "oneOf") if key in node]
        if isinstance(reference := node.get("$ref"), str) and reference not in above:
            followed.add(reference)
            above |= {reference}
            parts.append([self._resolve(reference)])
        forms = [{k: v for k, v in node.items() if k not in ("$ref", "allOf", "anyOf", "oneOf")}]
        for alternatives in parts:
            options = [form for each in alternatives for form in self._forms(each, above, followed)]
            self._nodes += len(forms) * len(options)
            forms = [_merge_schemas(form, option) for form in forms for option in options][:_MAX_NODES]
        yield from forms

    def _resolve(self, reference: str) -> Any:
        node: Any = self._root
        try:
            for part in unquote(reference).split("/")[1:]:
                node = node[int(part) if isinstance(node, list) else part.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            node = None
        # One that leads nowhere, or to another document, can only be compared as text.
        return node if node is not None and reference.startswith("#") else {"reference": reference}


def _is_constraint(key: str, value: Any) -> bool:
    says_nothing = key == "additionalProperties" and value in (True, {})
    return not (says_nothing or key in _STRUCTURE_KEYWORDS or key in _COMPARED_KEYWORDS or key in _WORDING_KEYWORDS)


def _merge_schemas(one: _Node, other: _Node) -> _Node:
    merged = other | one
    if isinstance(one.get("properties"), dict) and isinstance(other.get("properties"), dict):
        merged["properties"] = other["properties"] | one["properties"]
    return merged | {"required": _as_list(one.get("required")) + _as_list(other.get("required"))}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
