"""Walk the schemas inside a JSON Schema, and resolve its references. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from rollproof_evidence.diagnostics import suppress_and_log

_MAX_SAFE_INTEGER = 2**53 - 1
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_LISTS_OF_SCHEMAS = {"allOf", "anyOf", "oneOf", "prefixItems", "items"}
TAKES_A_BOOLEAN = {"additionalProperties", "unevaluatedProperties", "additionalItems", "unevaluatedItems"}
_ONE_SCHEMA = {"items", "contains", "not", "propertyNames", "if", "then", "else", "contentSchema", *TAKES_A_BOOLEAN}


@dataclass(frozen=True)
class Subschema:
    path: tuple[str, ...]
    keyword: str
    """The keyword that holds it. It is empty for the root."""
    node: Any


def is_safe_integer_bound(keyword: str, value: object) -> bool:
    """Tell whether a bound is only JavaScript's own limit, which zod gives every integer."""
    return (keyword, value) in (("minimum", -_MAX_SAFE_INTEGER), ("maximum", _MAX_SAFE_INTEGER))


def walk(schema: object) -> Iterator[Subschema]:
    """Yield a schema and every schema inside it, in the order of the text. References are not followed."""
    pending = [Subschema((), "", schema)]
    while pending:
        current = pending.pop()
        yield current
        if isinstance(current.node, dict):
            pending += reversed(list(_list_children(current)))


def resolve(root: object, reference: str) -> Any:
    """Return the node that a JSON Pointer such as #/$defs/a names, or None if there is none."""
    node: Any = root
    for part in unquote(reference).split("/")[1:]:
        parent, node = node, None
        if isinstance(parent, dict):
            node = parent.get(part.replace("~1", "/").replace("~0", "~"))
        elif isinstance(parent, list):
            with suppress_and_log(IndexError, ValueError):
                node = parent[int(part)]
    return node


def _list_children(parent: Subschema) -> Iterator[Subschema]:
    for keyword, value in parent.node.items():
        path = (*parent.path, keyword)
        if keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            yield from (Subschema((*path, name), keyword, child) for name, child in value.items())
        elif keyword in _LISTS_OF_SCHEMAS and isinstance(value, list):
            yield from (Subschema((*path, str(index)), keyword, child) for index, child in enumerate(value))
        elif keyword in _ONE_SCHEMA:
            yield Subschema(path, keyword, value)
