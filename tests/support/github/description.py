"""GitHub's official OpenAPI description. The stand-in uses it to route, and to validate requests and replies."""

import json
import re
from functools import cache
from urllib.parse import unquote

import pytest
from jsonschema import Draft4Validator

from tests.support.programs import TOOLS

_DEFAULTS_BY_TYPE = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}
_DEFAULTS_BY_FORMAT = {"date-time": "2020-01-01T00:00:00Z", "uri": "https://example.invalid"}


def _to_json_schema(node):
    """Convert OpenAPI 3.0's `nullable` to JSON Schema."""
    if node.get("nullable") is True:
        return {"anyOf": [{key: value for key, value in node.items() if key != "nullable"}, {"type": "null"}]}
    return node


@cache
def _document():
    path = TOOLS / "node_modules/@octokit/openapi/generated/api.github.com.json"
    if not path.exists():
        pytest.skip("@octokit/openapi is not installed: see tests/programs/install")
    return json.loads(path.read_bytes(), object_hook=_to_json_schema)


def _resolve(node):
    while "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        node = _document()["components"][kind][name]
    return node


def _validate(value, schema):
    Draft4Validator({"components": _document()["components"], "allOf": [schema]}).validate(value)


def _fill_required(schema, value):
    """Return `value` with a valid default for each required field that it leaves out."""
    schema = _resolve(schema)
    options = schema.get("anyOf") or schema.get("oneOf")
    if options and "properties" not in schema:
        if value is None and {"type": "null"} in options:
            return None
        is_plain = options[1:] in ([], [{"type": "null"}], [{"$ref": "#/components/schemas/empty-object"}])
        return _fill_required(options[0], value) if is_plain or value is None else value
    for part in schema.get("allOf", ()):
        value = _fill_required(part, value)
    if "properties" in schema:
        given = dict.fromkeys(schema.get("required", ())) | (value or {})
        return {name: _fill_required(schema["properties"][name], field) for name, field in given.items()}
    if isinstance(value, list):
        return [_fill_required(schema["items"], entry) for entry in value]
    if value is not None:
        return value
    if "enum" in schema:
        return schema["enum"][0]
    return _DEFAULTS_BY_FORMAT.get(schema.get("format"), _DEFAULTS_BY_TYPE.get(schema["type"], {}))


class Operation:
    def __init__(self, path, described):
        self.name = described["operationId"].replace("/", "_").replace("-", "_")
        self._described = described
        self._parameters = {entry["name"]: entry for entry in map(_resolve, described.get("parameters", ()))}
        self._pattern = re.sub(r"{(\w+)}", self._group, path)

    def _group(self, match):
        return f"(?P<{match[1]}>{'.+' if self._parameters[match[1]].get('x-multi-segment') else '[^/]+'})"

    def arguments(self, path, query, body):
        """Validate a request and return its arguments, or None if the path belongs to another operation."""
        if not (match := re.fullmatch(self._pattern, path)):
            return None
        arguments = {name: unquote(value) for name, value in match.groupdict().items()} | query
        for name, value in arguments.items():
            schema = self._parameters[name]["schema"]
            arguments[name] = int(value) if _resolve(schema).get("type") == "integer" else value
            _validate(arguments[name], schema)
        if body is not None:
            schema = self._described["requestBody"]["content"]["application/json"]["schema"]
            _validate(body, schema)
            assert set(body) <= set(schema.get("anyOf", [schema])[0]["properties"])
        return arguments | (body or {})

    def reply(self, status, value):
        """Complete and validate a reply. Its status must be described, unless any request can get that status."""
        if status in (401, 403, 404, 429) or status >= 500:
            return value
        schema = _resolve(self._described["responses"][str(status)])["content"]["application/json"]["schema"]
        value = _fill_required(schema, value)
        _validate(value, schema)
        return value


def operations(implemented):
    return [
        (verb.upper(), Operation(path, described))
        for path, verbs in _document()["paths"].items()
        for verb, described in verbs.items()
        if hasattr(implemented, described["operationId"].replace("/", "_").replace("-", "_"))
    ]


def check_graphql(text):
    """Assert that each name in a query is in the copy of GitHub's GraphQL schema that ghapi has."""
    assert set(re.findall(r"(?<![$\w])[A-Za-z]\w+", text)) - {"query", "mutation", "on"} <= _graphql_names()


@cache
def _graphql_names():
    from ghapi import gql_spec

    with open(gql_spec.__file__) as file:
        return set(re.findall(r"'(\w+)': [{\[]", file.read()))
