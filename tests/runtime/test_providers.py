"""The real agent programs as workers, against the scripted model."""

import json
import os
import sys
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollproof_playbooks.e2e.scripted import model
from rollproof_playbooks.e2e.scripted.script import INPUT_TOKENS, OUTPUT_TOKENS, Reject, Say, Use
from rollproof_runtime import client
from rollproof_runtime.providers import registry
from rollproof_runtime.providers.interface import TurnRequest
from tests.support.processes import ROLLPROOF, Sleeper
from tests.support.programs import WORKERS, search_path, shell, wired, write_profile
from tests.support.servers import Workspace, serving

SECRETS = {"GH_TOKEN": "forge-secret", "ANTHROPIC_AUTH_TOKEN": "claude-secret", "OPENAI_API_KEY": "codex-secret"}


class Worker:
    """A program with a profile and a scripted model. The model gives `replies` in order, and repeats the last."""

    def __init__(self, stack, folder, repo, program, **settings):
        self.program = program
        self.replies = []
        self.model = stack.enter_context(model.serving(self._next_reply))
        variables = wired(program, self.model, folder / "h")
        if settings.get("provider") == "acp":  # This provider passes no variables, but OpenCode must stay offline.
            settings["passEnv"] = list(variables)
        write_profile(folder / "s", program, **settings)
        session = stack.enter_context(serving(folder / "s", folder, variables=variables | SECRETS))
        self.workspace = stack.enter_context(Workspace(session, repo.path))

    def _next_reply(self, conversation):
        return self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]

    def start(self, *replies):
        self.replies[:] = [shell(self.program, reply) if isinstance(reply, str) else reply for reply in replies]
        return self.workspace.start("The first task.", "worker", writePaths=["src"])

    def run(self, *replies):
        return self.workspace.finish(self.start(*replies))

    def resume(self, status, *replies):
        self.replies[:] = replies
        return self.workspace.resume(status["agentId"], "The second task.")

    def readiness(self):
        return self.workspace.call("agent_preflight", profile="worker")["readiness"]["dispatchState"]

    def served_usage(self):
        count = len(self.model.answered)
        return {
            "inputTokens": count * INPUT_TOKENS,
            "outputTokens": count * OUTPUT_TOKENS,
            "cachedInputTokens": 0,
            "complete": True,
        }


@pytest.fixture
def make_worker(tmp_path, repo):
    with ExitStack() as stack:
        yield lambda program, **settings: Worker(stack, tmp_path, repo, program, **settings)


@pytest.mark.parametrize("program", WORKERS)
def test_an_allowed_edit_and_a_continuation_of_the_same_session(make_worker, repo, program):
    worker = make_worker(program)
    assert worker.readiness() == "UNKNOWN"
    first = worker.run("env > src/env", Say("Edited."))
    assert first["terminalReason"] == "completed"
    assert first["scopeState"] == "WITHIN_SCOPE"
    assert first["changedPaths"] == ["src/env"]
    assert first["latestResponse"] == "Edited."
    assert first["usage"] == worker.served_usage()
    assert worker.readiness() == "READY"
    assert not [secret for secret in SECRETS.values() if secret in repo.read("src/env") and program not in secret]

    second = worker.resume(first, shell(program, "echo > src/two"), Say("Again."))
    assert second["terminalReason"] == "completed"
    assert second["changedPaths"] == ["src/env", "src/two"]
    assert second["latestResponse"] == "Again."
    assert second["usage"] == worker.served_usage()
    assert second["providerSessionId"] == first["providerSessionId"]
    prompts = "\n".join(worker.model.answered[-1].prompts)
    assert [prompts.count(text) for text in ("The brief.", "The first task.", "The second task.")] == [1, 1, 1]


@pytest.mark.parametrize("program", WORKERS)
def test_a_violation_stops_the_worker_and_its_shell(make_worker, program):
    sleeper = Sleeper()
    status = make_worker(program).run(f"{sleeper} & sleep 0.2; echo x >> README.md; wait", Say("Never said."))
    assert status["terminalReason"] == "scope_violation"
    assert status["changedPaths"] == ["README.md"]
    assert sleeper.alive() == []


