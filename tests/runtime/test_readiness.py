import time

import pytest

from rollproof_runtime import config
from rollproof_runtime.agents import readiness, workspaces
from rollproof_runtime.agents.store import AgentStore
from tests.support.servers import SHELL_PROFILE, Workspace, serving

pytestmark = pytest.mark.quick


def preflight(workspace, profile, **options):
    result = workspace.call("agent_preflight", profile=profile, **options)
    return result["readiness"]["dispatchState"], [blocker["code"] for blocker in result["blockers"]]


def test_blocked_needs_a_known_obstacle_and_ready_every_part(workspace, repo):
    assert preflight(workspace, "shell", toolchainId="posix") == ("READY", [])
    assert preflight(workspace, "nope") == ("BLOCKED", ["UNKNOWN_PROFILE"])
    assert preflight(workspace, "absent") == ("BLOCKED", ["PROVIDER_UNAVAILABLE"])
    assert preflight(workspace, "shell", toolchainId="partial") == ("BLOCKED", ["TOOLCHAIN_UNAVAILABLE"])
    assert workspace.call("agent_list")["total"] == 0
    repo.write(".git/index", "junk")
    assert preflight(workspace, "shell") == ("UNKNOWN", [])


def test_a_provider_is_known_only_by_its_recent_turns_with_the_same_credentials(tmp_path, repo, monkeypatch):
    with serving(tmp_path / "s", tmp_path, variables={"MODEL_KEY": "one"}) as session:
        workspace = Workspace(session, repo.path)
        assert workspace.call("agent_preflight", profile="keyed")["readiness"]["authReady"] == "unknown"
        for script, expected in (("exit 1", "UNKNOWN"), ("exit 77", "BLOCKED"), ("true", "READY")):
            workspace.finish(workspace.start(script, "keyed"))
            assert preflight(workspace, "keyed")[0] == expected
        assert workspace.call("agent_preflight", profile="keyed")["readiness"]["observedAt"]

    loaded = config.load(tmp_path / "s/runtime.yaml")
    store = AgentStore(str(tmp_path / "s/home/data/runtime"))
    opened = workspaces.open_checkout(loaded, store, str(repo.path))
    now = time.time()
    for key, later, expected in (("one", 0, "READY"), ("two", 0, "UNKNOWN"), ("one", 601, "UNKNOWN")):
        monkeypatch.setenv("MODEL_KEY", key)
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        assert readiness.assess_readiness(loaded, store, opened, "keyed", None).dispatch_state == expected


def test_a_workspaces_profiles_may_not_set_commands_and_a_broken_profile_is_reported(workspace, repo):
    profiles = {
        "mine": "\ufeff---\r\nschema: devspace-agent/v1\r\nprovider: claude\r\nthinking: high\r\n---\r\nBody\r\n",
        "off": "---\nprovider: codex\ndisabled: true\n---\n",
        "runs": SHELL_PROFILE,
        "shell": "---\nprovider: codex\n---\n",
        "typo": "---\nprovider: codex\nmodle: x\n---\n",
    }
    for name, text in profiles.items():
        repo.write(f".devspace/agents/{name}.md", text)
    providers = {agent["name"]: agent["provider"] for agent in workspace.opened["agents"]}
    assert providers["mine"] == "claude"
    assert providers["shell"] == "command"
    assert not {"off", "runs", "typo"} & providers.keys()
    runs, shell, typo = workspace.opened["profileProblems"]
    assert "may not use command, auth" in runs
    assert "is taken by" in shell
    assert "typo.md:3: modle: unknown key; did you mean model?" in typo
