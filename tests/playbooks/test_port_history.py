"""Which commits are the author's, and that all of the author's work arrives."""

import pytest

from tests.support.repositories import Repo

NUMBERS = "".join(f"{number}\n" for number in range(30))


def ported(answer):
    assert answer.outcome == (0, "PORTED")
    return Repo(answer["worktree"])


def changed_files(answer):
    return ported(answer).git("diff", "--name-only", answer["base"], answer["head"]).splitlines()


def merge_upstream(project, files):
    project.checkout.git("fetch", "upstream")
    project.checkout.git("merge", "--no-commit", "upstream/main", check=False)
    project.checkout.commit("Merge upstream", files)


def take_upstream(project, commit):
    project.move_upstream({"moved.txt": "moved\n"})
    project.maintainer.git("fetch", project.checkout.path, "change")
    project.maintainer.git("cherry-pick", commit)
    project.maintainer.git("push", project.upstream.path, "main")


def start_from(project, branch):
    project.checkout.git("fetch", "upstream")
    project.checkout.git("reset", "--hard", f"upstream/{branch}")
    project.checkout.commit("Mine", {"mine.txt": "mine\n"})


def test_an_edit_in_a_merge_commit_is_ported(project):
    project.move_upstream({"policy.txt": "strict\n"})
    merge_upstream(project, {"src/feature.txt": "adapted\n"})
    project.checkout.commit("Build on the edit", {"src/feature.txt": "adapted\nand more\n"})
    project.move_upstream({"later.txt": "later\n"})

    answer = project("port")

    assert ported(answer).read("src/feature.txt") == "adapted\nand more\n"
    assert [commit["subject"] for commit in answer["commits"]] == [
        "Add the feature",
        "Apply the edits that were made in merge commits",
        "Build on the edit",
    ]


def test_a_conflict_that_a_merge_commit_resolved_is_not_asked_again(project):
    project.checkout.commit("Edit the readme", {"README.md": "mine\n"})
    project.move_upstream({"README.md": "theirs\n"})
    merge_upstream(project, {"README.md": "both\n"})
    project.move_upstream({"later.txt": "later\n"})

    assert ported(project("port")).read("README.md") == "both\n"


def test_an_edit_in_a_merge_commit_can_conflict_with_a_later_upstream(project):
    project.move_upstream({"policy.txt": "strict\n"})
    merge_upstream(project, {"README.md": "from the merge\n"})
    project.move_upstream({"README.md": "theirs\n"})

    assert project("port")["conflicts"] == ["README.md"]


def test_a_commit_that_upstream_took_and_reverted_is_ported_again(project):
    first = project.checkout.head
    project.checkout.commit("Fix it", {"src/fix.txt": "fix\n"})
    take_upstream(project, first)
    project.move_upstream({"src/feature.txt": None})

    answer = project("port")

    assert changed_files(answer) == ["src/feature.txt", "src/fix.txt"]
    assert "Restored 1 commit" in answer["summary"]


def test_a_commit_that_upstream_took_and_built_on_is_dropped(project):
    first = project.checkout.head
    project.checkout.commit("Fix it", {"src/fix.txt": "fix\n"})
    take_upstream(project, first)
    project.move_upstream({"src/feature.txt": "improved\n"})

    assert changed_files(project("port")) == ["src/fix.txt"]


def test_a_commit_that_upstream_reverted_and_then_overwrote_is_a_conflict(project):
    first = project.checkout.head
    project.checkout.commit("Fix it", {"src/fix.txt": "fix\n"})
    take_upstream(project, first)
    project.move_upstream({"src/feature.txt": None})
    project.move_upstream({"src/feature.txt": "something else\n"})

    assert project("port")["conflicts"] == ["src/feature.txt"]


def test_a_commit_that_upstream_has_with_other_indentation_is_a_conflict(project):
    project.checkout.commit("Fix it", {"src/fix.txt": "fix\n"})
    project.move_upstream({"src/feature.txt": "    feature\n"})

    assert project("port")["conflicts"] == ["src/feature.txt"]


