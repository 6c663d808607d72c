"""`schema` alone: prompts and resources, servers that misbehave, and its reports."""

import json
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from rollproof_playbooks.mcp_schema import comparison
from tests.support.programs import search_path
from tests.support.projects import rollproof
from tests.support.surfaces import TEXT, snapshot, tool

WHOLE = {
    "tools": [tool("search")],
    "prompts": [{"name": "greet", "arguments": [{"name": "name"}]}],
    "resources": [{"name": "readme", "uri": "doc://readme", "mimeType": "text/plain"}],
    "resourceTemplates": [{"name": "note", "uriTemplate": "note://{id}"}],
    "instructions": "Be kind.",
}
SERVER_START = """
import json, subprocess, sys
def send(request, result): print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
def tool(name): return [{"name": name, "inputSchema": {"type": "object"}}]
for number, line in enumerate(sys.stdin):
    request = json.loads(line)
    cursor = (request.get("params") or {}).get("cursor")
    if request["method"] == "server/discover": sys.exit("This server only knows initialize.")
    if request["method"] == "initialize":
        server = {"name": "s", "version": "1"}
        send(request, {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server})
    if request["method"] == "tools/list":
        """


def run_server(on_list, *flags):
    """Run `schema` on a server that exits on the newer protocol's probe, and answers tools/list with this statement."""
    return rollproof("schema", "--command", shlex.join([sys.executable, "-c", SERVER_START + on_list]), *flags)


def list_changes(answer):
    return {change["path"]: change["kind"] for change in answer["changes"]}


def test_prompts_resources_capabilities_and_instructions_are_required_and_compared(configured, tmp_path):
    saved = tmp_path / "surface.json"
    required = "prompt:greet,prompt:greet.name,resource:doc://readme,resource:note://{id}"
    configured.configure(**WHOLE)
    assert configured.run("schema", "--require", required, "--save", saved).outcome == (0, "SCHEMA_OK")
    configured.configure(tools=WHOLE["tools"])

    answer = configured.run("schema", "--against", saved)

    assert answer.outcome == (1, "SCHEMA_BREAKING")
    assert list_changes(answer) == {
        "prompt:greet": "breaking",
        "resource:doc://readme": "breaking",
        "resource:note://{id}": "breaking",
        "capability:prompts": "warning",
        "capability:resources": "warning",
        "instructions": "warning",
    }
    assert len(configured.run("schema", "--require", required)["missing"]) == 4
    allowed = "prompt:greet,resource:doc://readme,resource:note://*"
    assert configured.run("schema", "--against", saved, "--allow-breaking", allowed).exit_code == 0


def test_what_an_older_saved_surface_lacks_is_not_compared(configured, tmp_path):
    older = {"version": 1, "serverName": "s", "serverVersion": "1", "protocol": "2025-06-18", "tools": WHOLE["tools"]}
    (tmp_path / "older.json").write_text(json.dumps(older))
    configured.configure(**WHOLE)

    answer = configured.run("schema", "--against", tmp_path / "older.json")

    assert answer["changes"] == []
    assert "Not compared: prompts, resources" in answer["summary"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        ({}, {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"breaking"}),
        ({"required": ["a"]}, {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"additive"}),
        (
            {"oneOf": [{"required": [name]} for name in "abc"]},
            {"oneOf": [{"required": [name]} for name in "ab"]},
            {"breaking"},
        ),
        ({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {}, {"additive"}),
        ({}, {"required": ["unlisted"]}, {"breaking"}),
        ({}, {"required": ["c"]}, {"warning"}),
    ],
)
def test_a_new_choice_breaks_and_a_required_field_with_a_default_warns(old, new, kinds):
    properties = {"a": TEXT, "b": TEXT, "c": TEXT | {"default": "x"}}

    changes = comparison.compare_snapshots(
        snapshot(tool("t", properties, **old)), snapshot(tool("t", properties, **new))
    )

    assert {change.kind for change in changes} == kinds


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "kind"),
    [([], "breaking"), ([{"name": "a", "required": True}], "breaking"), ([{"name": "a"}, {"name": "b"}], "additive")],
)
def test_a_prompts_arguments_are_compared(arguments, kind):
    before = snapshot(prompts=({"name": "p", "arguments": [{"name": "a"}]},))

    (change,) = comparison.compare_snapshots(before, snapshot(prompts=({"name": "p", "arguments": arguments},)))

    assert change.kind == kind


