"""The lint predicts what each of the four real hosts does, and `compat` reports it.

The expected values were measured. A new version of a host that behaves differently fails here.
"""

import os
import sys
from pathlib import Path

import pytest

from rollproof_playbooks.cli.server_reports.content import predict_table
from rollproof_playbooks.surface_details import LintFinding
from tests.support.programs import HOSTS, search_path
from tests.support.projects import rollproof
from tests.support.surfaces import TEXT, tool

S, A, D, L = "shown", "altered", "dropped", "lost"
DRAFT_4 = {"n": {"type": "number", "minimum": 0, "exclusiveMinimum": True}}
CONSTRAINED = {
    "n": {"type": "number", "minimum": 1, "maximum": 5, "default": 2},
    "s": TEXT | {"pattern": "a", "format": "uri"},
}
NAMES_OF_THE_HOSTS_OWN_TOOLS = "write_file replace run_shell_command web_fetch Bash Edit bash apply_patch task"
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}

# Each tool with its fate in Claude Code, Codex, OpenCode and Gemini CLI.
TOOLS_THAT_SPARE_THE_SERVER = [
    (tool("plain-name"), (S, S, S, S)),
    *((tool(name), (S, S, S, S)) for name in NAMES_OF_THE_HOSTS_OWN_TOOLS.split()),
    (tool("ask_user"), (S, S, S, D)),
    (tool("files.read"), (A, A, D, S)),
    (tool("files_read"), (D, A, S, S)),
    (tool("a b"), (A, A, A, A)),
    (tool("k" * 52), (S, S, S, S)),
    (tool("m" * 70), (S, S, S, A)),
    (tool("n" * 128), (D, A, S, A)),
    (tool("longest_description", description="x" * 4096), (S, S, S, S)),
    (tool("long_description", description="x" * 10_000), (A, S, S, S)),
    (tool("any_of", {"a": TEXT, "b": TEXT}, anyOf=[{"required": ["a"]}, {"required": ["b"]}]), (A, S, S, S)),
    (tool("one_of", {"a": TEXT, "b": TEXT}, oneOf=[{"required": ["a"]}, {"required": ["b"]}]), (A, S, S, S)),
    (tool("no_items", {"a": {"type": "array"}}), (S, A, S, S)),
    (tool("constrained", CONSTRAINED), (S, A, S, S)),
    (tool("large", {f"p{number}": TEXT | {"description": "y" * 60} for number in range(100)}), (S, A, S, S)),
    (tool("bracketed", {"filter[name]": TEXT}), (D, S, S, S)),
    (tool("draft_4", DRAFT_4), (D, A, S, S)),
    (tool("tuple", {"a": {"type": "array", "items": [TEXT, TEXT]}}, **DRAFT_7), (S, D, S, S)),
    (tool("required_true", {"a": TEXT | {"required": True}}), (D, D, S, S)),
    (tool("nested_true", {"a": {"type": "object", "properties": {"b": True}}}), (S, A, S, S)),
    (tool("open_map", {}, additionalProperties=TEXT), (S, S, A, S)),
    (tool("nullable", {"a": {"type": ["string", "null"]}}), (S, S, S, S)),
    (tool("local_ref", {"a": {"$ref": "#/$defs/text"}}, **{"$defs": {"text": TEXT}}), (S, S, S, S)),
    (tool("twice"), (D, D, D, D)),
    (tool("twice", {"b": TEXT}), (D, D, D, D)),
    *((tool(f"filler_{number}"), (S, S, S, S)) for number in range(200)),
]
SERVERS = {
    "tools that spare the server": TOOLS_THAT_SPARE_THE_SERVER,
    "a property schema of true": [(tool("t", {"x": True}), (S, A, L, L)), (tool("other"), (S, S, L, L))],
    "no type": [({"name": "t", "inputSchema": {"properties": {"a": TEXT}}}, (D, A, L, L))],
    "an array as output": [(tool("t", output={"type": "array", "items": TEXT}), (S, S, S, L))],
    "two pages": [(tool("first"), (S, S, S, S)), (tool("second"), (S, S, S, D))],
    "an empty cursor": [(tool("first"), (S, S, S, S)), (tool("second"), (D, S, S, D))],
    "a null description": [(tool("t", description=None), (S, S, L, L))],
    "a hint that is not a boolean": [(tool("t") | {"annotations": {"readOnlyHint": "x"}}, (D, L, L, L))],
}


