import shutil
from pathlib import Path

import pytest

from rollproof_evidence.errors import UnobservableError
from tests.support.processes import Sleeper, eventually
from tests.support.projects import rollproof
from tests.support.repositories import Repo
from tests.support.servers import Workspace, serving

pytestmark = pytest.mark.quick


def test_the_patch_takes_a_dirty_baseline_to_the_end_of_the_last_turn(workspace, repo, tmp_path):
    repo.sh("echo mine >> src/a.txt; echo mine > src/loose; echo mine >> README.md")
    copy = Repo(shutil.copytree(repo.path, tmp_path / "copy"))
    agent = workspace.start(
        r"echo 1 >> src/a.txt; printf '\0\377' > 'src/é bin'; echo > src/gone; git commit -qm x src/a.txt"
    )
    first = workspace.finish(agent)
    second = workspace.resume(
        agent, "rm src/gone src/loose; chmod +x src2/b.txt; ln -s a.txt src/link; echo S=1 > .env"
    )
    expected = {path: (repo.path / path).read_bytes() for path in ("src/a.txt", "src/é bin", "src/link")}
    repo.sh("echo later >> src/a.txt")

    candidate = workspace.candidate(agent, includePatch=True)
    assert candidate["changedPaths"] == [".env", "src/a.txt", "src/link", "src/loose", "src/é bin", "src2/b.txt"]
    assert candidate["driftedPaths"] == ["src/a.txt"]
    assert candidate["patchOmits"] == [".env"]
    assert first["providerSessionId"] == second["providerSessionId"]
    assert second["turn"] == 2
    assert Path(candidate["patchFile"]).read_text() == candidate["patch"]
    copy.git("apply", candidate["patchFile"])
    assert {path: (copy.path / path).read_bytes() for path in expected} == expected
    assert not (copy.path / "src/loose").exists()
    assert (copy.path / "src2/b.txt").stat().st_mode & 0o100


def test_the_diff_hash_names_the_change_and_nothing_else(server, repo):
    hashes = [
        Workspace(server, repo.path, mode="worktree").run(f"echo {text} >> src/a.txt")[1]["diffHash"] for text in "xxy"
    ]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(
    ("edit", "drifted"),
    [
        ("echo y >> README.md", ["README.md"]),
        ("git checkout src/a.txt", ["src/a.txt"]),
        ("git add src", ["src/a.txt"]),
        ("git commit -q --allow-empty -m moved", []),
    ],
)
def test_what_others_do_later_is_drift_and_ends_continuation(workspace, repo, edit, drifted):
    agent = workspace.start("echo x >> src/a.txt", writePaths=["src"])
    workspace.finish(agent)
    at_turn_end = workspace.candidate(agent)
    repo.sh(edit)
    later = workspace.candidate(agent)
    assert later["driftedPaths"] == drifted
    assert later["scopeState"] == "WITHIN_SCOPE"
    assert later["changedPaths"] == ["src/a.txt"]
    assert later["diffHash"] == at_turn_end["diffHash"]
    assert workspace.refusal("agent_continue", agentId=agent, prompt="") == "CONTINUATION_ADMISSION_FAILED"


@pytest.mark.parametrize("script", ["echo x >> README.md", "echo junk > .git/index"])
def test_no_continuation_after_a_violation_or_unknown_attribution(workspace, repo, script):
    agent = workspace.start(script, writePaths=["src"])
    workspace.finish(agent)
    repo.sh("rm .git/index; git reset -q --hard")
    assert workspace.refusal("agent_continue", agentId=agent, prompt="") == "CONTINUATION_ADMISSION_FAILED"


def test_an_agent_continues_after_its_own_commit_and_after_a_cancel(workspace, repo):
    agent = workspace.start("echo x >> src/a.txt; git commit -qam x", writePaths=["src"], expectedHead=repo.head)
    workspace.finish(agent)
    workspace.call("agent_continue", agentId=agent, prompt=str(Sleeper()))
    assert workspace.candidate(agent)["changedPaths"] == ["src/a.txt"]
    assert workspace.call("agent_cancel", agentId=agent)["terminalReason"] == "cancelled"
    assert workspace.resume(agent, "echo done")["latestResponse"] == "done\n"