@pytest.mark.parametrize("program", WORKERS)
def test_a_cancel_ends_the_workers_shell_and_the_session_can_continue(make_worker, program):
    worker = make_worker(program)
    sleeper = Sleeper()
    agent = worker.start(f"true; {sleeper}; true")
    sleeper.running()
    worker.workspace.status_when(agent, lambda status: status["activity"] == "active" and status["providerSessionId"])
    status = worker.workspace.call("agent_cancel", agentId=agent)
    assert status["terminalReason"] == "cancelled"
    assert sleeper.alive() == []
    resumed = worker.resume(status, Say("Back."))
    assert resumed["terminalReason"] == "completed"
    assert resumed["latestResponse"] == "Back."
    assert resumed["usage"]["complete"] is False


@pytest.mark.parametrize("program", WORKERS)
def test_a_model_error_after_an_edit_is_a_provider_error_with_a_candidate(make_worker, program):
    worker = make_worker(program)
    status = worker.run("echo x >> src/a.txt", Reject(400))
    assert status["terminalReason"] == "provider_error"
    assert status["failureKind"] == "model"
    assert "Bad Request" in status["detail"]
    assert worker.workspace.candidate(status["agentId"])["present"] is True


@pytest.mark.parametrize("program", WORKERS)
def test_a_rejected_key_ends_the_turn_and_the_readiness(make_worker, program):
    worker = make_worker(program)
    worker.run(Say("Fine."))
    status = worker.run(Reject(401))
    # The other programs give the status in prose only.
    reports_status = program in ("claude", "gemini")
    assert status["terminalReason"] == "provider_error"
    assert status["failureKind"] == ("auth" if reports_status else "model")
    assert worker.readiness() == ("BLOCKED" if reports_status else "UNKNOWN")
    assert worker.run(Say("Fine."))["terminalReason"] == "completed"


@pytest.mark.parametrize(
    ("program", "delegation"),
    [
        (
            "claude",
            Use(
                "Agent",
                {
                    "description": "x",
                    "prompt": "Inner.",
                    "subagent_type": "general-purpose",
                    "run_in_background": False,
                },
            ),
        ),
        ("opencode", Use("task", {"description": "x", "prompt": "Inner.", "subagent_type": "general"})),
        ("gemini", Use("invoke_agent", {"agent_name": "generalist", "prompt": "Inner."})),
    ],
    ids=["claude", "opencode", "gemini"],
)
def test_usage_includes_the_subagents(make_worker, program, delegation):
    worker = make_worker(program)
    status = worker.run(delegation, Say("Done."))
    assert status["usage"] == worker.served_usage()
    assert len(worker.model.answered) > 2


@pytest.mark.parametrize("program", WORKERS)
def test_usage_is_known_while_the_turn_runs(make_worker, program):
    worker = make_worker(program)
    sleeper = Sleeper()
    agent = worker.start("true", f"true; {sleeper}; true")
    sleeper.running()
    status = worker.workspace.status_when(agent, lambda status: (status["usage"] or {}).get("outputTokens", 0) >= 10)
    assert status["terminal"] is False
    assert status["usage"]["complete"] is False
    assert INPUT_TOKENS <= status["usage"]["inputTokens"] <= worker.served_usage()["inputTokens"]


@pytest.mark.parametrize(
    ("program", "name"),
    [
        ("claude", "sonnet"),
        ("codex", "gpt-5.4"),
        ("gemini", "gemini-2.5-pro"),
        ("pi", "scripted/other"),
        ("opencode", "scripted/other"),
    ],
)
def test_requests_go_to_the_profiles_model(make_worker, program, name):
    worker = make_worker(program, model=name, thinking="high", schema="devspace-agent/v1")
    assert worker.resume(worker.run(Say("Fine.")), Say("Fine."))["terminalReason"] == "completed"
    assert [name.removeprefix("scripted/") in request.model for request in worker.model.answered] == [True, True]


def write_file(repo, path):
    return Use("write", {"filePath": str(repo.path / path), "content": os.urandom(4).hex()})


def test_an_acp_request_to_write_outside_the_contract_is_refused(make_worker, repo):
    (repo.path / "src/link").symlink_to("../docs")
    worker = make_worker(
        "opencode", provider="acp", command=["opencode", "acp"], env={"OPENCODE_PERMISSION": '{"edit":"ask"}'}
    )
    for target in ("README.md", "src/link/guide.md"):
        status = worker.run(write_file(repo, "src/new"), write_file(repo, target), Say("Done."))
        assert status["scopeState"] == "WITHIN_SCOPE"
        assert status["changedPaths"] == ["src/new"]
        assert "refused a write outside the contract" in status["detail"]


