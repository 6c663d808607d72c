"""The lint's rules and what they make of a verdict. test_compat.py holds the rules against the real hosts."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollproof_playbooks.mcp_schema import comparison, schema_verdict
from rollproof_playbooks.mcp_schema.lint.findings import lint
from rollproof_playbooks.mcp_schema.lint.rules import HOST_TITLES, load_rules
from rollproof_playbooks.mcp_schema.schema_verdict import Stage
from rollproof_playbooks.mcp_schema.snapshot import ReadingProblem
from rollproof_playbooks.playbook.servers import SchemaSettings, check_host_names
from tests.support.surfaces import TEXT, snapshot, tool

pytestmark = pytest.mark.quick

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
EITHER = tool("t", {"a": TEXT, "b": TEXT}, anyOf=[{"required": ["a"]}, {"required": ["b"]}])
NO_TYPE = {"name": "t", "inputSchema": {}}


def found(*tools, **keys):
    return {f"{finding.level} {finding.rule}" for finding in lint(snapshot(*tools), SchemaSettings(**keys))}


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (tool("get-sum"), set()),
        (tool("t", {"a": {"$ref": "#/$defs/a~1b"}}, **{"$defs": {"a/b": TEXT}}), set()),
        (tool("t", {"a": {"$ref": "#"}, "b": {"$ref": "#/properties/a"}}), set()),
        (tool("t", {"a": {"$ref": "#x"}}, **{"$defs": {"x": TEXT | {"$anchor": "x"}}}), set()),
        (tool("t", {"a": {"$ref": "urn:t#/$defs/x"}}, **{"$id": "urn:t", "$defs": {"x": TEXT}}), set()),
        (tool("t", {"type": TEXT, "anyOf": TEXT, "items": TEXT, "minimum": TEXT}), set()),
        (tool("t", {"a": {"enum": [True, {"$ref": "#/data"}]}}), set()),
        (tool("t", {"a": {"anyOf": [TEXT, {"type": "null"}], "default": None}}), set()),
        (
            tool("t", additionalProperties=False, output={"type": "object", "properties": {"a": {"type": "array"}}}),
            set(),
        ),
        (tool("t", {"a": {"$ref": "#/$defs/gone"}}), {"error dangling-ref"}),
        (tool("t", output={"type": "object", "properties": {"a": {"$ref": "#/gone"}}}), {"error dangling-ref"}),
        (tool("t", {"a": {"$ref": "https://example.com/a.json"}}), {"warning remote-ref"}),
        (tool("t", {"a": {"type": ["string", "null"]}}), {"warning type-list"}),
        (tool("t", {"a": {"description": "Anything."}}), {"warning untyped-schema"}),
        (tool("t", {"a": {"type": "array", "items": True}}), {"error boolean-schema", "warning boolean-schema"}),
        (tool("t", {"a": {"type": "str"}}, **DRAFT_7), {"error invalid-schema", "warning invalid-schema"}),
        (tool("t", {"a": {"type": "array", "items": [TEXT]}}, **DRAFT_7), {"error older-draft"}),
        (tool("t", required=None), {"error null-field"}),
        (EITHER, {"error top-level-combinator", "warning top-level-combinator"}),
    ],
)
def test_a_tool_has_exactly_these_findings(definition, expected):
    assert found(definition) == expected


def test_many_tools_are_only_a_warning():
    assert found(*(tool(f"t{number}") for number in range(129))) == {"warning tool-count"}


def test_hosts_limit_the_rules_but_not_the_protocol():
    bracketed = tool("t", {"filter[name]": TEXT})

    assert found(bracketed, hosts=("claude",)) == {"error property-name"}
    assert found(bracketed, hosts=("codex",)) == set()
    assert found(EITHER, hosts=("opencode",)) == {"warning top-level-combinator"}
    assert "error top-level-combinator" in found(EITHER, hosts=("opencode", "openai-api"))
    assert "error dangling-ref" in found(tool("t", {"a": {"$ref": "#/gone"}}), hosts=("codex",))


@pytest.mark.parametrize(
    ("allow", "verdict"),
    [
        ((), "FAIL"),
        (("top-level-combinator",), "PASS"),
        (("top-level-combinator:t",), "PASS"),
        (("top-level-combinator:t:inputSchema.anyOf",), "PASS"),
        (("top-level-combinator:other",), "FAIL"),
    ],
)
def test_a_waiver_covers_only_what_it_names(allow, verdict):
    assert schema_verdict.judge(snapshot(EITHER), SchemaSettings(allow=allow), (), Stage.ALONE).verdict == verdict


@pytest.mark.parametrize(
    ("stage", "earlier", "now", "code"),
    [
        (Stage.ALONE, EITHER, EITHER, "SCHEMA_LINT"),
        (Stage.BEFORE_MERGE, EITHER, EITHER, "SCHEMA_OK"),
        (Stage.BEFORE_MERGE, None, EITHER, "SCHEMA_LINT"),
        (Stage.AFTER_RELOAD, None, EITHER, "SCHEMA_OK"),
        (Stage.AFTER_RELOAD, None, NO_TYPE, "PROTOCOL_ERROR"),
        (Stage.AFTER_RELOAD, NO_TYPE, NO_TYPE, "SCHEMA_OK"),
    ],
)
def test_what_an_error_means_at_each_stage(stage, earlier, now, code):
    before = snapshot(*filter(None, [earlier]))

    assert schema_verdict.judge(snapshot(now), SchemaSettings(), [before], stage).code == code


def test_every_rule_is_documented_and_names_known_hosts():
    page = (Path(__file__).parents[2] / "docs/lint.md").read_text()
    named = {
        host for rule in load_rules().values() for effects in (rule.effects, *rule.cases.values()) for host in effects
    }

    assert set(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)) >= set(load_rules())
    assert named <= set(check_host_names(tuple(HOST_TITLES)))


KEYWORDS = st.sampled_from(
    ["type", "properties", "required", "items", "anyOf", "allOf", "$ref", "$id", "$schema", "$anchor", "enum", "a"]
)
ANY_JSON = st.recursive(
    st.sampled_from([None, True, False, 1, "object", "array", "#", "#/properties/a", "#/anyOf/0", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4),
    max_leaves=12,
)
ANY_TOOL = st.fixed_dictionaries(
    {"name": st.just("t")},
    optional=dict.fromkeys(("inputSchema", "outputSchema", "annotations", "description"), ANY_JSON),
)


@settings(max_examples=400)
@given(ANY_TOOL, ANY_TOOL)
def test_any_json_can_be_linted_and_compared(one, other):
    result = schema_verdict.judge(snapshot(one), SchemaSettings(require=("t",)), [snapshot(other)], Stage.BEFORE_MERGE)

    assert all("Fix: " in finding.message for finding in result.details.findings)
    assert comparison.compare_snapshots(snapshot(one), snapshot(one)) == []


def test_an_error_that_only_a_saved_surface_had_is_new():
    earlier = [snapshot(), snapshot(EITHER)]

    assert schema_verdict.judge(snapshot(EITHER), SchemaSettings(), earlier, Stage.BEFORE_MERGE).code == "SCHEMA_LINT"


def test_a_fault_in_a_part_that_an_older_surface_did_not_record_rolls_nothing_back():
    now = snapshot(problems=(ReadingProblem(kind="invalid", path="name", item="resource:a://b"),))

    assert schema_verdict.judge(now, SchemaSettings(), [snapshot()], Stage.AFTER_RELOAD).verdict == "PASS"
    assert (
        schema_verdict.judge(now, SchemaSettings(), [snapshot(capabilities={})], Stage.AFTER_RELOAD).verdict == "FAIL"
    )
