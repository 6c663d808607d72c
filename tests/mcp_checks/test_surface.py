import shlex

import pytest

from rollproof_playbooks.mcp_schema import difference, schema_verdict
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.playbook.servers import SchemaSettings
from tests.support.processes import ROLLPROOF, free_port
from tests.support.projects import rollproof
from tests.support.servers import configure, over_http

TEXT = {"type": "string"}
NUMBER = {"type": "number"}


def object_schema(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def difference_kinds(old, new):
    return {change.kind for change in difference.compare_tool_lists([{"name": "t", **old}], [{"name": "t", **new}])}


@pytest.mark.parametrize(
    ("old", "new", "as_input", "as_output"),
    [
        (object_schema(a=TEXT), object_schema(), "breaking", "breaking"),
        (object_schema(), object_schema(a=TEXT), "additive", "additive"),
        (object_schema(), object_schema(["a"], a=TEXT), "breaking", "additive"),
        (object_schema(), object_schema(a=object_schema(["b"], b=TEXT)), "additive", "additive"),
        (object_schema(["a"], a=TEXT), object_schema(a=TEXT), "additive", "breaking"),
        (object_schema(a=TEXT), object_schema(a={"anyOf": [TEXT, {"type": "null"}]}), "additive", "breaking"),
        (object_schema(a=NUMBER), object_schema(a={"type": "integer"}), "breaking", "additive"),
        (object_schema(a={"enum": [1, 2]}), object_schema(a={"const": 1}), "breaking", "additive"),
        (object_schema(a={"maxLength": 5}), object_schema(a={"maxLength": 9}), "additive", "breaking"),
        (
            object_schema(a={"anyOf": [TEXT | {"pattern": "a"}, TEXT | {"pattern": "z"}]}),
            object_schema(a={"anyOf": [TEXT | {"pattern": "b"}, TEXT | {"pattern": "z"}]}),
            "breaking",
            "breaking",
        ),
        (
            object_schema(a={"anyOf": [TEXT | {"pattern": "a"}, TEXT | {"pattern": "z"}]}),
            object_schema(a={"anyOf": [TEXT | {"pattern": "z"}, TEXT | {"pattern": "a"}]}),
            None,
            None,
        ),
        (
            object_schema(a={"anyOf": [TEXT, TEXT | {"maxLength": 5}]}),
            object_schema(a={"anyOf": [TEXT | {"maxLength": 5}, TEXT | {"maxLength": 5}]}),
            "breaking",
            "breaking",
        ),
        (
            object_schema(a={"anyOf": [TEXT | {"maxLength": 5}, NUMBER]}),
            object_schema(a={"anyOf": [TEXT | {"maxLength": 9}, NUMBER]}),
            "additive",
            "breaking",
        ),
        (
            object_schema(a={"type": "integer", "exclusiveMinimum": 0}),
            object_schema(a={"type": "integer", "minimum": 1, "maximum": 2**53 - 1}),
            None,
            None,
        ),
        (object_schema(a={"pattern": "a"}), object_schema(a={"pattern": "b"}), "breaking", "breaking"),
        (object_schema(), object_schema() | {"additionalProperties": False}, "breaking", "additive"),
        (
            object_schema(a={"items": object_schema(b=TEXT)}),
            object_schema(a={"items": object_schema()}),
            "breaking",
            "breaking",
        ),
        (object_schema(a=TEXT), object_schema(a=TEXT | {"description": "New."}), "wording", "wording"),
        (
            object_schema(a=object_schema(b=TEXT)),
            object_schema(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": object_schema(b=TEXT)}},
            None,
            None,
        ),
    ],
)
def test_a_schema_change_is_breaking_if_a_caller_could_fail(old, new, as_input, as_output):
    for key, kind in (("inputSchema", as_input), ("outputSchema", as_output)):
        assert difference_kinds({key: old}, {key: new}) == ({kind} if kind else set())


def test_a_tool_that_stops_being_read_only_breaks():
    assert difference_kinds({"annotations": {"readOnlyHint": True}}, {}) == {"breaking"}
    assert difference_kinds({}, {"annotations": {"readOnlyHint": True}}) == {"additive"}


def test_requirements_follow_references_even_recursive_ones():
    node = object_schema(name=TEXT, children={"type": "array", "items": {"$ref": "#/$defs/Node"}})
    schema = object_schema(root={"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}) | {"$defs": {"Node": node}}
    tool = {"name": "a.b", "inputSchema": schema, "outputSchema": object_schema(ok=TEXT)}
    snapshot = Snapshot(server_name=None, server_version=None, protocol="", tools=(tool,))
    settings = SchemaSettings(
        require=("a.b", "a.b.root.name", "a.b->ok", "a.b.ok", "a"), annotations={"a.b": {"readOnlyHint": True}}
    )
    assert tuple(schema_verdict.find_missing(snapshot, settings)) == ("a.b.ok", "a", "a.b with readOnlyHint: true")


def test_schema_checks_and_compares_a_server_without_a_playbook(tmp_path):
    def serve_command(*, agents_enabled):
        config = configure(tmp_path / str(agents_enabled), tmp_path, agents={"enabled": agents_enabled})
        return shlex.join([ROLLPROOF, "serve", "--config", str(config)])

    on = serve_command(agents_enabled=True)
    off = serve_command(agents_enabled=False)
    required = "agent_list, agent_start.executionContract.writePaths"
    saved = tmp_path / "surface.json"
    assert rollproof("schema", "--command", on, "--require", required, "--save", saved).exit_code == 0
    assert len(rollproof("schema", "--command", off, "--require", required)["missing"]) == 2
    assert rollproof("schema", "--command", off, "--against", saved).outcome == (1, "SCHEMA_BREAKING")
    assert rollproof("schema", "--command", on, "--against", saved)["changes"] == []


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        (["--url", f"http://127.0.0.1:{free_port()}/mcp"], "127.0.0.1"),
        (["--command", "no-such-program"], "no-such-program"),
        (["--command", "sh -c 'echo it broke >&2'"], "it broke"),
        (["--command", "sh -c 'cat >/dev/null'", "--timeout", "300ms"], "did not answer in time"),
    ],
    ids=["closed port", "missing", "exits", "silent"],
)
def test_a_server_that_does_not_answer_is_unknown(flags, expected_text):
    answer = rollproof("schema", *flags)
    assert answer.outcome == (3, "SERVER_UNREACHABLE")
    assert expected_text in answer.text


def test_the_debug_log_shows_a_token_command_but_not_its_output():
    url = f"http://127.0.0.1:{free_port()}/mcp"
    answer = rollproof("schema", "--url", url, "--token-command", "echo hunter2", ROLLPROOF_DEBUG="1")
    assert "[redacted]" in answer.text
    assert "exited with code 0" in answer.text
    assert "hunter2" not in answer.text


def test_a_token_comes_from_a_variable_or_a_command(tmp_path):
    serve = (ROLLPROOF, "serve", "--config", configure(tmp_path / "s", tmp_path), "--http", "0")
    with over_http(*serve, ROLLPROOF_TOKEN="runtime-secret") as url:
        assert rollproof("schema", "--url", url, "--token-command", "echo runtime-secret").exit_code == 0
        assert rollproof("schema", "--url", url, "--token-env", "KEY", KEY="other").outcome == (3, "TOKEN_REJECTED")
        assert rollproof("schema", "--url", url, "--token-command", "echo é").outcome == (3, "TOKEN_REJECTED")
    assert rollproof("schema", "--url", "http://[::1").outcome == (2, "BAD_CALL")
