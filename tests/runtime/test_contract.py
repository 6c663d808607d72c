import pytest

from tests.support.processes import Sleeper
from tests.support.servers import Workspace, serving

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"execution_contract": {"writePaths": []}}, "INVALID_ARGUMENTS"),
        ({"executionContract": {"write_paths": []}}, "INVALID_EXECUTION_CONTRACT"),
        ({"executionContract": {"writePaths": ["/etc"]}}, "INVALID_EXECUTION_CONTRACT"),
        ({"executionContract": {"writePaths": ["src/../.."]}}, "INVALID_EXECUTION_CONTRACT"),
        ({"executionContract": {"writePaths": [""]}}, "INVALID_EXECUTION_CONTRACT"),
        ({"executionContract": {"writePaths": "src"}}, "INVALID_EXECUTION_CONTRACT"),
        ({"executionContract": {"maxFiles": -1}}, "INVALID_EXECUTION_CONTRACT"),
        ({"executionContract": {"maxFiles": True}}, "INVALID_EXECUTION_CONTRACT"),
        ({"executionContract": {"maxWallMs": 0}}, "INVALID_EXECUTION_CONTRACT"),
        ({"executionContract": {"expectedHead": "abc1234"}}, "INVALID_EXECUTION_CONTRACT"),
        ({"executionContract": {"expectedHead": "0" * 40}}, "STALE_WORKSPACE"),
        ({"executionContract": {"toolchainId": "nope"}}, "TOOLCHAIN_UNAVAILABLE"),
        ({"executionContract": {"toolchainId": "partial"}}, "TOOLCHAIN_UNAVAILABLE"),
        ({"profile": "nope"}, "UNKNOWN_PROFILE"),
        ({"profile": "absent"}, "PROVIDER_UNAVAILABLE"),
        ({"workspaceId": "ws_nope"}, "UNKNOWN_WORKSPACE"),
        ({"prompt": "x" * 1_000_001}, "INVALID_ARGUMENTS"),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_refused_start_starts_nothing(workspace, repo, arguments, code):
    assert workspace.refusal("agent_start", **{"profile": "shell", "prompt": "touch ran", **arguments}) == code
    assert workspace.call("agent_list")["agents"] == []
    assert not (repo.path / "ran").exists()


def test_an_unreadable_head_is_stale(workspace, repo):
    contract = {"expectedHead": repo.head}
    repo.write(".git/refs/heads/main", "junk")
    assert workspace.refusal("agent_start", profile="shell", prompt="", executionContract=contract) == "STALE_WORKSPACE"


def test_a_start_says_how_it_is_enforced(workspace):
    bounded = workspace.call("agent_start", profile="shell", prompt="", executionContract={"writePaths": ["./src/"]})
    assert bounded["enforcement"] == "OBSERVE_AND_ABORT"
    assert workspace.finish(bounded["agentId"])["status"] == "idle"
    status, candidate = workspace.run("echo x >> README.md; echo > .git/hooks/pre-push; sleep 0.2")
    assert status["enforcement"] == "OBSERVE_ONLY"
    assert status["terminalReason"] == "completed"
    assert candidate["changedPaths"] == [".git/hooks/pre-push", "README.md"]


def test_max_files_works_alone_and_counts_over_all_turns(workspace):
    agent = workspace.start("sed -i s/a/b/ src/a.txt; echo x > one; sleep 0.6", maxFiles=2)
    assert workspace.finish(agent)["scopeState"] == "WITHIN_SCOPE"
    status = workspace.resume(agent, f"echo x > two; {Sleeper()}")
    assert status["terminalReason"] == "scope_violation"
    assert status["changedPathCount"] == 3
    assert "maxFiles" in status["detail"]


def test_max_files_alone_does_not_open_protected_files(workspace):
    assert workspace.run("echo A=1 > .env", maxFiles=5)[1]["unexpectedPaths"] == [".env"]


def test_a_turn_that_times_out_keeps_its_candidate(workspace):
    status, candidate = workspace.run(f"echo x >> src/a.txt; {Sleeper()}", writePaths=["src"], maxWallMs=1000)
    assert status["status"] == "error"
    assert status["terminalReason"] == "timeout"
    assert candidate["present"] is True
    assert candidate["scopeState"] == "WITHIN_SCOPE"


def test_a_provider_error_keeps_its_candidate(workspace):
    status, candidate = workspace.run("echo x >> src/a.txt; echo broke >&2; exit 3", writePaths=["src"])
    assert status["terminalReason"] == "provider_error"
    assert candidate["present"] is True
    assert "code 3. broke" in status["detail"]


