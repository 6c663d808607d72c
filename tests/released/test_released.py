"""What users stored with an earlier release must open, whole, in this one.

Each folder here was written by the release that it is named for. Never regenerate one. The signing keys in the archives
were made for these fixtures and sign nothing else.
"""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from rollproof_evidence import layout
from rollproof_playbooks.deploy.instances import ManagedProcess
from rollproof_playbooks.flags import RolloutFlags
from rollproof_playbooks.playbook.definitions import definition_digest
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.replay.pins.manifest import Manifest
from rollproof_playbooks.rollout import selection
from rollproof_runtime import documents
from rollproof_runtime.agents.store import AgentStore
from rollproof_runtime.workspace import storage
from tests.support.processes import ROLLPROOF
from tests.support.projects import Project, rollproof
from tests.support.releases import Releases
from tests.support.repositories import Repo
from tests.support.servers import Workspace, serving

pytestmark = pytest.mark.quick


HERE = Path(__file__).parent
WRITTEN_IN = "/tmp/rollproof-0.2.0"


def unpack(name, folder):
    folder.mkdir()
    subprocess.run(["tar", "-xJf", HERE / "0.2.0" / f"{name}.tar.xz", "--no-same-owner", "-C", folder], check=True)
    return folder


def restore_rollout(name, tmp_path, monkeypatch):
    """Unpack a rollout in flight, and point its absolute paths at the new place."""
    folder = unpack(name, tmp_path / name)
    monkeypatch.setenv("ROLLPROOF_HOME", str(folder / "home"))
    project = Project(folder)
    project.checkout.git("remote", "set-url", "upstream", project.upstream.path)
    top = selection.select(RolloutFlags(str(project.playbook_path)), project.checkout.path).paths.top
    (stored,) = (folder / "home/data/rollouts").iterdir()
    stored.rename(top)
    (top / "port/.git").write_text(f"gitdir: {top}/clone.git/worktrees/port\n")
    (top / "clone.git/worktrees/port/gitdir").write_text(f"{top}/port/.git\n")
    return project, Repo(top / "port")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_playbook_keeps_its_definition_digests(release, tmp_path):
    shutil.unpack_archive(HERE / release / "evidence.zip", tmp_path)
    path = HERE / release / "evidence.yaml"
    playbook = documents.parse(Playbook, path.read_text(), path, "BAD_PLAYBOOK")

    records = [record for record in layout.read_chain(tmp_path).records if record.step != "attest"]

    assert records
    for record in records:
        assert record.definition_digest == definition_digest(playbook, record.step)


def test_evidence_of_0_1_0_opens_but_cannot_pass_without_its_requirements(tmp_path):
    archive = HERE / "0.1.0/evidence.zip"
    shutil.unpack_archive(archive, tmp_path)

    untrusted = rollproof("evidence.verify", "--dir", archive)
    answer = rollproof("evidence.report", "--dir", archive, "--key", tmp_path / "key.pub", "--out", tmp_path / "a.html")

    assert untrusted.outcome == (3, "UNTRUSTED_KEY")
    assert answer["state"] == "UNKNOWN"
    assert {step["verdict"] for step in answer["steps"]} == {"PASS"}


def test_evidence_of_0_2_0_passes_and_shows_every_section(tmp_path):
    flags = ("--dir", HERE / "0.2.0/evidence.zip", "--key", HERE / "0.2.0/evidence.pub")

    answer = rollproof("evidence.report", *flags, "--out", tmp_path / "report.html")

    assert answer.outcome == (0, "PASS")
    assert [step["verdict"] for step in answer["steps"]] == ["PASS"] * 12
    assert [criterion["verdict"] for criterion in answer["review"]["criteria"]] == ["PASS", "PASS"]
    page = (tmp_path / "report.html").read_text()
    for section in ("port", "check", "witness", "ci", "schema", "e2e"):
        assert f'<h2 id="{section}">' in page
    assert "Add a tool" in page


def test_a_rollout_that_awaited_approval_merges_without_repeating_a_step(tmp_path, monkeypatch):
    project, _ = restore_rollout("awaiting-approval", tmp_path, monkeypatch)
    folder = project.playbook_path.parent
    before = project("status")
    stored_records = len(before.records())
    rollproof("evidence.trust", "--key", folder / "reviewer.pub")

    approved = project("approve", "--approval", folder / "approval.json")
    merged = project("run")

    assert before.outcome == (4, "WAITING")
    assert approved.outcome == (0, "APPROVED")
    assert merged.outcome == (0, "DONE")
    assert {record.step for record in merged.records()[stored_records:]} == {"approve", "merge"}
    assert project.upstream.git("rev-parse", "main") == before["head"]