def test_undoing_a_commit_that_upstream_took_needs_a_range(project):
    first = project.checkout.head
    project.checkout.commit("Replace it", {"src/feature.txt": None, "src/other.txt": "quite different\n"})
    take_upstream(project, first)

    answer = project("port")

    assert answer.outcome == (1, "UNCLEAR_CHANGE")
    assert "src/feature.txt" in answer["summary"]
    project.playbook(change={"source": f"{first}..change"})
    assert changed_files(project("port")) == ["src/feature.txt", "src/other.txt"]


def purge_last_commit(project):
    project.maintainer.git("reset", "--hard", "HEAD^")
    project.maintainer.commit("Later", {"later.txt": "later\n"})
    project.maintainer.git("push", "--force", project.upstream.path, "main")


@pytest.mark.parametrize("known_from", ["tracking branch", "reflog", "earlier port"])
def test_a_commit_that_upstream_purged_is_not_pushed_back(project, known_from):
    project.maintainer.git("config", "user.email", "maintainer@localhost")
    project.move_upstream({"leaked.txt": "leaked\n"})
    start_from(project, "main")
    if known_from == "earlier port":
        project.checkout.git("remote", "remove", "upstream")
        project.playbook(upstream={"remote": str(project.upstream.path)})
        ported(project("port"))
    purge_last_commit(project)
    if known_from == "reflog":
        project.checkout.git("fetch", "upstream")

    answer = project("port")

    assert changed_files(answer) == ["mine.txt"]
    assert "purged" in answer["dropped"][0]["reason"]


def test_the_commit_that_a_clone_began_at_is_known_to_be_purged(project, tmp_path):
    project.maintainer.git("config", "user.email", "maintainer@localhost")
    project.move_upstream({"leaked.txt": "leaked\n"})
    Repo(tmp_path).git("clone", "--origin=upstream", project.upstream.path, "second")
    project.checkout = Repo(tmp_path / "second")
    project.checkout.git("checkout", "-b", "change")
    project.checkout.commit("Mine", {"mine.txt": "mine\n"})
    purge_last_commit(project)
    project.checkout.git("fetch", "upstream")

    assert changed_files(project("port")) == ["mine.txt"]


def test_the_authors_own_purged_commit_needs_a_range(project):
    purged = project.move_upstream({"early.txt": "pushed by mistake\n"})
    start_from(project, "main")
    project.maintainer.git("push", "--force", project.upstream.path, "HEAD^:refs/heads/main")

    answer = project("port")

    assert answer.outcome == (2, "UNCLEAR_SOURCE")
    assert f"{purged[:12]}..change leaves them out" in answer["error"]["message"]


@pytest.mark.parametrize("has_remote", [True, False])
def test_mains_own_commits_stay_out_of_a_port_to_a_release_branch(project, has_remote):
    project.upstream.git("branch", "release/1.x", "main")
    project.move_upstream({"unreleased.txt": "new\n"})
    start_from(project, "main")
    project.checkout.git("push", "upstream", "change", "change:backup")
    remote = "upstream" if has_remote else str(project.upstream.path)
    if not has_remote:
        project.checkout.git("remote", "remove", "upstream")
    project.playbook(upstream={"remote": remote, "branch": "release/1.x"})

    assert changed_files(project("port")) == ["mine.txt"]


def test_a_branch_that_was_cut_from_another_long_lived_branch_needs_a_range(project):
    project.maintainer.commit("Start the next version", {"next.txt": "next\n"})
    project.maintainer.git("push", project.upstream.path, "HEAD:refs/heads/develop")
    start_from(project, "develop")

    assert project("port").outcome == (2, "UNCLEAR_SOURCE")
    project.playbook(change={"source": "upstream/develop..change"})
    assert changed_files(project("port")) == ["mine.txt"]