def test_a_tool_that_only_some_clients_get_is_compared(tmp_path):
    saved = tmp_path / "surface.json"
    flags = ("schema", "--command", "mcp-server-everything")
    assert rollproof(*flags, "--save", saved, PATH=search_path()).exit_code == 0
    surface = json.loads(saved.read_text())
    assert "get-roots-list" in [found["name"] for found in surface["conditionalTools"]]
    saved.write_text(json.dumps(surface | {"conditionalTools": [*surface["conditionalTools"], tool("gone")]}))

    assert list_changes(rollproof(*flags, "--against", saved, PATH=search_path())) == {"gone": "breaking"}


@pytest.mark.parametrize(
    ("config", "rule", "place"),
    [
        ({"tools": [tool("t")], "banner": "Starting\n"}, "stdout-text", "stdout"),
        ({"tools": [tool("t")], "banner": "No newline"}, "stdout-text", "stdout"),
        ({"tools": [tool("t")], "capabilities": {}}, "undeclared-tools", "capabilities"),
        ({"capabilities": {"prompts": {}}}, "unanswered-list", "prompts/list"),
        ({"prompts": [], "results": {"prompts/list": "silence"}}, "unanswered-list", "prompts/list"),
        ({"tools": [{"name": "t"}]}, "invalid-answer", "inputSchema"),
        ({"tools": [5]}, "invalid-answer", "tools/list.tools.0"),
        ({"prompts": [{"name": "p", "arguments": [{}]}]}, "invalid-answer", "arguments.0.name"),
        (
            {"tools": [], "results": {"tools/list": {"tools": [], "nextCursor": None}}},
            "null-field",
            "tools/list.nextCursor",
        ),
    ],
)
def test_a_broken_protocol_fails_and_the_place_is_named(configured, config, rule, place):
    configured.configure(**config)

    answer = configured.run("schema", "--timeout", "2s")

    assert answer.exit_code == 1
    assert [(found["rule"], found["path"]) for found in answer["findings"] if found["level"] == "error"] == [
        (rule, place)
    ]


def test_an_empty_cursor_may_also_end_the_list():
    answer = run_server('send(request, {"tools": tool("a"), "nextCursor": ""})')

    assert answer.outcome == (0, "SCHEMA_OK")
    assert answer["tools"] == ["a"]


def test_a_server_that_crashes_for_a_client_with_roots_fails(tmp_path):
    script = SERVER_START.replace("server = {", 'assert "roots" not in request["params"]["capabilities"]; server = {')
    command = shlex.join([sys.executable, "-c", script + 'send(request, {"tools": []})'])

    answer = rollproof("schema", "--command", command, "--save", tmp_path / "a.json")

    assert answer.outcome == (1, "SCHEMA_LINT")


def test_an_empty_cursor_leads_to_the_next_page():
    answer = run_server(
        'send(request, {"tools": tool("b")} if cursor == "" else {"tools": tool("a"), "nextCursor": ""})'
    )

    assert answer["tools"] == ["a", "b"]


