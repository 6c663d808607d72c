"""One playbook for many changes: names, sources, targets, `extends`, monorepos and the shared worktrees."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.projects import typing
from tests.support.repositories import Repo


@pytest.fixture
def releases(releases):
    releases.begin(environments={})
    return releases


def subjects(answer):
    return [commit["subject"] for commit in answer.step("port")["commits"]]


@pytest.mark.parametrize("method", ["rebase", "squash"])
def test_new_commits_on_a_merged_source_are_a_new_rollout_of_only_those(releases, method):
    releases.begin(environments={}, forge={"kind": "local", "method": method}, setup=["true"])
    releases.branch("fix")
    releases.merge_by_hand("meanwhile")
    first = releases.ship()
    releases.checkout.git("revert", "--no-edit", "HEAD")

    assert releases("status").states["port"] == "NOT_RUN"
    second = releases.ship()

    assert first["name"] == "fix-onto-main"
    assert second["name"] == "fix-onto-main-2"
    assert subjects(second) == ['Revert "Change fix"']
    assert releases.upstream.git("ls-tree", "--name-only", "main:tools").split() == ["hello", "meanwhile"]
    assert releases("run")["name"] == "fix-onto-main-2"
    assert releases("evidence.report", "--name", "fix-onto-main").exit_code == 0


@pytest.mark.parametrize("flags", [("--source", "two"), ("--onto", "release-1"), ("--source", "misspelt"), ()])
def test_a_finished_rollouts_name_says_nothing_about_another_change(releases, flags):
    releases.upstream.git("branch", "release-1", "main")
    releases.branch("two")
    releases.branch("one")
    releases.ship("--name", "release")
    if not flags:
        releases.checkout.git("checkout", "two")

    refused = releases("run", "--name", "release", *flags)

    assert refused.outcome == (2, "ROLLOUT_CLOSED")
    assert "--name release-2" in refused.text


def test_a_source_that_is_deleted_or_pulled_after_its_merge_has_nothing_new(releases):
    releases.branch("one")
    releases.merge_by_hand("meanwhile")
    merged = releases.ship()
    releases.checkout.sh("git fetch -q upstream; git reset -q --hard upstream/main")
    pulled = releases("run")
    releases.checkout.sh("git checkout -q main; git branch -qD one")

    deleted = releases("run", "--source", "one")

    assert pulled.outcome == deleted.outcome == (0, "DONE")
    assert pulled["name"] == deleted["name"] == merged["name"]


def test_a_backport_takes_what_was_merged_even_after_a_squash_and_a_deleted_branch(releases):
    releases.begin(environments={}, forge={"kind": "local", "method": "squash"})
    releases.upstream.git("branch", "release-1", "main")
    releases.merge_by_hand("unrelated")
    releases.branch("fix")
    releases.ship()
    releases.checkout.sh("git checkout -q main; git branch -qD fix")
    releases("clean", "--all")

    backport = releases.ship("--source", "fix", "--onto", "release-1")

    assert backport.outcome == (0, "DONE")
    assert backport.step("port")["backportOf"] == ["fix-onto-main"]
    assert releases.upstream.git("ls-tree", "--name-only", "release-1:tools").split() == ["fix", "hello"]


@pytest.mark.parametrize("has_rollout", [False, True])
def test_a_backport_that_no_finished_rollout_defines_asks_for_a_range(releases, has_rollout):
    releases.upstream.git("branch", "release-1", "main")
    releases.merge_by_hand("unrelated")
    releases.branch("fix")
    if has_rollout:
        releases.ship()
        releases.checkout.commit("Not merged anywhere", {"later": "x"})
    else:
        releases.checkout.git("push", "upstream", "fix:main")

    refused = releases("run", "--onto", "release-1")

    assert refused.outcome == (2, "UNCLEAR_SOURCE")
    assert "A..B" in refused.text


def test_another_machine_can_use_the_name_of_a_merged_branch_again(releases, tmp_path):
    releases.branch("fix")
    releases.ship()
    releases.branch("fix", {"tools/again": "x"})

    second = releases.ship(ROLLPROOF_HOME=str(tmp_path / "other"))

    assert second.outcome == (0, "DONE")
    assert second.step("pr")["number"] == 2


@pytest.mark.parametrize("flags", [("--onto", "a..b"), ("--name", " "), ("--name", "x" * 101), ("--source", "")])
def test_a_bad_flag_is_refused(releases, flags):
    assert releases("run", *flags).outcome == (2, "BAD_CALL")


def test_a_detached_head_needs_a_source(releases):
    releases.checkout.git("checkout", "--detach")

    assert releases("run").outcome == (2, "NO_SOURCE")


def test_a_changes_own_file_is_remembered_with_its_name(releases):
    releases.branch("one")
    releases.checkout.write("one.yaml", "extends: rollout.yaml\nchecks: {extra: 'test -e tools/one'}\n")
    waiting = releases("run", "--playbook", "one.yaml")

    by_name = releases("status", "--name", waiting["name"])

    assert [check["name"] for check in waiting.step("check")["checks"]] == ["git-diff-check", "unit", "extra"]
    assert by_name.states == waiting.states


def test_a_server_in_a_monorepo_runs_its_commands_in_its_own_folder(releases):
    report = '<testsuite><testcase name="a"/></testsuite>'
    keys = {
        "setup": [{"run": "cp manifest built", "inputs": ["manifest"]}],
        "checks": {"unit": {"run": f"test -e built && echo '{report}' > r.xml", "report": "r.xml"}},
        "witnesses": {"new": {"run": "sh test.sh", "files": ["test.sh"], "failsWith": "missing"}},
        "environments": {"staging": releases.environment("staging")},
    }
    server = {"server.py": releases.checkout.read("server.py"), "tools/inner": "x", "manifest": "x"}
    files = server | {"rollout.yaml": releases.playbook(**keys)}
    releases.project.move_upstream({f"packages/inner/{name}": text for name, text in files.items()})
    releases.branch(
        "one", {"packages/inner/tools/one": "x", "packages/inner/test.sh": "ls tools/one || { echo missing; exit 1; }"}
    )

    shipped = releases.ship(cwd=releases.checkout.path / "packages/inner/tools")

    assert shipped.outcome == (0, "DONE")
    assert releases.tools() == ["inner", "one"]


def test_one_check_runs_again_and_its_earlier_failure_stays_visible(releases, tmp_path):
    checks = {"slow": f"echo ran >> {tmp_path}/log", "flaky": f"test -e {tmp_path}/lucky"}
    releases.begin(environments={}, checks=checks)
    releases.branch("one")
    assert releases("run").outcome == (1, "CHECK_FAILED")
    assert releases("check", "--only", "slow").outcome == (1, "CHECK_FAILED")
    (tmp_path / "lucky").touch()

    again = releases("check", "--only", "flaky")

    assert again.outcome == (0, "CHECKS_PASSED")
    assert (tmp_path / "log").read_text() == "ran\nran\n"
    assert "It failed earlier on this head" in releases("review").text
    assert releases("check", "--only", "misspelt").outcome == (2, "BAD_CALL")


def test_one_check_proves_nothing_about_the_others_on_a_new_head(releases):
    releases.begin(environments={}, checks={"a": "true", "b": "true"})
    releases.branch("one")
    releases("run")
    releases.checkout.commit("More", {"more": "x"})
    releases("port")

    assert releases("check", "--only", "a").outcome == (3, "NOT_RUN")


@pytest.mark.parametrize("across_file_systems", [False, True])
def test_a_moved_repository_keeps_its_rollouts_and_a_new_one_in_its_place_gets_none(releases, across_file_systems):
    releases.branch("one")
    waiting = releases("run")
    old_path = releases.checkout.path
    new_path = old_path.with_name("renamed")
    if across_file_systems:
        shutil.copytree(old_path, new_path)
        shutil.rmtree(old_path)
    else:
        old_path.rename(new_path)

    moved = releases("run", cwd=new_path)
    Repo(releases.folder).git("clone", "--origin=upstream", releases.upstream.path, old_path)

    assert moved["evidenceDir"] == waiting["evidenceDir"]
    assert releases("list")["rollouts"] == []
    assert len(releases("list", cwd=new_path)["rollouts"]) == 1


def test_the_next_change_reuses_the_worktree_with_its_setup_and_sees_new_tags(releases, tmp_path):
    setup = [f"cat README.md > /dev/null; echo ran >> {tmp_path}/installs"]
    releases.begin(environments={}, setup=setup, checks={"tags": f"git tag > {tmp_path}/tags"}, forge=None)
    releases.branch("one", {"tools/hello": "one"})
    first = releases("run")
    releases.branch("two", {"tools/hello": "two"})
    releases.checkout.git("tag", "v2")

    second = releases("run")

    assert second.exit_code == 0
    assert second.step("port")["worktree"] == first.step("port")["worktree"]
    assert (tmp_path / "installs").read_text() == "ran\n"
    assert (tmp_path / "tags").read_text() == "v2\n"


def test_a_conflict_keeps_its_worktree_while_other_rollouts_go_on(releases):
    releases.branch("early")
    releases.branch("conflicting", {"README.md": "ours\n"})
    releases.merge_by_hand("theirs", {"README.md": "theirs\n"})
    early = releases("port", "--source", "early")
    conflict = releases("run")
    worktree = Repo(conflict.step("port")["worktree"])
    worktree.write("README.md", "both\n")

    moved_aside = releases.ship("--source", "early")
    kept = releases("clean", "--all")
    worktree.git("add", "README.md")
    resumed = releases.follow(conflict)

    assert early["worktree"] == str(worktree.path)
    assert moved_aside.outcome == (0, "DONE")
    assert moved_aside["head"] == early["head"]
    assert list(kept["kept"]) == [str(worktree.path)]
    assert resumed.outcome == (0, "PORTED")
    assert resumed["resolvedByHand"] == ["README.md"]


def test_two_runs_at_once_each_get_a_worktree_and_cleaning_leaves_one_clone(releases, tmp_path, home):
    meet = (
        f"touch {tmp_path}/at-$(git rev-parse HEAD); until [ $(ls {tmp_path} | grep -c ^at-) = 2 ]; do sleep 0.05; done"
    )
    releases.begin(environments={}, checks={"meet": {"run": meet, "timeout": "60s"}})
    releases.branch("one")
    releases.branch("two")
    releases.merge_by_hand("meanwhile")
    with ThreadPoolExecutor() as pool:
        one, two = pool.map(lambda name: releases("run", "--source", name), ("one", "two"))

    cleaned = releases("clean", "--all")

    assert one.exit_code == two.exit_code == 4
    assert one.step("port")["worktree"] != two.step("port")["worktree"]
    assert cleaned.exit_code == 0
    assert len(list(home.glob("data/**/clone.git"))) == 1
    assert not Path(one.step("port")["worktree"]).exists()
    assert releases("check", "--source", "one").exit_code == 0
    assert releases("check", "--source", "two").exit_code == 0


def test_a_change_cannot_allow_its_own_approval_and_the_review_lists_what_it_relaxes(releases):
    releases.begin(environments={}, approval={"allowSelf": False}, checks={"unit": "true", "lint": "true"})
    relaxed = json.loads(releases.checkout.read("rollout.yaml")) | {"approval": {}, "checks": {"unit": ":", "new": ":"}}
    releases.branch("relax", {"rollout.yaml": json.dumps(relaxed)})
    waiting = releases("run")

    with typing(waiting["head"]) as terminal:
        refused = releases("approve", stdin=terminal)

    assert refused.outcome == (4, "SELF_APPROVAL_FORBIDDEN")
    assert waiting.step("review")["review"]["leftOut"][:4] == [
        "playbook: removes checks.lint",
        "playbook: removes approval.allowSelf",
        "playbook: changes checks.unit",
        "playbook: adds checks.new",
    ]


def test_list_notices_a_change_to_a_rollout_that_it_has_listed_as_finished(releases):
    releases.branch("one")
    finished = releases.ship()
    assert releases("list")["rollouts"][0]["verdict"] == "PASS"
    record = next(Path(finished["evidenceDir"]).rglob(finished.step("check")["record"]))

    record.write_text(record.read_text().replace('"sig": "', '"sig": "AAAA').replace('"sig":"', '"sig":"AAAA'))

    assert releases("list")["rollouts"][0]["verdict"] == "FAIL"
