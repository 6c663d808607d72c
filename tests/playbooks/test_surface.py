import shlex

import pytest

from rollproof_playbooks.mcp_schema import difference, schema_verdict
from rollproof_playbooks.mcp_schema.snapshot import Snapshot
from rollproof_playbooks.playbook.model import SchemaSettings
from tests.support.processes import ROLLPROOF, free_port
from tests.support.projects import rollproof
from tests.support.servers import configure, over_http

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def fields(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def kinds(old, new):
    return {change.kind for change in difference.compare_tool_lists([{"name": "t", **old}], [{"name": "t", **new}])}


@pytest.mark.parametrize(
    ("old", "new", "as_input", "as_output"),
    [
        (fields(a=TEXT), fields(), "breaking", "breaking"),
        (fields(), fields(a=TEXT), "additive", "additive"),
        (fields(), fields(["a"], a=TEXT), "breaking", "additive"),
        (fields(), fields(a=fields(["b"], b=TEXT)), "additive", "additive"),
        (fields(["a"], a=TEXT), fields(a=TEXT), "additive", "breaking"),
        (fields(a=TEXT), fields(a={"anyOf": [TEXT, {"type": "null"}]}), "additive", "breaking"),
        (fields(a=NUMBER), fields(a={"type": "integer"}), "breaking", "additive"),
        (fields(a={"enum": [1, 2]}), fields(a={"const": 1}), "breaking", "additive"),
        (fields(a={"maxLength": 5}), fields(a={"maxLength": 9}), "additive", "breaking"),
        (fields(a={"pattern": "a"}), fields(a={"pattern": "b"}), "breaking", "breaking"),
        (fields(), fields() | {"additionalProperties": False}, "breaking", "additive"),
        (fields(a={"items": fields(b=TEXT)}), fields(a={"items": fields()}), "breaking", "breaking"),
        (fields(a=TEXT), fields(a=TEXT | {"description": "New."}), "wording", "wording"),
        (fields(a=fields(b=TEXT)), fields(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": fields(b=TEXT)}}, None, None),
    ],
)
def test_what_breaks_a_caller(old, new, as_input, as_output):
    for key, kind in (("inputSchema", as_input), ("outputSchema", as_output)):
        assert kinds({key: old}, {key: new}) == ({kind} if kind else set())


def test_a_tool_that_stops_being_read_only_breaks():
    assert kinds({"annotations": {"readOnlyHint": True}}, {}) == {"breaking"}
    assert kinds({}, {"annotations": {"readOnlyHint": True}}) == {"additive"}


def test_requirements_follow_references_even_recursive_ones():
    node = fields(name=TEXT, children={"type": "array", "items": {"$ref": "#/$defs/Node"}})
    schema = fields(root={"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}) | {"$defs": {"Node": node}}
    tool = {"name": "a.b", "inputSchema": schema, "outputSchema": fields(ok=TEXT)}
    now = Snapshot(server_name=None, server_version=None, protocol="", tools=(tool,))
    wanted = SchemaSettings(
        require=("a.b", "a.b.root.name", "a.b->ok", "a.b.ok", "a"), annotations={"a.b": {"readOnlyHint": True}}
    )
    assert schema_verdict.judge(now, wanted).details.missing == ("a.b.ok", "a", "a.b with readOnlyHint: true")


def test_schema_with_no_playbook(tmp_path):
    on, off = (
        shlex.join(
            [ROLLPROOF, "serve", "--config", str(configure(tmp_path / str(each), tmp_path, agents={"enabled": each}))]
        )
        for each in (True, False)
    )
    required, saved = "agent_list, agent_start.executionContract.writePaths", tmp_path / "surface.json"
    assert rollproof("schema", "--command", on, "--require", required, "--save", saved).exit_code == 0
    assert len(rollproof("schema", "--command", off, "--require", required)["missing"]) == 2
    assert rollproof("schema", "--command", off, "--against", saved).outcome == (1, "SCHEMA_BREAKING")
    assert rollproof("schema", "--command", on, "--against", saved)["changes"] == []


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--url", f"http://127.0.0.1:{free_port()}/mcp"], "127.0.0.1"),
        (["--command", "no-such-program"], "no-such-program"),
        (["--command", "sh -c 'echo it broke >&2'"], "it broke"),
        (["--command", "sh -c 'cat >/dev/null'", "--timeout", "300ms"], "timed out"),
    ],
    ids=["closed port", "missing", "exits", "silent"],
)
def test_a_server_that_does_not_answer_is_unknown(flags, named):
    answer = rollproof("schema", *flags)
    assert answer.outcome == (3, "SERVER_UNREACHABLE")
    assert named in answer.text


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