def test_silence_reads_as_stalled_and_ends_no_worker(workspace, tmp_path):
    script = f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; while :; do echo x >> src/a.txt; sleep 0.02; done"
    agent = workspace.start(script, idleTimeoutMs=400)
    assert workspace.status_when(agent, lambda status: status["activity"] == "stalled")["status"] == "running"
    (tmp_path / "go").touch()
    status = workspace.status_when(agent, lambda status: status["activity"] == "active")
    assert status["changedPaths"] == ["src/a.txt"]
    assert status["lastFileMutationAt"] == status["lastActivityAt"]


def test_the_same_attempt_key_returns_the_same_agent(workspace, repo):
    request = {"profile": "shell", "prompt": "git commit -q --allow-empty -m x", "attemptKey": "k"}
    request["executionContract"] = {"expectedHead": repo.head}
    first = workspace.call("agent_start", **request)["agentId"]
    workspace.finish(first)
    assert workspace.call("agent_start", **request)["agentId"] == first
    assert workspace.refusal("agent_start", **request | {"prompt": "other"}) == "ATTEMPT_REPLAY_CONFLICT"
    assert workspace.call("agent_list")["total"] == 1


def test_a_checkout_has_one_turn_at_a_time(server, workspace, repo):
    agent = workspace.start(str(Sleeper()))
    for busy in (workspace, Workspace(server, repo.path / "src")):
        assert busy.refusal("agent_start", profile="shell", prompt="") == "WORKSPACE_BUSY"
        assert busy.refusal("workspace_verify", toolchainId="posix", verifier="sh") == "WORKSPACE_BUSY"
    assert workspace.refusal("agent_continue", agentId=agent, prompt="") == "AGENT_ALREADY_RUNNING"
    elsewhere = Workspace(server, repo.path, mode="worktree")
    assert elsewhere.run("true")[0]["terminalReason"] == "completed"
    assert elsewhere.refusal("agent_status", agentId=agent) == "UNKNOWN_AGENT"


def test_capacity_is_limited(tmp_path, repo):
    with (
        serving(tmp_path / "s", tmp_path, agents={"maxConcurrent": 1}) as session,
        Workspace(session, repo.path) as one,
    ):
        other = Workspace(session, repo.path, mode="worktree")
        agent = one.start(str(Sleeper()))
        assert other.refusal("agent_start", profile="shell", prompt="") == "NO_EXECUTION_CAPACITY"
        assert other.call("agent_preflight", profile="shell")["readiness"]["capacityAvailable"] is False
        assert one.call("agent_cancel", agentId=agent)["status"] == "stopped"
        assert other.run("true")[0]["status"] == "idle"


@pytest.mark.parametrize(("profile", "received"), [("echo", " é\r\n$HOME "), ("briefed", "Be brief.\n\n é\r\n$HOME ")])
def test_the_prompt_arrives_byte_for_byte_after_the_body(workspace, profile, received):
    assert workspace.finish(workspace.start(" é\r\n$HOME ", profile))["latestResponse"] == received


def test_long_results_are_truncated_and_say_so(workspace):
    status, candidate = workspace.run(
        "for n in $(seq 300); do echo > src/$n; done; head -c 9000000 /dev/zero | tr '\\0' x"
    )
    assert len(status["changedPaths"]) == 200
    assert status["changedPathCount"] == 300
    assert status["truncated"] is True
    assert len(status["latestResponse"]) == 16_000
    assert status["responseBytes"] == 9_000_000
    assert len(candidate["changedPaths"]) == 200
    assert candidate["counts"]["changedPaths"] == 300
    assert candidate["truncated"] is True


def test_workers_and_verifiers_get_a_minimal_marked_environment(tmp_path, repo):
    secrets = {"GH_TOKEN": "forge", "ROLLPROOF_TOKEN": "runtime", "MODEL_KEY": "model", "OTHER": "other"}
    script = 'echo "$GH_TOKEN$ROLLPROOF_TOKEN$OTHER/$MODEL_KEY/$FIXED/${ROLLPROOF_MARK:+marked}"'
    with serving(tmp_path / "server", tmp_path, variables=secrets) as session:
        workspace = Workspace(session, repo.path)
        assert workspace.finish(workspace.start(script, "keyed"))["latestResponse"] == "/model/1/marked\n"
        assert workspace.run(script)[0]["latestResponse"] == workspace.verify(script)["stdout"] == "///marked\n"
        ancestors = workspace.run("cat /proc/$PPID/environ /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/environ")[0]
        assert "PATH=" in ancestors["latestResponse"]
        assert "_TOKEN" not in ancestors["latestResponse"]
