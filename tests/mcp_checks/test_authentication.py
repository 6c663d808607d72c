"""Headers and OAuth, against a small server of the tests' own and against the MCP project's conformance suite."""

import os
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest

from rollproof_playbooks.e2e.relay import http
from rollproof_playbooks.e2e.relay.recorder import TrafficRecorder
from rollproof_runtime.client import Endpoint
from tests.support.programs import search_path
from tests.support.projects import rollproof
from tests.support.surfaces import FOLLOWING_BROWSER, ConfiguredServer, tool

KEY = "the-key-Q7x9-value"
SCENARIOS = """metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd scope-from-www-authenticate
    scope-from-scopes-supported scope-omitted-when-undefined scope-step-up scope-retry-limit token-endpoint-auth-basic
    token-endpoint-auth-post token-endpoint-auth-none pre-registration 2025-03-26-oauth-metadata-backcompat
    2025-03-26-oauth-endpoint-fallback resource-mismatch offline-access-scope offline-access-not-supported
    client-credentials-jwt client-credentials-basic"""


@pytest.fixture
def url(configured):
    configured.configure(tools=[tool("echo")], oauth=True)
    with configured.over_http() as origin:
        yield f"{origin}/mcp"


@pytest.fixture
def browser(tmp_path):
    """A program for the BROWSER variable, which follows the URL that it is given."""
    path = tmp_path / "browser"
    path.write_text(f'#!/bin/sh\nROLLPROOF_AUTH_URL="$1" {FOLLOWING_BROWSER}\n')
    path.chmod(0o755)
    return str(path)


def test_a_header_is_sent_and_never_leaves_its_origin(configured, tmp_path):
    other = ConfiguredServer(tmp_path)
    other.configure(tools=[tool("echo")])
    with configured.over_http() as origin, other.over_http() as other_origin:
        configured.configure(tools=[tool("echo")], header=["X-API-Key", KEY], movedTo=f"{other_origin}/mcp")
        flags = ("--header-env", "X-API-Key=VALUE", "--header-env", "X-Team=TEAM")

        accepted = rollproof("schema", "--url", f"{origin}/mcp", *flags, VALUE=f" {KEY}\n", TEAM="a")
        rejected = rollproof("schema", "--url", f"{origin}/mcp", *flags, VALUE="another", TEAM="a")
        redirected = rollproof("schema", "--url", f"{origin}/moved", *flags, VALUE=KEY, TEAM="a")

    assert accepted.outcome == (0, "SCHEMA_OK")
    assert rejected.outcome == (3, "TOKEN_REJECTED")
    assert redirected.outcome == (3, "SERVER_UNREACHABLE")
    assert other_origin in redirected.text
    assert other.log() == []


def test_the_relay_does_not_follow_a_redirect_to_another_origin(configured, tmp_path):
    other = ConfiguredServer(tmp_path)
    recorder = TrafficRecorder(print)
    with configured.over_http() as origin, other.over_http() as other_origin:
        configured.configure(movedTo=f"{other_origin}/mcp")
        endpoint = Endpoint(url=f"{origin}/moved", headers={"X-API-Key": KEY})
        with http.open_relay(endpoint, recorder) as relay, pytest.raises(httpx2.HTTPError):
            httpx2.post(relay.url, json={"id": 1, "method": "ping"}, trust_env=False)

    assert "not the server's origin" in recorder.relay_problem
    assert other.log() == []


def test_one_login_lasts_and_is_for_that_url_only(configured, url, browser, home):
    before = rollproof("schema", "--url", url)
    configured.configure(tools=[tool("echo")], oauth=True, tokenLifetime=1)

    logged_in = rollproof("login", "--url", url, BROWSER=browser)

    assert "rollproof login --url" in before.text
    assert logged_in.outcome == (0, "LOGGED_IN")
    (store,) = home.glob("data/logins/*/*")
    assert store.stat().st_mode & 0o777 == 0o600
    configured.configure(tools=[tool("echo")], oauth=True)
    time.sleep(1.1)
    flow = ("--flow", configured.flow({"tool": "echo"}), "--host", "claude")
    assert rollproof("e2e", "--url", url, *flow, PATH=search_path()).outcome == (0, "E2E_PASSED")
    assert configured.log().count("authorization") == 1
    assert "refresh_token" in configured.log()
    assert rollproof("schema", "--url", url.replace("/mcp", "/moved")).outcome == (3, "LOGIN_REQUIRED")
    assert rollproof("login", "--url", url, "--logout").outcome == (0, "LOGGED_OUT")
    assert rollproof("schema", "--url", url).outcome == (3, "LOGIN_REQUIRED")


def test_client_credentials_and_a_browser_command(url):
    client = ("--client-id", "ci", "--client-secret-env", "VALUE")

    wrong = rollproof("schema", "--url", url, *client, VALUE="a-wrong-secret")
    right = rollproof("schema", "--url", url, *client, VALUE="the-client-secret")
    broken = rollproof("schema", "--url", url, "--oauth-browser", "echo no display >&2; exit 7")
    working = rollproof("schema", "--url", url, "--oauth-browser", FOLLOWING_BROWSER)

    assert wrong.outcome == (3, "TOKEN_REJECTED")
    assert "invalid_client" in wrong.text
    assert right.outcome == (0, "SCHEMA_OK")
    assert "code 7: no display" in broken.text
    assert working.outcome == (0, "SCHEMA_OK")


def test_an_environment_asks_for_a_login_and_keeps_tokens_out_of_its_evidence(releases, configured, browser, home):
    configured.configure(tools=[tool("echo")], oauth=True)
    settings = releases.environment("staging", oauth={}, env={"LOG": "1"})
    settings["start"] = [sys.executable, "served.py", str(configured.path), "{port}"]
    program = Path(__file__).parents[1] / "support/configured_server.py"
    releases.begin(
        {"served.py": program.read_text()}, environments={"staging": settings}, e2e={"calls": [{"tool": "echo"}]}
    )

    assert releases("deploy").outcome == (3, "LOGIN_REQUIRED")
    assert releases("login", "--env", "staging", BROWSER=browser).outcome == (0, "LOGGED_IN")
    assert releases("deploy").outcome == (0, "DONE")
    releases.merge_by_hand("two")
    assert releases("deploy").outcome == (0, "DONE")

    token = next(line for line in configured.log() if line.startswith("access"))
    stored = [path for path in home.glob("data/served/*/evidence/**/*") if path.is_file()]
    assert not [path for path in stored if token.encode() in path.read_bytes()]


@pytest.mark.parametrize("scenario", SCENARIOS.split())
def test_a_conformance_scenario_for_clients(tmp_path, scenario):
    top = Path(__file__).parents[2]
    argv = ["conformance", "client", "--command", f"{sys.executable} -m tests.support.oauth_client"]
    variables = os.environ | {"PATH": search_path(), "PYTHONPATH": str(top)}

    result = subprocess.run(
        [*argv, "--scenario", f"auth/{scenario}"],
        cwd=tmp_path,
        env=variables,
        capture_output=True,
        text=True,
        check=False,
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert " 0 failed" in result.stdout + result.stderr
