"""The local forge's merge methods, and the keys that it does not use."""

import pytest

pytestmark = pytest.mark.quick


def forge(method, **keys):
    return {"kind": "local", **keys} | ({"method": method} if method else {})


def parent_counts(project, base):
    """Return the number of parents of each commit that main's first-parent line has gained, oldest first."""
    lines = project.upstream.git("rev-list", "--first-parent", "--parents", "--reverse", f"{base}..main").splitlines()
    return [len(line.split()) - 1 for line in lines]


@pytest.fixture
def two_commits(project):
    project.checkout.commit("Add more\n\nWith a body.", {"src/more.txt": "more\n"})
    return project


@pytest.mark.parametrize(
    ("method", "parents", "keeps_head"),
    [(None, [1, 1], True), ("rebase", [1, 1], True), ("merge", [2], True), ("squash", [1], False)],
)
def test_the_method_decides_the_shape_of_the_merge(two_commits, method, parents, keeps_head):
    project = two_commits
    base = project.upstream.head
    project.playbook(forge=forge(method))

    answer = project.roll_out()
    again = project("run")

    assert answer.outcome == (0, "DONE")
    assert answer.step("merge")["mergedCommit"] == project.upstream.head
    assert answer.step("merge")["sameTree"] is True
    assert parent_counts(project, base) == parents
    assert (answer["head"] in project.upstream.git("rev-list", "main")) == keeps_head
    assert again.outcome == (0, "DONE")
    assert len(again.records()) == len(answer.records())


@pytest.mark.parametrize(("method", "parents"), [(None, [2]), ("merge", [2]), ("rebase", [1, 1]), ("squash", [1])])
def test_each_method_keeps_what_upstream_has_gained(two_commits, method, parents):
    project = two_commits
    project.playbook(forge=forge(method, allowMovedUpstream=True))
    project("run")
    project.approve()
    moved = project.move_upstream({"new.txt": "new\n"})

    answer = project("run")

    assert answer.outcome == (0, "DONE")
    assert answer.states["recheck"] == "PASS"
    assert parent_counts(project, moved) == parents
    assert project.upstream.git("diff", "--name-only", moved, "main").split() == ["src/feature.txt", "src/more.txt"]


@pytest.mark.parametrize("method", ["rebase", "squash"])
def test_a_conflict_with_the_moved_upstream_merges_nothing(project, method):
    project.playbook(forge=forge(method, allowMovedUpstream=True))
    project("run")
    project.approve()
    moved = project.move_upstream({"src/feature.txt": "upstream's\n"})

    answer = project("run")

    assert answer.outcome == (1, "UPSTREAM_MOVED")
    assert project.upstream.head == moved


def test_a_squash_keeps_the_author_and_every_message(two_commits):
    project = two_commits
    project.checkout.git("commit", "--amend", "--no-edit", "--author=Writer <writer@localhost>")
    project.playbook(forge={"kind": "local", "method": "squash"})

    project.roll_out()

    assert project.upstream.git("log", "-1", "--format=%an <%ae>") == "Writer <writer@localhost>"
    message = project.upstream.git("log", "-1", "--format=%B")
    assert message == "feature\n\n* Add the feature\n\n* Add more\n\nWith a body."


def test_a_squash_whose_run_was_killed_before_the_record_is_found_and_not_repeated(project):
    project.playbook(forge={"kind": "local", "method": "squash"})
    project("run")
    project.approve()
    hook = project.upstream.path / "hooks/post-receive"
    hook.write_text('#!/bin/sh\nkill -9 "$(cat rollproof.pid)"\n')
    hook.chmod(0o755)
    with project.spawn("run") as killed:
        project.upstream.write("rollproof.pid", str(killed.pid))
    hook.unlink()
    squashed = project.upstream.head

    answer = project("run")

    assert killed.returncode == -9
    assert answer.step("merge")["code"] == "FOUND_MERGED"
    assert answer.step("merge")["mergedCommit"] == squashed
    assert project.upstream.head == squashed


def test_a_rehearsal_merges_by_the_playbooks_method(project):
    project.playbook(forge={"kind": "github", "repo": "acme/widget", "method": "squash"})

    answer = project("rehearse")

    assert answer.outcome == (0, "DONE")
    assert answer.step("merge")["mergedCommit"] != answer["head"]


@pytest.mark.parametrize("task", ["run", "rehearse", "doctor"])
def test_keys_that_only_github_uses_get_a_warning(project, task):
    project.playbook(forge={"kind": "local", "repo": "acme/widget", "pushRemote": "fork"})

    answer = project(task)

    assert answer.text.count("forge.repo is ignored") == 1
    assert answer.text.count("forge.pushRemote is ignored") == 1
    assert "forge.apiUrl" not in answer.text


@pytest.mark.parametrize("method", [None, "merge", "squash", "rebase"])
def test_a_merge_keeps_a_commit_that_upstream_has_taken_and_reverted(two_commits, method):
    project = two_commits
    project.playbook(forge=forge(method, allowMovedUpstream=True))
    project("run")
    project.approve()
    project.move_upstream({"src/feature.txt": "feature\n"})
    project.move_upstream({"src/feature.txt": None})

    assert project("run").outcome == (0, "DONE")
    assert project.upstream.git("show", "main:src/feature.txt") == "feature"


def test_a_finished_rollout_with_a_pinned_name_refuses_new_commits(project):
    project.playbook(forge=forge(None))
    project.roll_out()
    project.checkout.commit("Another change", {"src/other.txt": "other\n"})

    refused = project("run")

    assert refused.outcome == (2, "ROLLOUT_CLOSED")
    assert "--name feature-2" in refused.text
