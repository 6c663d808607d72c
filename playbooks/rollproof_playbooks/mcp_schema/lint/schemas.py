"""Check one tool's definition and its JSON Schemas."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import jsonschema_rs

from rollproof_evidence.text import list_some, truncate
from rollproof_playbooks.mcp_schema import subschemas
from rollproof_playbooks.mcp_schema.lint.rules import Violation
from rollproof_playbooks.mcp_schema.subschemas import Subschema
from rollproof_runtime.client.exchange import compile_schema

INPUT = "inputSchema"
OUTPUT = "outputSchema"
VALUE_CONSTRAINTS = frozenset(
    (
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minLength", "maxLength", "pattern", "format"),
        *("minItems", "maxItems", "uniqueItems", "contains", "prefixItems"),
        *("minProperties", "maxProperties", "patternProperties", "propertyNames"),
        *("dependentRequired", "dependentSchemas", "not", "if", "default"),
    )
)
"""The keywords, besides a schema's structure, whose loss changes what a model knows about a field."""

_DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
_MAX_DESCRIPTION_LENGTH = 4096
_MAX_CODEX_SCHEMA_BYTES = 5000
_PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_OPTIONAL_FIELDS = ("title", "description", "annotations", "icons", "execution", "_meta", OUTPUT)
_STRIPPED_BY_CODEX = VALUE_CONSTRAINTS - {"minItems"}
_NOT_SENT_BY_CODEX = _STRIPPED_BY_CODEX | {"$schema", "title", "examples", "deprecated"}
_PARSED_BY_CODEX = {"items": dict | bool, "required": list, "enum": list, "description": str, "properties": dict}
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$comment"}


def check_tool(tool: dict[str, Any]) -> Iterator[Violation]:
    name = tool["name"]
    yield from (Violation("null-field", name, key) for key in _OPTIONAL_FIELDS if tool.get(key, "") is None)
    description = tool.get("description")
    if isinstance(description, str) and len(description) > _MAX_DESCRIPTION_LENGTH:
        yield Violation("description-length", name, "description", f"{len(description):,}")
    for key, type_rule in ((INPUT, "input-type"), (OUTPUT, "output-type")):
        schema = tool.get(key)
        if not isinstance(schema, dict):
            continue
        if schema.get("type") != "object":
            yield Violation(type_rule, name, f"{key}.type")
        nulls = [keyword for keyword in ("properties", "required") if schema.get(keyword, "") is None]
        yield from (Violation("null-field", name, f"{key}.{keyword}") for keyword in nulls)
        schema = {keyword: value for keyword, value in schema.items() if keyword not in nulls}
        parts = list(subschemas.walk(schema))
        yield from _check_validity(name, key, schema)
        yield from _check_references(name, key, parts)
        for part in parts:
            yield from _check_subschema(name, key, part)
        if key == INPUT:
            yield from _check_input(name, schema, parts)


def is_telling(keyword: str, value: object) -> bool:
    """Tell whether a constraint says something. `default: null` and a key's `type: string` do not."""
    is_implied = (keyword, value) == ("propertyNames", {"type": "string"})
    return value is not None and not is_implied and not subschemas.is_safe_integer_bound(keyword, value)


@cache
def _load_metaschema() -> jsonschema_rs.Validator:
    return compile_schema({"$ref": _DRAFT_2020})


def _check_validity(tool: str, key: str, schema: dict[str, Any]) -> Iterator[Violation]:
    try:
        errors = {tuple(map(str, found.instance_path)): found for found in _load_metaschema().iter_errors(schema)}
    except ValueError as error:  # The schema has text that is not Unicode, or is nested too deeply.
        yield Violation("invalid-schema", tool, key, truncate(str(error), 200))
        return
    is_2020 = str(schema.get("$schema", _DRAFT_2020)).removesuffix("#") == _DRAFT_2020
    is_valid_in_own_draft = bool(errors) and not is_2020 and _is_valid_in_own_draft(schema)
    for path, found in errors.items():
        cases = _list_invalid_cases(key, path, found.instance)
        place = ".".join((key, *path))
        detail = truncate(found.message, 200)
        if path[-1:] == ("type",):
            detail = f"{truncate(json.dumps(found.instance), 100)} is not one of JSON's types"
        if not is_valid_in_own_draft:
            yield Violation(
                "invalid-schema", tool, place, detail, (*cases, "claude") if is_2020 and key == INPUT else cases
            )
        elif key == INPUT:
            yield Violation("older-draft", tool, place, detail, cases)


