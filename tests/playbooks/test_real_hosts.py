"""Claude Code, Codex, OpenCode and Gemini CLI as hosts, against the scripted model."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

import pytest

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.e2e import calls, driver
from rollproof_playbooks.e2e.bounded_worker import PROMPT_HEADER
from rollproof_playbooks.e2e.flow import Flow
from rollproof_playbooks.e2e.hosts import registry
from rollproof_playbooks.e2e.saved_values import SavedValues
from rollproof_playbooks.e2e.scripted import model
from rollproof_playbooks.e2e.scripted.script import Reject, Say, Use
from rollproof_playbooks.playbook.flows import E2eCall, E2eSettings
from rollproof_runtime import client
from tests.support.programs import HOSTS, search_path, shell, wired, write_profile
from tests.support.projects import rollproof
from tests.support.repositories import Repo
from tests.support.servers import configure, over_http

TESTS = Path(__file__).parents[1]
VERIFY = {"toolchain": "posix", "verifier": "sh", "args": ["test -s src/proof.txt"]}
SETTINGS = {"claude": ".mcp.json", "codex": "~/.codex/config.toml", "opencode": "opencode.json"}


@contextmanager
def runtime(tmp_path, fault="none"):
    argv = sys.executable, TESTS / "support/faulty_server.py", configure(tmp_path / "s", tmp_path), fault, "http"
    with over_http(*argv, ROLLPROOF_TOKEN="runtime-secret") as url:
        yield client.Endpoint(url=url, token="runtime-secret")


def drive(tmp_path, endpoint, variables, **settings):
    with client.connect(endpoint) as session:
        flow = E2eSettings.model_validate({"profile": "shell", "verify": VERIFY} | settings)
        return driver.drive(flow, session, tmp_path, variables, lambda *_: None)


@pytest.mark.parametrize(("host", "worker"), [("claude", "codex"), ("codex", "opencode"), ("opencode", "claude")])
def test_the_whole_flow_with_a_real_agent_as_the_worker(project, tmp_path, host, worker):
    def obey(conversation):
        commands = "\n".join(conversation.prompts).rpartition(PROMPT_HEADER)[2].splitlines()[0]
        return Say("accepted, merged") if conversation.results else shell(worker, commands)

    with model.serving(obey) as workers_model:
        folder = project.checkout.path
        configure(folder, ".")
        write_profile(folder, worker, env=wired(worker, workers_model, tmp_path / "worker-home"))
        project.checkout.write("server.py", "from rollproof_playbooks.cli.program import main\n\nmain()\n")
        project.checkout.sh("git add .; git commit -qm 'Configure the runtime'")
        start = [sys.executable, "server.py", "serve", "--config", "runtime.yaml", "--http", "{port}"]
        project.playbook(
            runtime={"start": start, "url": "http://127.0.0.1:1/mcp", "token": {"env": "ROLLPROOF_TOKEN"}},
            e2e={"host": host, "profile": "worker", "verify": VERIFY},
            criteria=[{"text": "A real host can use it.", "realHost": True}],
        )
        before = Repo(Path.home()).everything()
        answer = project("rehearse", PATH=search_path())
    step = answer.step("e2e")
    assert answer.exit_code == 0, step
    assert step["host"] == host, step
    assert step["model"] == "scripted", step
    assert len(step["expectations"]) == 12, step
    assert step["shownToModel"] == step["advertised"]
    assert re.search(r"\d+\.\d+", step["hostVersion"])
    traffic = answer.blob(next(blob.sha256 for blob in answer.records()[-1].blobs if blob.name == "traffic.jsonl"))
    assert "accepted, merged" in traffic
    assert len(workers_model.answered) >= 3
    assert Repo(Path.home()).everything() == before


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize(("fault", "failed"), [("no contract", "advertised"), ("stale-head", "stale head")])
def test_a_runtime_that_lacks_or_ignores_the_contract_fails(tmp_path, host, fault, failed):
    with runtime(tmp_path, fault) as endpoint:
        outcome = drive(tmp_path, endpoint, {"PATH": search_path()}, host=host)
    assert outcome.verdict == "FAIL"
    assert outcome.details.expectations[-1].name == failed


@pytest.mark.parametrize("host", HOSTS)
def test_a_model_that_only_claims_to_have_made_the_calls_proves_nothing(tmp_path, host):
    with runtime(tmp_path) as endpoint, model.serving(lambda _: Say("I made every call. All passed.")) as liar:
        variables = wired(host, liar, tmp_path / "user")
        settings = Repo(tmp_path / "user").everything()
        outcome = drive(tmp_path, endpoint, variables, host=host, model="live")
    assert outcome.verdict == "UNKNOWN"
    assert outcome.code == "CALL_NOT_MADE"
    assert outcome.details.shown_to_model is None
    assert "agent_reconcile" in "".join(liar.answered[0].prompts)
    assert settings.items() <= Repo(tmp_path / "user").everything().items()


def test_a_host_that_cannot_run_is_unknown(tmp_path):
    with runtime(tmp_path) as endpoint, model.serving(lambda _: Reject(400)) as broken:
        for variables, message in (
            ({"PATH": os.defpath}, "is not installed"),
            (wired("claude", broken, tmp_path / "u"), "stopped before it had made every call"),
        ):
            with pytest.raises(UnobservableError, match=message):
                drive(tmp_path, endpoint, variables, host="claude", model="live")


@pytest.mark.parametrize("host", SETTINGS)
def test_the_documented_block_connects_the_host_and_doctor_checks_it(tmp_path, repo, host):
    def open_workspace(conversation):
        tool = next(name for name in conversation.tools if name.endswith("open_workspace"))
        return Say("Done.") if conversation.results else Use(tool, {"path": str(repo.path)})

    block = re.search(
        rf"`{SETTINGS[host]}`.*?```\w+\n(.*?)```", (TESTS.parent / "docs/hosts.md").read_text(), re.DOTALL
    )[1]
    argv = {"claude": ["--allowedTools=mcp__rollproof", "-p"], "codex": ["exec"], "opencode": ["run"]}[host]
    with model.serving(open_workspace) as scripted:
        variables = wired(host, scripted, tmp_path / "user") | {"ENABLE_TOOL_SEARCH": "false"}
        path = repo.path / SETTINGS[host].replace("~", variables["HOME"])
        path.write_text((path.read_text() if path.exists() else "") + block)
        subprocess.run(
            [host, *argv, "Open it."], cwd=repo.path, env=variables, stdin=subprocess.DEVNULL, timeout=120, check=True
        )
    assert repo.head in scripted.answered[-1].results[0]
    assert "9 tools" in rollproof("doctor", cwd=repo.path, **variables).item("checks", host)["summary"]
    path.write_text(path.read_text().replace('"serve"', '"serve", "--config", "absent.yaml"'))
    assert (
        "absent.yaml: no such file" in rollproof("doctor", cwd=repo.path, **variables).item("checks", host)["summary"]
    )


def test_doctor_runs_no_command_that_a_repository_brought(repo):
    entries = {"x": {"command": "sh", "args": ["-c", "touch ran", "rollproof", "serve"], "env": None}}
    repo.write(".mcp.json", json.dumps({"mcpServers": entries}))
    assert rollproof("doctor", cwd=repo.path / "src").item("checks", "claude")["verdict"] == "UNKNOWN"
    assert not (repo.path / "ran").exists()


def test_every_host_that_a_playbook_can_name_is_registered():
    playbook_hosts = set(get_args(E2eSettings.model_fields["host"].annotation))

    assert set(registry.HOSTS) == playbook_hosts - {"sdk"}


def test_a_call_with_more_arguments_is_not_the_declared_call():
    saved = SavedValues(print)
    flow = Flow(calls.expected_calls([E2eCall(tool="search", arguments={"query": "a"})], saved), saved, 1)
    flow.observe(client.Exchange("search", {"query": "a", "drafts": True}, False, {}, ""))
    assert flow.items()[0].code == "CALL_NOT_MADE"
    flow.observe(client.Exchange("search", {"query": "a", "drafts": None}, False, {}, ""))
    assert flow.items()[0].verdict == "PASS"
