import os
import stat

import httpx2
import jsonschema
import pytest

from rollproof_evidence.errors import UnobservableError
from rollproof_runtime import client
from tests.support.processes import ROLLPROOF
from tests.support.projects import rollproof
from tests.support.servers import Workspace, configure, over_http, serving

pytestmark = pytest.mark.quick


READ_ONLY = {"agent_preflight", "agent_status", "agent_list", "agent_reconcile"}
DESTRUCTIVE = {"agent_start", "agent_continue", "agent_cancel", "workspace_verify"}


def test_nine_tools_with_true_annotations(server):
    hints = {tool["name"]: tool["annotations"] for tool in server.list_tools()}
    assert hints.keys() == READ_ONLY | DESTRUCTIVE | {"open_workspace"}
    assert {name for name in hints if hints[name]["readOnlyHint"]} == READ_ONLY
    assert {name for name in hints if hints[name]["destructiveHint"]} == DESTRUCTIVE


def test_every_tool_refuses_an_unknown_argument_within_its_output_schema(server):
    for tool in server.list_tools():
        reply = server.call(tool["name"], {"surprise": 1})
        assert reply.error_code == "INVALID_ARGUMENTS"
        assert "surprise: unknown argument" in reply.text
        jsonschema.validate(reply.result, tool["outputSchema"])


def test_with_agents_off_only_open_workspace_is_there(tmp_path):
    with serving(tmp_path / "s", tmp_path, agents={"enabled": False}) as session:
        assert [tool["name"] for tool in session.list_tools()] == ["open_workspace"]
        assert "Unknown tool" in session.call("agent_list", {"workspaceId": "x"}).text


def test_roots_are_compared_after_resolving_links(tmp_path, repo):
    (repo.path / "out").symlink_to(tmp_path)
    (tmp_path / "repo2").mkdir()
    (tmp_path / "link").symlink_to(repo.path)
    with serving(tmp_path / "s", tmp_path / "link") as session:
        for path in (repo.path / "out", repo.path / "..", tmp_path / "repo2", tmp_path / "absent"):
            assert session.call("open_workspace", {"path": str(path)}).error_code == "PATH_NOT_ALLOWED"
        workspace = Workspace(session, tmp_path / "link" / "src")
        assert workspace.opened["root"] == str(repo.path / "src")
        repo.sh(f"rm -r src; ln -s {tmp_path} src")
        assert workspace.refusal("agent_start", profile="shell", prompt="") == "PATH_NOT_ALLOWED"


def test_with_no_config_the_root_is_the_repository_that_the_server_started_in(tmp_path, repo):
    for folder, code in ((repo.path / "src", None), ("/", "PATH_NOT_ALLOWED")):
        endpoint = client.Endpoint(command=(ROLLPROOF, "serve"), folder=str(folder), environment=os.environ)
        with client.connect(endpoint) as session:
            assert session.call("open_workspace", {"path": str(repo.path)}).error_code == code


def test_the_version_names_the_configuration_and_its_commit_only_while_they_agree(repo, tmp_path):
    configure(repo.path / "s", tmp_path)
    head = repo.commit("Configure", {"s/runtime.yaml": repo.read("s/runtime.yaml")})
    with serving(repo.path / "s", tmp_path, mode="legacy") as committed:
        assert committed.version.endswith(f".at.{head}")
        assert committed.protocol == "2025-11-25"
    with serving(repo.path / "s", tmp_path, protectedPaths=[]) as edited:
        assert head not in edited.version
        assert not committed.version.startswith(edited.version)


def test_http_serves_both_protocol_versions_behind_a_token_and_checks_host_and_origin(tmp_path, repo, home):
    with over_http(ROLLPROOF, "serve", "--config", configure(tmp_path / "s", tmp_path), "--http", "0") as url:
        token_file = home / "config" / "http-token"
        token = token_file.read_text()
        assert url.startswith("http://127.0.0.1:")
        assert stat.S_IMODE(token_file.stat().st_mode) == 0o600
        for mode, protocol in (("auto", "2026-07-28"), ("legacy", "2025-11-25")):
            with client.connect(client.Endpoint(url=url, token=token), mode=mode) as session:
                assert session.protocol == protocol
                assert Workspace(session, repo.path).run("echo hi")[0]["latestResponse"] == "hi\n"
        for wrong in (None, "wrong"):
            with (
                pytest.raises(UnobservableError, match="HTTP 401"),
                client.connect(client.Endpoint(url=url, token=wrong)),
            ):
                pass
        for header, status in (({"Host": "evil.test"}, 421), ({"Origin": "http://evil.test"}, 403)):
            reply = httpx2.post(url, json={}, headers={"Authorization": f"Bearer {token}", **header}, trust_env=False)
            assert reply.status_code == status
        assert rollproof("serve", "--http", url.split(":")[2].split("/")[0]).outcome == (2, "PORT_UNAVAILABLE")


def test_a_broken_config_is_named(tmp_path):
    (tmp_path / "c.yaml").write_text("version: 1\nallowedRoot: [~]\n")
    answer = rollproof("serve", "--config", tmp_path / "c.yaml")
    assert answer.exit_code == 2
    assert "c.yaml:2: allowedRoot: unknown key; did you mean allowedRoots?" in answer.text