def test_a_verifiers_writes_are_neither_drift_nor_the_workers_change(workspace):
    agent = workspace.start("echo x >> src/a.txt", writePaths=["src"], maxFiles=2)
    workspace.finish(agent)
    verified = workspace.verify("echo report > report.xml; echo formatted >> src/a.txt; echo y >> README.md")
    assert verified["changedPaths"] == ["README.md", "report.xml", "src/a.txt"]
    workspace.verify("echo again >> report.xml")
    assert workspace.candidate(agent)["driftedPaths"] == []
    status = workspace.resume(agent, "echo x > src/new; sleep 0.6")
    assert status["scopeState"] == "WITHIN_SCOPE"
    assert status["changedPaths"] == ["src/a.txt", "src/new"]
    workspace.resume(agent, "echo forged > report.xml")
    assert workspace.candidate(agent)["unexpectedPaths"] == ["report.xml"]


def test_undoing_a_verifiers_write_outside_is_a_violation(workspace):
    agent = workspace.start("true", writePaths=["src"])
    workspace.finish(agent)
    workspace.verify("echo > report.xml")
    assert workspace.resume(agent, "rm report.xml")["terminalReason"] == "scope_violation"


def test_a_verifier_ends_when_the_host_stops_waiting(server, workspace):
    sleeper = Sleeper()
    call = {"workspaceId": workspace.opened["workspaceId"], "toolchainId": "posix", "verifier": "sh"}
    with pytest.raises(UnobservableError, match="timed out"):
        server.call("workspace_verify", call | {"args": [str(sleeper)]}, timeout=1)
    assert workspace.verify("true", timeoutMs=20_000)["ok"]
    assert not sleeper.alive()


def test_a_patch_is_never_inexact_and_names_what_it_lacks(server, repo):
    with Workspace(server, repo.path / "src") as workspace:
        agent = workspace.start(
            r"echo x >> a.txt; git commit -qam x; git restore -s HEAD~1 a.txt; printf 'caf\351\n' > l"
        )
        workspace.finish(agent)
        candidate = workspace.candidate(agent, includePatch=True)
    assert candidate["patch"] is None
    assert candidate["patchOmits"] == ["a.txt"]
    repo.sh(f"cd src; rm l; git apply {candidate['patchFile']}")
    assert (repo.path / "src/l").read_bytes() == b"caf\351\n"


def test_a_worktree_that_cannot_be_checked_out_is_removed(server, repo):
    repo.commit("Filter", {".gitattributes": "*.md filter=broken\n"})
    repo.sh("git config filter.broken.smudge false; git config filter.broken.required true")
    assert server.call("open_workspace", {"path": str(repo.path), "mode": "worktree"}).error_code == "GIT_FAILED"
    assert len(repo.git("worktree", "list").splitlines()) == 1


def test_a_verifier_does_not_hide_a_persons_edit(workspace, repo):
    agent = workspace.start("true")
    workspace.finish(agent)
    repo.sh("echo mine >> README.md")
    workspace.verify("echo formatted >> README.md")
    assert workspace.candidate(agent)["driftedPaths"] == ["README.md"]


def test_a_verifier_reports_what_it_ran_on(workspace, repo):
    passed = workspace.verify("echo out; echo err >&2")
    assert passed["ok"] is True
    assert passed["stdout"] == "out\n"
    assert passed["stderr"] == "err\n"
    assert passed["head"] == repo.head
    failed = workspace.verify("exit 2")
    assert failed["ok"] is False
    assert failed["exitCode"] == 2
    assert failed["workspaceDigest"] == passed["workspaceDigest"]
    repo.write("src/a.txt", "b\n")
    assert workspace.verify("true")["workspaceDigest"] != passed["workspaceDigest"]
    for toolchain, verifier in (("nope", "sh"), ("posix", "nope"), ("partial", "local")):
        assert (
            workspace.refusal("workspace_verify", toolchainId=toolchain, verifier=verifier) == "TOOLCHAIN_UNAVAILABLE"
        )