def test_the_authors_own_pushed_and_stacked_branches_are_ported_whole(project):
    project.checkout.git("push", "upstream", "change", "change:part-one")
    project.checkout.commit("Part two", {"src/two.txt": "two\n"})

    assert changed_files(project("port")) == ["src/feature.txt", "src/two.txt"]


def test_a_name_that_is_both_a_tag_and_a_branch_is_refused(project):
    project.checkout.git("tag", "change")
    project.checkout.commit("Later", {"src/later.txt": "later\n"})

    answer = project("port")

    assert answer.outcome == (2, "AMBIGUOUS_REF")
    assert "refs/tags/change or refs/heads/change" in answer["error"]["message"]


@pytest.mark.parametrize("pattern", ["secrets.yaml", "private", "App/Private/", "private/*.yaml"])
def test_an_exclusion_that_misses_a_like_named_path_is_refused(project, pattern):
    project.checkout.commit("Add settings", {"app/private/secrets.yaml": "x\n"})
    project.playbook(change={"source": "change", "exclude": [pattern]})

    answer = project("port")

    assert answer.outcome == (2, "BAD_PATH_FILTER")
    assert "app/private/secrets.yaml" in answer["error"]["message"]
    project.playbook(change={"source": "change", "exclude": [f"./{pattern}", "./src"]})
    assert changed_files(project("port")) == ["app/private/secrets.yaml"]


@pytest.mark.parametrize("change", [{"exclude": ["attic"]}, {"include": ["src"]}], ids=str)
def test_a_filter_that_turns_a_rename_into_a_deletion_is_refused(project, change):
    project.move_upstream({"src/model.txt": NUMBERS})
    start_from(project, "main")
    project.checkout.commit("Copy it", {"attic/model.txt": NUMBERS})
    project.checkout.commit("Remove the original", {"src/model.txt": None})
    project.playbook(change={"source": "change", **change})

    answer = project("port")

    assert answer.outcome == (2, "BAD_PATH_FILTER")
    assert "src/model.txt was renamed to attic/model.txt" in answer["error"]["message"]


def resolve_and_edit_another_file(project):
    project.checkout.commit("Edit the readme", {"README.md": "mine\n"})
    project.move_upstream({"README.md": "theirs\n"})
    worktree = Repo(project("port")["worktree"])
    worktree.sh("echo both > README.md; echo adapted > src/a.txt; echo new > src/helper.txt; git add --all")
    return worktree


@pytest.mark.parametrize("finished_by", ["rollproof", "git"])
@pytest.mark.parametrize("source_change", ["none", "new commit", "amended", "merged upstream"])
def test_everything_that_a_person_did_at_a_conflict_is_kept(project, finished_by, source_change):
    worktree = resolve_and_edit_another_file(project)
    if finished_by == "git":
        worktree.git("-c", "core.editor=true", "rebase", "--continue")
    assert project("port", "--continue")["resolvedByHand"] == ["README.md", "src/a.txt", "src/helper.txt"]
    if source_change == "new commit":
        project.checkout.commit("More", {"src/more.txt": "more\n"})
    elif source_change == "amended":
        project.checkout.git("commit", "--amend", "--message", "Reworded")
    elif source_change == "merged upstream":
        merge_upstream(project, {"README.md": "both, again\n"})

    for name in ("first", "second"):
        project.move_upstream({f"{name}.txt": "later\n"})
        port = ported(project("port"))

        assert port.read("README.md").startswith("both")
        assert port.read("src/a.txt") == "adapted\n"
        assert port.read("src/helper.txt") == "new\n"


def test_a_persons_edits_outlast_a_port_that_was_abandoned(project):
    resolve_and_edit_another_file(project)
    ported(project("port", "--continue"))
    project.move_upstream({"src/feature.txt": "in the way\n"})
    assert project("port")["code"] == "PORT_CONFLICT"
    project.move_upstream({"src/feature.txt": None})

    assert ported(project("port")).read("src/a.txt") == "adapted\n"


