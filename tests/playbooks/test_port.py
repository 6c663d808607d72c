import random
import shutil

import pytest
import yaml

from tests.support.projects import Project
from tests.support.repositories import Repo


def conflicted(project):
    project.checkout.commit("Edit the readme\n\n#1 is a line to keep\n", {"README.md": "mine\n"})
    project.checkout.commit("Follow up", {"src/after.txt": "after\n"})
    project.move_upstream({"README.md": "theirs\n"})
    answer = project("port")
    assert answer.outcome == (1, "PORT_CONFLICT")
    assert answer["conflicts"] == ["README.md"]
    assert answer["next"].startswith("rollproof port --continue")
    return Repo(answer["worktree"])


def test_the_change_lands_on_upstream_as_it_is_now_and_the_checkout_is_untouched(project, tmp_path):
    checkout = project.checkout
    checkout.git("commit", "--amend", "--author=Writer <writer@localhost>", "--message=Add it\n\nWith a body.")
    checkout.sh("echo stashed > README.md; git stash -q; echo staged > src/a.txt; git add src; echo loose > loose")
    checkout.sh(f"echo 'touch {tmp_path}/hooked' > .git/hooks/post-checkout; chmod +x .git/hooks/post-checkout")
    base, before = project.move_upstream({"new.txt": "new\n"}), checkout.everything()

    answer = project("port")
    port = Repo(answer["worktree"])
    assert answer["base"] == base
    assert answer["head"] == port.head
    assert answer["conflicts"] == []
    assert port.git("rev-parse", "HEAD^") == base
    assert port.git("rev-parse", "HEAD^{tree}") == answer["tree"]
    assert port.git("diff", "--name-only", base) == "src/feature.txt"
    assert port.git("log", "-1", "--format=%an %ad %B") == checkout.git("log", "-1", "--format=%an %ad %B")
    assert project("rehearse").exit_code == 0
    assert checkout.everything() == before
    assert not (tmp_path / "hooked").exists()


def test_the_same_inputs_give_the_same_head_whatever_the_users_settings(project, tmp_path):
    project.move_upstream({"new.txt": "new\n"})
    Repo(tmp_path).write("other/.gitconfig", "[user]\nname = Other\n[core]\nautocrlf = true\n")
    elsewhere = {"HOME": str(tmp_path / "other"), "ROLLPROOF_HOME": str(tmp_path / "other"), "TZ": "Asia/Tokyo"}
    assert project("port")["head"] == project("port", GIT_COMMITTER_DATE="2001-01-01", **elsewhere)["head"]


def test_a_change_that_is_on_top_already_keeps_its_own_commits(project):
    assert project("port")["head"] == project.checkout.head


@pytest.mark.parametrize(
    "change", [{"exclude": ["docs", "*.tmp", ":odd"]}, {"include": ["src/"], "exclude": "src/x.tmp"}], ids=str
)
def test_excluded_paths_are_in_no_ported_commit(project, change):
    project.checkout.commit("Mixed", {"src/a.txt": None, "docs/guide.md": "private\n", "src/x.tmp": "x", ":odd": "x"})
    project.checkout.commit("Private only", {"docs/guide.md": "guide\n"})
    project.move_upstream({"docs/guide.md": "would conflict\n"})
    project.playbook(change={"source": "change", **change})
    answer = project("port")
    touched = Repo(answer["worktree"]).git("log", "--name-only", "--format=", f"{answer['base']}..")
    assert touched.split() == ["src/a.txt", "src/feature.txt"]
    assert [(each["subject"], each["reason"]) for each in answer["dropped"]] == [
        ("Private only", "only excluded paths")
    ]
    assert answer["excluded"] == [":odd", "docs/guide.md", "src/x.tmp"]


def test_an_edit_that_upstreams_rename_carries_into_an_excluded_path_fails(project):
    project.checkout.commit("Edit", {"README.md": "edited\n"})
    project.move_upstream({"README.md": None, "vendor/README.md": "readme\n"})
    project.playbook(change={"source": "change", "exclude": "vendor"})
    assert project("port").outcome == (1, "EXCLUDED_PATH")


def test_commits_that_upstream_has_are_dropped_and_listed(project):
    project.checkout.commit("Part of a squash", {"one": "1\n"})
    project.checkout.commit("New", {"three": "3\n"})
    project.move_upstream({"src/feature.txt": "feature\n"})
    project.move_upstream({"one": "1\n", "two": "2\n"})
    answer = project("port")
    assert [each["subject"] for each in answer["commits"]] == ["New"]
    assert [each["subject"] for each in answer["dropped"]] == ["Add the feature", "Part of a squash"]
    project.move_upstream({"three": "3\n"})
    assert project("port").outcome == (1, "NOTHING_TO_PORT")


