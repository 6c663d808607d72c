import subprocess
from pathlib import Path

import pytest

from tests.support.processes import ROLLPROOF, eventually, free_port
from tests.support.projects import rollproof
from tests.support.servers import Workspace

LOCAL = {"forge": {"kind": "local"}, "checks": {"unit": "test -e src/feature.txt"}}


@pytest.fixture
def project(project):
    project.playbook(**LOCAL)
    return project


def test_once_merged_the_earlier_steps_are_closed(project):
    merged = project.roll_out()
    project.checkout.commit("Later work", {"later": "x"})
    assert project("status").states == merged.states
    assert project("run").outcome == (2, "ROLLOUT_CLOSED")
    assert project("status").records() == merged.records()
    assert project("port").outcome == (2, "ROLLOUT_CLOSED")
    assert project("merge").exit_code == 0


def test_weakening_the_playbook_voids_the_approval(project):
    project("run")
    project.approve()
    project.playbook(**LOCAL | {"checks": {"unit": "true"}})
    assert project("status").states["check"] == "STALE"
    assert project("run").exit_code == 4


def test_a_maintainers_merge_is_noticed(project):
    project.playbook(**LOCAL, approval={"allowSelf": False})
    project("run")
    assert project.approve().outcome == (4, "SELF_APPROVAL_FORBIDDEN")
    project.maintainer.git("pull", "--no-ff", "--no-rebase", "--no-edit", project.upstream.path, "rollproof/feature")
    merged = project.maintainer.head
    project.maintainer.commit("After", {"after": "x"})
    project.maintainer.git("push", project.upstream.path, "main", ":rollproof/feature")
    merge = project("run").step("merge")
    assert merge["code"] == "FOUND_MERGED"
    assert merge["mergedCommit"] == merged
    assert merge["approved"] is False


def test_a_maintainers_merge_is_no_stand_in_for_ci(project, tmp_path):
    project.playbook(forge={"kind": "local"}, checks={"flaky in CI": f"test -f .git -o -e {tmp_path}/lucky"})
    project("run")
    project.upstream.git("update-ref", "refs/heads/main", "rollproof/feature")
    answer = project("run")
    assert answer.outcome == (1, "CI_FAILED")
    assert answer.states["merge"] == "PASS"
    (tmp_path / "lucky").touch()
    assert project("run").exit_code == 0


def test_a_maintainers_merge_waives_no_new_check_and_no_criterion(project):
    project("run")
    project.playbook(**LOCAL | {"checks": {"security": "false"}})
    project.upstream.git("update-ref", "refs/heads/main", "rollproof/feature")
    assert project("run").outcome == (1, "CHECK_FAILED")
    project.playbook(**LOCAL, criteria=[{"text": "It was approved.", "steps": ["approve"]}])
    assert project("run").outcome == (3, "REVIEW_NOT_PASSED")
    assert "no recorded approval" in project("evidence.report")["review"]["leftOut"][0]


def test_the_pull_requests_body_follows_every_step_and_a_dropped_failure_stays_visible(project, tmp_path):
    checks = {"unit": f"test ! -e {tmp_path}/broken"}
    project.playbook(**LOCAL | {"checks": checks}, witnesses={"none": {"run": "true", "failsWith": "x"}})
    project("run")
    project.playbook(**LOCAL | {"checks": checks})
    project("run")
    assert "it failed on this head, and was then left out" in project.local_pulls()[0]["body"]
    (tmp_path / "broken").touch()
    project("check")
    assert "Rollproof: FAIL" in project.local_pulls()[0]["body"]


def test_a_pr_that_failed_last_does_not_outlive_the_merge(project):
    head = project("run")["head"]
    theirs = project.maintainer.commit("Theirs", {"theirs": "x"})
    project.maintainer.git("push", "--force", project.upstream.path, f"{theirs}:refs/heads/rollproof/feature")
    assert project("pr").outcome == (1, "BRANCH_MOVED")
    for branch in ("rollproof/feature", "main"):
        project.upstream.git("update-ref", f"refs/heads/{branch}", head)
    assert project("run").exit_code == 0


def test_a_branch_that_is_reset_to_upstream_is_no_merge(project):
    project("run")
    project.upstream.git("update-ref", "refs/heads/rollproof/feature", "main")
    assert project("run").states["merge"] == "NOT_RUN"


def test_a_criterion_still_counts_after_the_merge(project):
    project.roll_out()
    project.playbook(**LOCAL, criteria=[{"text": "A host used it.", "steps": ["e2e"]}])
    assert project("run").outcome == project("review").outcome == (3, "REVIEW_NOT_PASSED")


def test_credentials_in_a_url_are_shown_nowhere_and_a_commit_is_no_secret(project):
    assert project("run", CACHE_KEY=project.checkout.head).exit_code == 4
    project.playbook(name="other", upstream={"remote": f"http://a-private-token@127.0.0.1:{free_port()}/x.git"})
    answer = project("port")
    assert "private" not in answer.text + answer.records()[-1].model_dump_json()