def test_a_persons_edits_do_not_enter_another_change(project):
    resolve_and_edit_another_file(project)
    ported(project("port", "--continue"))
    start_from(project, "main")

    assert changed_files(project("port")) == ["mine.txt"]


@pytest.mark.parametrize("amend", [False, True])
def test_a_submodules_resolution_is_reused(project, amend):
    def pin(repo, digit):
        (repo.path / "library").mkdir(exist_ok=True)
        repo.git("update-index", "--add", "--cacheinfo", f"160000,{digit * 40},library")

    for repo, digit in ((project.checkout, "2"), (project.maintainer, "3")):
        pin(repo, digit)
        repo.git("commit", "--message", "Pin the library")
    project.maintainer.git("push", project.upstream.path, "main")
    pin(Repo(project("port")["worktree"]), "4")
    ported(project("port", "--continue"))
    if amend:
        project.checkout.git("commit", "--amend", "--message", "Reworded")
    project.move_upstream({"later.txt": "later\n"})

    assert ported(project("port")).git("rev-parse", "HEAD:library") == "4" * 40


@pytest.mark.parametrize("merge_flag", ["--ff-only", "--no-ff"])
def test_a_branch_that_upstream_merged_and_reverted_needs_a_range(project, merge_flag):
    start = project.upstream.head
    project.maintainer.git("pull", merge_flag, "--no-edit", project.checkout.path, "change")
    project.maintainer.git("push", project.upstream.path, "main")
    project.checkout.commit("Fix it", {"src/fix.txt": "fix\n"})
    assert changed_files(project("port")) == ["src/fix.txt"]
    project.move_upstream({"src/feature.txt": None})
    if merge_flag == "--no-ff":
        project.checkout.git("reflog", "expire", "--expire=now", "--all")

    answer = project("port")

    assert answer.outcome == (2, "UNCLEAR_SOURCE")
    assert f"{start[:12]}..change ports them again" in answer["error"]["message"]
    project.playbook(change={"source": f"{start}..change"})
    assert changed_files(project("port")) == ["src/feature.txt", "src/fix.txt"]
    project.playbook(change={"source": "change~1..change"})
    assert changed_files(project("port")) == ["src/fix.txt"]


def test_a_resolved_conflict_does_not_excuse_a_difference_in_another_file(project):
    project.checkout.commit("Add it", {"shared.txt": "shared\n", "README.md": "mine\n"})
    project.checkout.commit("Remove it", {"shared.txt": None})
    project.move_upstream({"shared.txt": "shared\n", "README.md": "theirs\n"})
    Repo(project("port")["worktree"]).sh("echo both > README.md; git add --all")

    answer = project("port", "--continue")

    assert answer.outcome == (1, "UNCLEAR_CHANGE")
    assert answer["resolvedByHand"] == ["README.md"]


def test_an_edit_beside_a_conflict_is_kept_when_the_source_is_rebased(project):
    project.move_upstream({"list.txt": NUMBERS})
    start_from(project, "main")
    project.checkout.commit("Edit the list", {"list.txt": NUMBERS.replace("2\n", "mine\n", 1)})
    project.move_upstream({"list.txt": NUMBERS.replace("2\n", "theirs\n", 1)})
    worktree = Repo(project("port")["worktree"])
    both = NUMBERS.replace("2\n", "both\n", 1)
    worktree.write("list.txt", both.replace("25\n", "adapted\n"))
    worktree.git("add", "--all")
    ported(project("port", "--continue"))
    start_from(project, "main")
    project.checkout.commit("Edit the list", {"list.txt": both})

    assert ported(project("port")).read("list.txt") == both.replace("25\n", "adapted\n")


def test_upstreams_commit_dates_may_run_backwards(project, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2001-01-01T00:00:00")
    for number in range(8):
        project.move_upstream({"later.txt": f"{number}\n"})

    answer = project("port")

    assert changed_files(answer) == ["src/feature.txt"]
    assert answer["dropped"] == []