def test_a_range_takes_only_its_commits(project):
    project.checkout.commit("Wanted", {"wanted": "x\n"})
    project.playbook(change={"source": "change~1..change"})
    answer = project("port")
    assert Repo(answer["worktree"]).git("diff", "--name-only", answer["base"]) == "wanted"


def test_a_conflict_is_resolved_by_hand_and_the_resolution_reused(project):
    port = conflicted(project)
    assert "not marked as resolved" in project("port", "--continue")["summary"]
    port.git("add", "README.md")
    assert "markers are left in README.md" in project("port", "--continue")["summary"]
    port.write("README.md", "both\n")
    assert "not staged" in project("port", "--continue")["summary"]
    port.git("add", "README.md")
    answer = project("port", "--continue")
    assert answer.exit_code == 0
    assert answer["resolvedByHand"] == ["README.md"]
    assert len(answer["commits"]) == 3
    assert "#1 is a line to keep" in port.git("log", "-1", "--format=%B", "HEAD^")
    assert project("port")["head"] == answer["head"]

    assert project("clean").exit_code == 0
    project.move_upstream({"other": "x\n"})
    again = project("port")
    assert again.exit_code == 0
    assert again["reusedResolutions"] == ["README.md"]
    assert port.read("README.md") == "both\n"
    assert project("port", "--discard").outcome == (1, "PORT_CONFLICT")
    port.git("rebase", "--skip")
    assert "skipped" in project("port", "--continue")["dropped"][0]["reason"]


@pytest.mark.parametrize("resolve", ["git add README.md", "git rm -q README.md"])
def test_the_resolution_of_a_deleted_file_is_reused_too(project, resolve):
    project.checkout.commit("Edit", {"README.md": "mine\n"})
    project.move_upstream({"README.md": None})
    port = Repo(project("port")["worktree"])
    port.sh(resolve)
    assert project("port", "--continue").exit_code == 0
    project.move_upstream({"other": "x\n"})
    assert project("port")["reusedResolutions"] == ["README.md"]
    assert (port.path / "README.md").exists() == ("add" in resolve)


def test_a_person_may_finish_the_rebase_with_git_itself(project):
    conflicted(project).sh("echo both > README.md; git add README.md; GIT_EDITOR=true git rebase --continue")
    assert len(project("port", "--continue")["commits"]) == 3


def test_neither_port_nor_clean_drops_a_resolution_in_progress(project):
    port = conflicted(project)
    project.move_upstream({"untouched, so it starts again": "x"})
    assert project("port").outcome == (1, "PORT_CONFLICT")
    port.write("README.md", "half done\n")
    assert project("run").outcome == (1, "PORT_CONFLICT")
    project.move_upstream({"again": "x"})
    assert project("port").outcome == (1, "WORKTREE_DIRTY")
    assert project("clean").exit_code == 1
    assert port.read("README.md") == "half done\n"
    assert project("port", "--discard").outcome == (1, "PORT_CONFLICT")
    assert project("clean").exit_code == 0
    assert not port.path.exists()


@pytest.mark.parametrize("work", ["echo x >> README.md", "echo x > new", "git commit -q --allow-empty -m mine"])
def test_neither_port_nor_clean_drops_work_in_the_worktree(project, work):
    port = Repo(project("port")["worktree"])
    port.sh(work)
    before = port.everything(), port.head
    project.move_upstream({"new.txt": "x"})
    assert project("port").outcome == (1, "WORKTREE_DIRTY")
    assert project("clean").exit_code == 1
    assert (port.everything(), port.head) == before


def test_an_old_fetch_is_not_fresh(project):
    assert project("port").exit_code == 0
    shutil.rmtree(project.upstream.path)
    assert project("port").outcome == (3, "UPSTREAM_UNREACHABLE")
    assert project("check").outcome == (3, "STEP_NOT_PROVED")


@pytest.mark.parametrize(
    ("keys", "code", "named"),
    [
        ({"change": {"source": "chnage"}}, "UNKNOWN_REF", "chnage"),
        ({"change": {"source": "--all"}}, "UNKNOWN_REF", "--all"),
        ({"upstream": {"remote": "upstrem"}}, "UNKNOWN_REMOTE", "There are: upstream"),
        ({"upstream": {"remote": "upstream", "branch": "trunk"}}, "UNKNOWN_REF", "no branch trunk"),
    ],
)
def test_an_unknown_name_is_a_bad_call(project, keys, code, named):
    project.playbook(**keys)
    answer = project("port")
    assert answer.outcome == (2, code)
    assert named in answer["error"]["message"]