def test_a_worktree_starts_from_its_base_and_leaves_the_source_alone(server, repo):
    base = repo.head
    repo.commit("Later", {"later.txt": "x"})
    repo.write("README.md", "uncommitted")
    workspace = Workspace(server, repo.path, mode="worktree", baseRef="HEAD~1")
    opened = workspace.opened
    assert opened["base"] == base
    assert opened["head"] == base
    assert opened["sourceDirty"] is True
    status, _ = workspace.run("cat README.md; ls later.txt; echo x >> src/a.txt", writePaths=["src"])
    assert status["latestResponse"] == "readme\n"
    assert repo.read("src/a.txt") == "a\n"
    assert (
        server.call("open_workspace", {"path": str(repo.path), "mode": "worktree", "baseRef": "-x"}).error_code
        == "UNKNOWN_REF"
    )


def test_the_agents_tasks_list_show_cancel_and_clean(tmp_path, repo):
    variables = {"ROLLPROOF_HOME": str(tmp_path / "server" / "home")}
    scripts = {
        "untouched": "true",
        "on a branch": "git checkout -qb kept; git commit -q --allow-empty -m x",
        "uncommitted": "echo x > new",
        "hidden": "git update-index --assume-unchanged README.md; echo x >> README.md",
        "protected": "echo S=1 > .env",
        "left behind": "git commit -q --allow-empty -m z; git checkout -q HEAD~1",
        "ignored repository": "git init -q build/deep/er",
        "on no branch": "git commit -q --allow-empty -m y",
    }
    with serving(tmp_path / "server", tmp_path) as session:
        worktrees = {name: Workspace(session, repo.path, mode="worktree") for name in (*scripts, "running")}
        agents = {name: worktrees[name].run(script)[0]["agentId"] for name, script in scripts.items()}
        sleeper = Sleeper()
        running = worktrees["running"].start(str(sleeper))

    assert rollproof("agents.list", **variables)["total"] == 9
    shown = rollproof("agents.show", "--id", agents["uncommitted"], "--patch", **variables)
    assert "+x" in shown["candidate"]["patch"]
    assert rollproof("agents.clean", **variables)["agents"] == 0
    assert rollproof("agents.clean", "--older-than", "0", **variables)["agents"] == 2
    left = {name for name, workspace in worktrees.items() if Path(workspace.opened["root"]).exists()}
    assert left == {
        "uncommitted",
        "hidden",
        "protected",
        "left behind",
        "ignored repository",
        "on no branch",
        "running",
    }
    assert rollproof("agents.cancel", "--id", running, **variables)["terminalReason"] == "cancelled"
    assert not sleeper.alive()
    assert rollproof("agents.show", "--id", agents["untouched"], **variables).outcome == (2, "UNKNOWN_AGENT")


def test_a_secret_that_a_worker_prints_or_writes_is_neither_returned_nor_stored(tmp_path, repo):
    key = "made-up-key-0123456789"
    script = "echo $MODEL_KEY | tee src/key.txt; echo fine > src/a.txt; echo $MODEL_KEY >&2; exit 1"
    with (
        serving(tmp_path / "s", tmp_path, variables={"MODEL_KEY": key}) as session,
        Workspace(session, repo.path) as workspace,
    ):
        agent = workspace.start(script, profile="keyed")
        status = eventually(lambda: (reply := workspace.status(agent))["terminal"] and reply)
        candidate = workspace.call("agent_reconcile", agentId=agent, includePatch=True)["candidate"]
        verified = workspace.call("workspace_verify", toolchainId="posix", verifier="sh", args=["cat src/key.txt"])

    assert status["latestResponse"] == "[redacted]\n"
    assert status["detail"].endswith("[redacted]")
    assert verified["stdout"] == "[redacted]\n"
    assert candidate["patchOmits"] == ["src/key.txt"]
    assert "+fine" in candidate["patch"]
    stored = [path for path in (tmp_path / "s/home").rglob("*") if path.is_file()]
    assert [path for path in stored if key.encode() in path.read_bytes()] == []