def _is_valid_in_own_draft(schema: dict[str, Any]) -> bool:
    try:
        return compile_schema({"$schema": schema["$schema"], "$ref": schema["$schema"]}).is_valid(schema)
    except ValueError:  # It names no draft that exists.
        return False


def _list_invalid_cases(key: str, path: tuple[str, ...], value: object) -> tuple[str, ...]:
    if key == OUTPUT:
        return ("output",)
    is_property = path[-2:-1] == ("properties",)
    keyword = path[-1] if path else ""
    is_unparsable = is_property or (value is not None and not isinstance(value, _PARSED_BY_CODEX.get(keyword, object)))
    cases = ("input", "codex-drops" if is_unparsable else "codex-alters")
    return (*cases, "property") if is_property and len(path) == 2 else cases


def _check_references(tool: str, key: str, parts: list[Subschema]) -> Iterator[Violation]:
    root, *inner = parts
    objects = [part for part in parts if isinstance(part.node, dict)]
    if any(isinstance(part.node, dict) and "$id" in part.node for part in inner):
        return  # An embedded $id changes what the references inside it mean.
    anchors = {f"#{part.node['$anchor']}" for part in objects if "$anchor" in part.node}
    for part in objects:
        reference = part.node.get("$ref")
        if not isinstance(reference, str):
            continue
        local = reference.removeprefix(str(root.node.get("$id", "")))
        place = ".".join((key, *part.path, "$ref"))
        if local and not local.startswith("#"):
            yield Violation("remote-ref", tool, place, truncate(reference, 200))
        elif local not in ("", "#", *anchors) and ("/" not in local or subschemas.resolve(root.node, local) is None):
            yield Violation("dangling-ref", tool, place, truncate(reference, 200), ("output",) if key == OUTPUT else ())


def _check_subschema(tool: str, key: str, part: Subschema) -> Iterator[Violation]:
    node = part.node
    place = ".".join((key, *part.path))
    if isinstance(node, bool) and part.keyword not in subschemas.TAKES_A_BOOLEAN:
        cases = ["input"] if key == INPUT else []
        if part.keyword == "properties" and len(part.path) == 2:
            cases.append("input-property" if key == INPUT else "output-property")
        yield Violation("boolean-schema", tool, place, json.dumps(node), tuple(cases))
    if not isinstance(node, dict):
        return
    types = node.get("type")
    if isinstance(types, list):
        yield Violation("type-list", tool, place)
    if part.path and part.keyword != "not" and all(word in _ANNOTATIONS or word.startswith("x-") for word in node):
        is_described = key == INPUT and bool(node.get("description"))
        yield Violation("untyped-schema", tool, place, cases=("described-input",) if is_described else ())
    is_array = types == "array" or (isinstance(types, list) and "array" in types)
    if key == INPUT and is_array and node.keys().isdisjoint(("items", "$ref")) and part.keyword not in ("if", "not"):
        yield Violation("array-without-items", tool, place)


def _check_input(tool: str, schema: dict[str, Any], parts: list[Subschema]) -> Iterator[Violation]:
    for keyword in ("anyOf", "oneOf", "allOf", "enum", "not"):
        if keyword in schema:
            cases = ("alternatives",) if keyword.endswith("Of") else ()
            yield Violation("top-level-combinator", tool, f"{INPUT}.{keyword}", keyword, cases)
    properties = schema.get("properties")
    for name in properties if isinstance(properties, dict) else ():
        if not _PROPERTY_NAME.fullmatch(name):
            yield Violation("property-name", tool, f"{INPUT}.properties.{name}")
    if schema.get("additionalProperties", False) is not False:
        yield Violation("open-map", tool, f"{INPUT}.additionalProperties")

    keywords = [item for part in parts if isinstance(part.node, dict) for item in part.node.items()]
    stripped = {keyword for keyword, value in keywords if keyword in _STRIPPED_BY_CODEX and is_telling(keyword, value)}
    if stripped:
        yield Violation(
            "stripped-constraints", tool, INPUT, list_some((f"`{keyword}`" for keyword in sorted(stripped)), 10)
        )
    size = _measure(schema)
    if size > _MAX_CODEX_SCHEMA_BYTES:
        size -= sum(_measure({keyword: value}) - 1 for keyword, value in keywords if keyword in _NOT_SENT_BY_CODEX)
    if size > _MAX_CODEX_SCHEMA_BYTES:
        yield Violation("schema-size", tool, INPUT, f"{size:,}")


def _measure(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))