def observe(answer, name):
    reports = [answer["hosts"][host] for host in HOSTS]
    return tuple(report["tools"][name]["status"] if report["serverLoaded"] else L for report in reports)


CURSORS = {"two pages": {"cursor": "next"}, "an empty cursor": {"cursor": ""}}


@pytest.mark.parametrize("server", SERVERS)
def test_the_lint_predicts_what_compat_sees(configured, server):
    rows = SERVERS[server]
    configured.configure(tools=[definition for definition, _ in rows], **CURSORS.get(server, {}))
    expected = {definition["name"]: fates for definition, fates in rows}

    answer = configured.run("compat", PATH=search_path())

    findings = [LintFinding.model_validate(finding) for finding in configured.run("schema")["findings"]]
    predicted = predict_table(list(expected), HOSTS, findings).rows
    assert {name: observe(answer, name) for name in expected} == expected
    assert {name: tuple(fates) for name, fates in predicted.items()} == expected
    assert answer.exit_code == 1
    assert not {"t", "twice", "plain-name"} & set(configured.log())


@pytest.mark.parametrize("path", ["/moved", "/sse"])
def test_a_server_behind_a_key_and_a_redirect_or_on_the_older_transport(configured, path):
    configured.configure(tools=[tool("get-sum")], header=["X-API-Key", "the-key-value"])

    with configured.over_http() as origin:
        flags = ("--url", origin + path, "--header-env", "X-API-Key=KEY")
        answer = rollproof("compat", *flags, PATH=search_path(), KEY="the-key-value")

    assert observe(answer, "get-sum") == ((S, L, S, S) if path == "/sse" else (S, S, S, S))
    assert answer["hosts"]["claude"]["tools"]["get-sum"]["shownAs"] == "mcp__server__get-sum"
    assert answer["hosts"]["gemini"]["version"][0].isdigit()


def test_a_server_with_no_tools_passes_and_a_waived_loss_does(configured):
    configured.configure(prompts=[{"name": "greet"}])
    assert configured.run("compat", "--hosts", "claude,codex", PATH=search_path()).outcome == (0, "COMPATIBLE")

    configured.configure(tools=[tool("t", {"a[b]": TEXT})])
    flags = ("--hosts", "claude", "--allow", "property-name:t")
    assert configured.run("compat", *flags, PATH=search_path()).outcome == (0, "COMPATIBLE")


def test_a_host_that_is_missing_is_named_and_one_that_is_broken_is_unknown(configured, tmp_path):
    configured.configure(tools=[tool("t")])
    programs = tmp_path / "programs"
    programs.mkdir()
    path = f"{programs}:{Path(sys.executable).parent}"
    nothing = configured.run("compat", PATH=path)
    (programs / "claude").symlink_to(
        next(p for p in (Path(f, "claude") for f in search_path().split(os.pathsep)) if p.exists())
    )
    only_claude = configured.run("compat", PATH=path)
    asked_for = configured.run("compat", "--hosts", "claude,gemini", PATH=path)
    (programs / "codex").write_text("#!/bin/sh\necho 1.0\n")
    (programs / "codex").chmod(0o755)
    broken = configured.run("compat", PATH=path)

    assert nothing.outcome == (3, "HOST_UNAVAILABLE")
    assert only_claude.outcome == (0, "COMPATIBLE")
    assert "npm install --global @google/gemini-cli" in only_claude.text
    assert asked_for.outcome == (3, "HOST_UNAVAILABLE")
    assert broken.outcome == (3, "HOST_FAILED")