def test_opencode_and_its_subagents_edit_inside_the_contract_and_the_users_denials_only(make_worker, repo):
    worker = make_worker("opencode", env={"OPENCODE_PERMISSION": '{"edit": {"*.lock": "deny"}}'})
    delegate = Use("task", {"description": "x", "prompt": "Inner.", "subagent_type": "general"})
    own_writes = [write_file(repo, path) for path in ("src/1", "src/x.lock", "README.md")]
    subagent_writes = [write_file(repo, path) for path in ("src/2", "src/x.lock", "README.md")]
    status = worker.run(*own_writes, delegate, *subagent_writes, Say("Done."))
    assert status["terminalReason"] == "completed"
    assert status["changedPaths"] == ["src/1", "src/2"]


@pytest.mark.parametrize(("program", "prompt"), [("claude", "/cost"), ("opencode", "/src/a.txt has a bug")])
def test_a_turn_that_never_reached_the_model_makes_nothing_ready(make_worker, program, prompt):
    worker = make_worker(program)
    assert worker.workspace.refusal("agent_start", profile="worker", prompt=" ") == "INVALID_ARGUMENTS"
    status = worker.workspace.resume(worker.run(Reject(400))["agentId"], prompt)
    assert (status["terminalReason"] == "completed") == (program == "claude")
    assert worker.readiness() == "UNKNOWN"


def test_a_timeout_during_retries_reports_the_last_error_and_ends_the_readiness(make_worker):
    worker = make_worker("claude")
    worker.run(Say("Fine."))
    worker.replies[:] = [Reject(500)]
    status = worker.workspace.finish(worker.workspace.start("Try.", "worker", maxWallMs=4000))
    assert status["terminalReason"] == "timeout"
    assert "HTTP 500" in status["detail"]
    assert worker.readiness() == "UNKNOWN"


def test_readiness_follows_a_moved_settings_folder(make_worker, tmp_path):
    worker = make_worker("codex", env={"HOME": str(tmp_path), "CODEX_HOME": str(tmp_path / "h/.codex")})
    worker.run(Say("Fine."))
    assert worker.readiness() == "READY"
    (tmp_path / "h/.codex/auth.json").write_text("{}")
    assert worker.readiness() == "UNKNOWN"


def test_gemini_loses_no_long_answer_and_a_loop_that_it_stops_is_no_success(make_worker):
    worker = make_worker("gemini")
    answer = " ".join(map(str, range(60_000)))
    status = worker.run(Say(answer))
    assert status["terminalReason"] == "completed"
    assert status["responseBytes"] == len(answer)
    status = worker.run("true")
    assert status["terminalReason"] == "provider_error"
    assert "Loop detected" in status["detail"]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["opencode", "acp"], "completed"),
        (["true"], "provider_error"),
        ([sys.executable, "-c", "print('junk')"], "provider_error"),
    ],
    ids=["an agent", "exits at once", "prints junk"],
)
def test_any_command_as_an_acp_agent(tmp_path, repo, command, reason):
    with model.serving(lambda _: Say("Hello.")) as scripted:
        write_profile(tmp_path / "s", "acp", command=command, env=wired("opencode", scripted, tmp_path / "h"))
        with serving(tmp_path / "s", tmp_path) as session, Workspace(session, repo.path) as workspace:
            assert workspace.finish(workspace.start("Hello.", "worker"))["terminalReason"] == reason


def test_with_no_config_each_installed_program_has_a_profile(repo):
    variables = {**os.environ, "PATH": search_path()}
    with client.connect(
        client.Endpoint(command=(ROLLPROOF, "serve"), folder=str(repo.path), environment=variables)
    ) as session:
        workspace = Workspace(session, repo.path)
        assert set(WORKERS) <= {agent["name"] for agent in workspace.opened["agents"]}
        assert workspace.call("agent_preflight", profile="codex")["readiness"]["dispatchState"] == "UNKNOWN"


@given(size=st.integers(1, 200_000), junk=st.sampled_from([b"", b"[]\n", b"\xff\n", b'{"type": "result"}\n']))
def test_events_are_read_however_the_output_is_cut_and_no_result_is_no_success(size, junk):
    adapter = registry.create_adapter(TurnRequest("codex", ("codex",), "", ""))
    event_line = json.dumps(
        {"type": "item.completed", "item": {"type": "agent_message", "text": "é" * 2000}}, ensure_ascii=False
    )
    output = junk + event_line.encode() + b"\n"
    for start in range(0, len(output), size):
        adapter.feed_stdout(output[start : start + size])
    assert adapter.report(0).response == "é" * 2000
    assert adapter.report(0).failure == "program"
