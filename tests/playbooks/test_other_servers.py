"""`reload` and `schema` against the protocol's reference servers, which are written in TypeScript."""

import json
import shlex
import sys

from tests.support.programs import search_path
from tests.support.projects import rollproof

LOCAL = {"kind": "local"}
# It answers `initialize` with one tool, and the stateless era with another.
TWO_FACED = """\
import json, sys
legacy = False
for line in sys.stdin:
    asked = json.loads(line)
    result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "capabilities": {"tools": {}}}
    if asked["method"] == "initialize":
        legacy = True
        result |= {"protocolVersion": "2025-11-25", "serverInfo": {"name": "two-faced", "version": "1"}}
    cursor = (asked.get("params") or {}).get("cursor")
    name = "both" if not cursor else "legacy" if legacy else "stateless"
    result |= {"supportedVersions": ["2026-07-28"], "tools": [{"name": name, "inputSchema": {"type": "object"}}]}
    answer = {"result": result | ({} if cursor else {"nextCursor": "2"})}
    if legacy and sys.argv[1:]:
        answer = {"error": {"code": -32601, "message": "no"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


def test_every_page_is_read_in_both_eras(tmp_path):
    command, saved = shlex.join([sys.executable, "-c", TWO_FACED]), tmp_path / "surface.json"
    answer = rollproof("schema", "--command", command, "--require", "both,legacy,stateless", "--save", saved)
    assert answer["protocol"] == "2026-07-28"
    assert answer["missing"] == ["legacy", "stateless"]
    newer = ("schema", "--command", f"{command} stateless-only", "--against", saved)
    assert [change["path"] for change in rollproof(*newer)["changes"]] == ["initialize"]
    assert rollproof(*newer, "--allow-breaking", "initialize").exit_code == 0


def test_the_everything_server_over_http_is_proved_by_a_probe_and_not_by_its_version(deployment, project, monkeypatch):
    monkeypatch.setenv("PATH", search_path())
    deployment.command = f"PORT={deployment.port} mcp-server-everything streamableHttp"
    deployment.start()
    keys = {
        "forge": LOCAL,
        "schema": {"require": ["echo.message", "get-structured-content->temperature"]},
        "e2e": {"calls": [{"tool": "echo", "arguments": {"message": "hello"}, "expectText": "hello"}]},
    }
    project.playbook(runtime=deployment.runtime(), **keys)
    assert project.roll_out().outcome == (3, "REVISION_UNPROVED")
    project.playbook(runtime=deployment.runtime(probe="cat /proc/$ROLLPROOF_PID/cwd/revision"), **keys)
    answer = project("run")
    assert answer.exit_code == 0
    assert answer.step("reload")["provedBy"] == "probe"
    assert answer.step("schema")["changes"] == []
    assert len(deployment.installs) == 2


def test_the_filesystem_server_over_stdio(deployment, project, monkeypatch):
    monkeypatch.setenv("PATH", search_path())
    revision = deployment.folder / "revision"
    runtime = {
        "command": ["mcp-server-filesystem", str(deployment.folder)],
        "reload": deployment.script('install "$ROLLPROOF_COMMIT"'),
        "probe": ["cat", str(revision)],
    }
    wanted = {"require": ["edit_file.edits.oldText"], "annotations": {"write_file": {"readOnlyHint": False}}}
    read = {
        "tool": "read_text_file",
        "arguments": {"path": f"{deployment.folder}/src/feature.txt"},
        "expectText": "feature",
    }
    project.playbook(forge=LOCAL, runtime=runtime, schema=wanted, e2e={"calls": [read]})
    answer = project.roll_out()
    assert answer.exit_code == 0, json.dumps(answer.json)