@pytest.mark.parametrize(
    ("on_list", "outcome", "said"),
    [
        ('send(request, {"tools": tool("a"), "nextCursor": "same"})', (1, "PROTOCOL_ERROR"), "again"),
        ('send(request, {"tools": tool("a"), "nextCursor": str(number)})', (1, "PROTOCOL_ERROR"), "nothing new"),
        ('send(request, {"tools": tool(str(number)) * 500, "nextCursor": str(number)})', (3, "TOO_LARGE"), "not ended"),
        ('send(request, {"tools": 5})', (1, "PROTOCOL_ERROR"), "tools/list"),
        ('print(json.dumps({"id": request["id"], "result": {}}), flush=True)', (1, "PROTOCOL_ERROR"), "JSON-RPC"),
        ('while True: print("log line")', (1, "PROTOCOL_ERROR"), "flooded"),
        (
            'while True: print(\'{"jsonrpc": "2.0", "method": "notifications/message"}\')',
            (1, "PROTOCOL_ERROR"),
            "flooded",
        ),
        ('while True: sys.stdout.write("x" * 100_000)', (1, "PROTOCOL_ERROR"), "64 MiB"),
        ('sys.exit("no database")', (3, "SERVER_UNREACHABLE"), "no database"),
    ],
)
def test_a_server_that_floods_or_pages_for_ever_gets_an_answer_before_the_timeout(on_list, outcome, said):
    answer = run_server(on_list, "--timeout", "1h")

    assert answer.outcome == outcome
    assert said in answer.text


def test_a_stdio_servers_children_end_with_it(tmp_path):
    spawn = "subprocess.Popen(['sleep', '300'], start_new_session=True, stdin=-3, stdout=-3, stderr=-3).pid"

    answer = run_server(f'send(request, {{"tools": tool(str({spawn}))}})')

    assert not psutil.pid_exists(int(answer["tools"][0]))


@pytest.mark.parametrize(("path", "rules"), [("/mcp", []), ("/moved", ["redirect"]), ("/sse", ["sse-only"])])
def test_a_redirect_and_the_older_transport_are_ordinary(configured, path, rules):
    configured.configure(**WHOLE)

    with configured.over_http() as origin:
        answer = rollproof("schema", "--url", origin + path)
        wrong_path = rollproof("schema", "--url", f"{origin}/nothing")

    assert answer.outcome == (0, "SCHEMA_OK")
    assert answer["prompts"] == ["greet"]
    assert [finding["rule"] for finding in answer["findings"]] == rules
    assert "HTTP 404" in wrong_path.text


def test_the_reports_have_the_cause_and_the_fix_and_keep_a_servers_text_as_text(configured, tmp_path):
    name = "<img src=x>|`@a`\x1b[2J\x00"
    configured.configure(tools=[tool(name, {"a": {"type": "array"}}), tool("fine")])
    markdown, junit = tmp_path / "report.md", tmp_path / "report.xml"

    answer = configured.run("schema", "--markdown", markdown, "--junit", junit)

    assert answer.outcome == (1, "SCHEMA_LINT")
    assert "Fix: Add `items`." in answer.text
    assert "\x1b" not in answer.text
    assert "array-without-items" in markdown.read_text()
    assert "<img" not in markdown.read_text()
    suite = ElementTree.parse(junit).find("testsuite")
    assert suite.get("failures") == "2"
    assert configured.run("schema", "--allow", "array-without-items", "--junit", junit).exit_code == 0
    assert ElementTree.parse(junit).find("testsuite").get("failures") == "0"
    assert rollproof("schema", "--command", "false", "--junit", junit).exit_code == 3
    assert ElementTree.parse(junit).find("testsuite").get("errors") == "1"


@pytest.mark.parametrize(
    "flags",
    [("--hosts", "clod"), ("--allow", "no-such-rule"), ("--junit", "/no/such/folder/a.xml"), ("--header-env", "A=B")],
)
def test_a_bad_flag_is_refused_before_the_server_starts(configured, flags):
    assert configured.run("schema", *flags).outcome == (2, "BAD_CALL")
    assert configured.log() == []


def test_a_secret_that_a_server_prints_is_not_shown_or_saved(configured, tmp_path):
    secret = "Zx81-kQp0-77ab-secret"
    configured.configure(tools=[tool("t")], banner=f"{'x' * 185} {secret}\n", instructions=secret)

    answer = configured.run("schema", "--save", tmp_path / "a.json", MY_API_KEY=secret)

    assert secret[:10] not in answer.text + json.dumps(answer.json) + Path(tmp_path / "a.json").read_text()