def test_ci_runs_on_a_fresh_clone_and_its_failure_keeps_the_draft(project):
    project.playbook(forge={"kind": "local"}, checks={"only in the worktree": "test -f .git"})
    answer = project("run")
    assert answer.outcome == (1, "CI_FAILED")
    assert answer.states["check"] == "PASS"
    assert project("review").exit_code == 1
    assert project("ready").exit_code == 1
    assert project.local_pulls()[0]["draft"] is True


def test_a_criterion_with_no_evidence_stops_the_review(project):
    criteria = [{"text": "Tested.", "checks": ["unit"]}, {"text": "Merged.", "steps": ["merge"]}, {"text": "Fast."}]
    project.playbook(**LOCAL, criteria=criteria)
    answer = project("run")
    assert answer.outcome == (3, "REVIEW_NOT_PASSED")
    assert project("ready").exit_code == 3
    assert [each["verdict"] for each in answer.step("review")["review"]["criteria"]] == ["PASS", "TO_COME", "UNKNOWN"]


@pytest.mark.parametrize("part", ["records", "blobs"])
def test_damaged_evidence_merges_nothing(project, part):
    base, evidence = project.upstream.head, Path(project("run")["evidenceDir"])
    project.approve()
    for path in (evidence / part).iterdir():
        path.write_bytes(path.read_bytes() + b" ")
    assert project("merge").outcome == (1, "EVIDENCE_CHANGED")
    assert project.upstream.head == base


@pytest.mark.parametrize("ref", ["rollproof/feature", "main"])
def test_a_run_killed_just_after_its_push_repeats_nothing(project, tmp_path, ref):
    if ref == "main":
        project("run")
        project.approve()
    hook = project.upstream.path / "hooks/post-receive"
    hook.write_text(f"#!/bin/sh\ncut -d' ' -f3 >> {tmp_path}/pushes\nuntil [ -e {tmp_path}/go ]; do sleep 0.02; done\n")
    hook.chmod(0o755)
    with project.spawn("run") as run:
        eventually(lambda: (tmp_path / "pushes").exists())
        run.kill()
    (tmp_path / "go").touch()
    assert project("status").states["merge" if ref == "main" else "pr"] == "UNKNOWN"
    assert project("run").exit_code == (0 if ref == "main" else 4)
    assert len(project.local_pulls()) == 1
    assert (tmp_path / "pushes").read_text() == f"refs/heads/{ref}\n"
    assert project("evidence.verify").exit_code == 0


def test_a_rehearsal_pushes_nothing_and_counts_for_nothing(project):
    project.playbook(forge={"kind": "github", "repo": "owner/name", "pushRemote": "origin"}, schema={"require": "x"})
    before = project.upstream.everything()
    for _ in range(2):
        answer = project("rehearse")
        assert answer.exit_code == 0
        assert answer.states["merge"] == "PASS"
        assert answer.step("schema")["verdict"] == "NOT_RUN"
    assert {record.basis for record in answer.records()} == {"rehearsal"}
    assert project("status", "--rehearsal")["evidenceDir"] == answer["evidenceDir"]
    assert set(project("status").states.values()) == {"NOT_RUN"}
    assert project("merge").exit_code == 3
    assert project("run").outcome == (2, "BAD_FORGE")
    assert project.upstream.everything() == before


def test_the_local_forge_must_be_the_upstream(project, tmp_path):
    project.maintainer.git("clone", "--bare", ".", tmp_path / "other.git")
    project.playbook(forge={"kind": "local", "path": str(tmp_path / "other.git")})
    assert project("run").outcome == (2, "BAD_FORGE")
    project.playbook()
    assert project("run").exit_code == 0
    assert project("pr").outcome == (2, "STEP_LEFT_OUT")
    project.playbook(schema={"require": "search"})
    assert project("run").outcome == (2, "NO_FORGE")


@pytest.mark.parametrize("task", ["approve", "ready", "merge"])
def test_a_worker_cannot_approve_ready_or_merge(project, server, home, task):
    project("run")
    project.approve()
    script = f"ROLLPROOF_HOME={home} {ROLLPROOF} {task} --json --playbook {project.playbook_path}"
    assert "MARKED_CALLER" in Workspace(server, project.checkout.path).run(script)[0]["latestResponse"]


def test_text_from_a_log_cannot_drive_the_terminal(project):
    project.playbook(checks={"loud": r"printf '\033]0;title\007\033[2Jplain [bold]\n'; false"})
    argv = [ROLLPROOF, "run", "--playbook", project.playbook_path]
    shown = subprocess.run(argv, cwd=project.checkout.path, capture_output=True, text=True, check=False).stdout
    assert "| plain [bold]" in shown
    assert "\033" not in shown


def test_there_must_be_a_repository_and_a_playbook(project, tmp_path):
    assert rollproof("run", cwd=tmp_path).outcome == (2, "NO_REPOSITORY")
    assert rollproof("run", cwd=project.checkout.path).outcome == (2, "NO_PLAYBOOK")
    assert project("run", PATH="/nowhere").outcome == (3, "GIT_NOT_FOUND")