def test_a_port_that_stopped_at_a_conflict_continues(tmp_path, monkeypatch):
    project, worktree = restore_rollout("in-conflict", tmp_path, monkeypatch)
    before = project("status")
    worktree.write("src/feature.txt", "both\n")
    worktree.git("add", "src/feature.txt")

    ported = project("port", "--continue")

    assert before.outcome == (1, "PORT_CONFLICT")
    assert ported.outcome == (0, "PORTED")
    assert ported["resolvedByHand"] == ["src/feature.txt"]


def test_the_state_of_a_served_process_opens():
    instance = ManagedProcess.read(HERE / "0.2.0/served/instance.json")

    assert instance.start == ("python", "server.py", "{port}")
    assert instance.revision[:12] in instance.folder


def test_a_saved_surface_is_compared_with_a_server():
    answer = rollproof("schema", "--command", f"{ROLLPROOF} serve", "--against", HERE / "0.2.0/surface.json")

    assert answer.outcome == (1, "SCHEMA_BREAKING")
    assert [change["path"] for change in answer["changes"] if change["kind"] == "breaking"] == ["new", "old"]


def test_runtime_state_of_0_1_0_is_migrated(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((HERE / "0.1.0/state.sql").read_text())

        store = AgentStore(str(tmp_path))
        (agent,), _ = store.agents()

        assert agent.reason == "completed"
        assert list(store.candidate(agent.id).changed) == ["src/a.txt"]
        assert store.workspace(agent.workspace_id).checkout == agent.checkout
        assert database.execute("PRAGMA user_version").fetchone() == (2,)


def test_an_agent_of_0_2_0_keeps_its_candidate_and_its_baseline(tmp_path):
    folder = unpack("runtime", tmp_path / "runtime")
    state = folder / "home/data/runtime"
    with closing(sqlite3.connect(state / "state.db")) as database, database:
        for table in ("workspaces", "agents", "candidates"):
            database.execute(f"UPDATE {table} SET body = replace(body, ?, ?)", (WRITTEN_IN, str(tmp_path)))
        ((workspace_id, agent),) = database.execute("SELECT workspace_id, id FROM agents")

    with serving(folder, folder) as session:
        workspace = Workspace(session, folder / "repo")
        workspace.opened = {"workspaceId": workspace_id}
        stored = workspace.candidate(agent, includePatch=True)
    baseline = storage.load(str(state / "agents" / agent / "baseline"))

    assert stored["changedPaths"] == ["src/a.txt"]
    assert "+more" in stored["patch"]
    assert stored["scopeState"] == "WITHIN_SCOPE"
    assert baseline.top == f"{WRITTEN_IN}/runtime/repo"
    assert baseline.index_entries("src/a.txt")


def test_a_replay_manifest_plan_and_results_open(tmp_path, monkeypatch):
    folder = unpack("replay", tmp_path / "replay")
    monkeypatch.setenv("ROLLPROOF_HOME", str(folder / "home"))

    pin = Manifest.load(folder / "manifest.json").get_fix("sum")
    answer = rollproof("replay.report", "--plan", folder / "plan.json", "--results", folder / "results")

    assert [held_out.path for held_out in pin.tests] == ["tests/test_calc.py"]
    assert answer.exit_code == 0
    assert [trial["verdict"] for trial in answer["trials"]] == ["PASS"]


def test_two_finished_rollouts_become_the_history_of_their_server_which_keeps_its_data(tmp_path, monkeypatch):
    folder = unpack("deployed", tmp_path / "deployed")
    monkeypatch.setenv("ROLLPROOF_HOME", str(folder / "home"))
    releases = Releases(Project(folder))
    releases.ports["default"] = 28431
    releases.checkout.git("remote", "set-url", "upstream", releases.upstream.path)
    for state in folder.glob("home/data/served/*/*.json"):
        state.write_text(state.read_text().replace(WRITTEN_IN, str(tmp_path)))

    try:
        stopped = releases.project("verify")
        restarted = releases.follow(stopped)
        rolled_back = releases.project("rollback")
        tools = releases.tools("default")
        notes = releases.add_note("new", "default")
    finally:
        releases.stop_servers()

    assert stopped.outcome == (1, "NOT_SERVING")
    assert restarted.outcome == (0, "DONE")
    assert rolled_back.outcome == (0, "DONE")
    assert tools == ["hello"]
    assert notes == ["precious", "new"]