@pytest.mark.parametrize("deepen", ["--unshallow", "--deepen=1"])
def test_history_that_is_fetched_into_a_shallow_repository_later_is_used(project, tmp_path, deepen):
    project.checkout.git("push", project.upstream.path, "change")
    project.checkout.git(
        "clone", "--depth=1", "-b", "change", "-o", "upstream", project.upstream.path.as_uri(), tmp_path / "ci"
    )
    project.checkout = Repo(tmp_path / "ci")
    assert project("port").outcome == (2, "NO_COMMON_HISTORY")

    project.checkout.git("fetch", deepen, "upstream")

    assert project("port").exit_code == 0


@pytest.mark.parametrize("kind", ["sha256", "shallow", "partial", "linked worktree"])
def test_other_kinds_of_repository(tmp_path, kind):
    project = Project.create(tmp_path, *(["--object-format=sha256"] if kind == "sha256" else []))
    project.move_upstream({"one": "1\n"})
    if kind == "linked worktree":
        project.checkout.git("worktree", "add", "--detach", tmp_path / "linked")
        project.checkout = Repo(tmp_path / "linked")
    elif kind != "sha256":
        project.upstream.git("config", "uploadpack.allowFilter", "true")
        limit = "--depth=1" if kind == "shallow" else "--filter=blob:none"
        Repo(tmp_path).git("clone", limit, "--origin=upstream", f"file://{project.upstream.path}", "thin")
        project.checkout = Repo(tmp_path / "thin")
        project.checkout.sh("git checkout -qb change; echo x > x; git add x; git commit -qm x")
    project.move_upstream({"two": "2\n"})
    assert project("rehearse").exit_code == 0


def test_sparseness_hooks_and_filters_do_not_reach_the_port(project, tmp_path):
    project.move_upstream({".gitattributes": "*.bin filter=crypt\n", "large.bin": "as stored\n"})
    project.checkout.git("sparse-checkout", "set", "src")
    trap = tmp_path / "hooks/trap"
    trap.parent.mkdir()
    trap.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran; exit 1\n")
    trap.chmod(0o755)
    for hook in ("pre-commit", "pre-push", "post-checkout", "pre-rebase"):
        trap.with_name(hook).symlink_to(trap)
    settings = f"[core]\nhooksPath={trap.parent}\n"
    (tmp_path / "settings").write_text(f'{settings}[filter "crypt"]\nprocess={trap}\nrequired=true\n')
    project.playbook(checks={"whole": "test -e docs/guide.md && grep -q stored large.bin"})
    answer = project("rehearse", GIT_CONFIG_GLOBAL=str(tmp_path / "settings"))
    assert answer.exit_code == 0
    assert not ((tmp_path / "ran").exists())


def test_a_submodule_is_filled_by_the_setup_that_init_writes_and_follows_the_head(project, tmp_path, monkeypatch):
    (tmp_path / "settings").write_text('[protocol "file"]\nallow=always\n[user]\nname=Tester\nemail=t@localhost\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "settings"))
    library = Repo.seeded(tmp_path / "library")
    project.checkout.sh(
        "git remote add origin ../upstream.git; git submodule add -q ../library; git commit -qm Library"
    )
    project.playbook_path.unlink()
    project("init")
    setup = yaml.safe_load(project.playbook_path.read_text())["setup"]
    assert project.checked(setup=setup, checks={"new": "test -e library/new"}).outcome == (1, "CHECK_FAILED")
    library.commit("New", {"new": "x"})
    project.checkout.sh("git -C library pull -q; git commit -qam 'Follow the library'")
    assert project("run").exit_code == 0
    assert project("clean").exit_code == 0


@pytest.mark.parametrize("seed", range(12))
def test_the_port_of_a_branch_without_merges_agrees_with_git_rebase(project, seed):
    rng = random.Random(seed)

    def edit(repo):
        name, lines = rng.choice("abc"), [f"{n}\n" for n in range(12)]
        if (repo.path / name).exists():
            lines = repo.read(name).splitlines(keepends=True)
        lines[rng.randrange(12)] = f"{rng.random()}\n"
        return {name: "".join(lines)}

    project.move_upstream({name: "".join(f"{n}\n" for n in range(12)) for name in "ab"})
    checkout = project.checkout
    checkout.git("pull", "--rebase", "upstream", "main")
    for _ in range(rng.randint(2, 4)):
        checkout.commit(f"Edit {rng.random()}", edit(checkout))
        project.move_upstream(edit(project.maintainer))
    answer = project("port")
    checkout.git("fetch", "upstream")
    checkout.git("rebase", "upstream/main", check=False)
    conflicts = checkout.git("diff", "--name-only", "--diff-filter=U").split()
    assert answer["conflicts"] == conflicts
    assert answer["tree"] == (None if conflicts else checkout.git("rev-parse", "HEAD^{tree}"))
