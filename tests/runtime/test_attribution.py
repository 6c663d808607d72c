"""Each row of the attribution table, through MCP, with writePaths: [src]."""

import os
import shutil
import sys

import pytest

from rollproof_runtime.workspace.protection import Protection
from tests.support.processes import Sleeper
from tests.support.repositories import Repo
from tests.support.servers import Workspace, serving

DIRTY = "echo mine >> README.md; echo mine > loose.txt; echo A=1 > .env"
SUBMODULE = (
    "git init -q ../inner; (cd ../inner; echo i > i.txt; echo '*.tmp' > .gitignore; git add .; git commit -qm i); "
    "git -c protocol.file.allow=always submodule add -q ../inner lib; git commit -qm lib"
)
CRLF = "git config core.autocrlf true; rm README.md; git checkout README.md"
UPPERCASE_FILTER = (
    "git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'; "
    "echo 'README.md filter=up' > .gitattributes; git add --renormalize .; git add .; git commit -qm up"
)
PRINT_CACHE_TAG = "printf 'Signature: 8a477f597d28d172789f06886806bc55'"

# What is there before, what the worker does, and the paths that it is blamed for.
VIOLATIONS = {
    "dirty file changed again": (DIRTY, "echo more >> README.md", ["README.md"]),
    "untracked file changed, same size": (DIRTY, "echo MINE > loose.txt", ["loose.txt"]),
    "dirty file put back": (DIRTY, "git checkout README.md", ["README.md"]),
    "deleted file put back": ("rm README.md", "git checkout README.md", ["README.md"]),
    "created": ("", "mkdir -p new/deep; echo x > new/deep/file", ["new/deep/file"]),
    "deleted": ("", "rm README.md", ["README.md"]),
    "folder deleted": ("", "rm -r docs", ["docs/guide.md"]),
    "folder renamed": ("", "mv docs src/docs", ["docs/guide.md"]),
    "made executable": ("", "chmod +x README.md", ["README.md"]),
    "made private": ("", "chmod 600 README.md", ["README.md"]),
    "chmod with fileMode off": ("git config core.fileMode false", "chmod +x README.md", ["README.md"]),
    "only staged": (DIRTY, "git add README.md", ["README.md"]),
    "only unstaged": (f"{DIRTY}; git add README.md", "git reset -q README.md", ["README.md"]),
    "edited and committed": ("", "echo x >> README.md; git commit -qam x", ["README.md"]),
    "committed, then restored": (
        "",
        "export GIT_INDEX_FILE=.git/other; git read-tree HEAD; git rm -q --cached README.md; "
        "git update-ref HEAD $(git commit-tree -p HEAD -m x $(git write-tree))",
        ["README.md"],
    ),
    "moved into src": ("", "git mv README.md src/", ["README.md"]),
    "a longer name than src": ("", "echo x >> src2/b.txt", ["src2/b.txt"]),
    "assume-unchanged": ("", "git update-index --assume-unchanged README.md; echo x >> README.md", ["README.md"]),
    "skip-worktree from before": (
        "git update-index --skip-worktree README.md",
        "echo README > README.md",
        ["README.md"],
    ),
    "a new exclude rule": ("", "echo hid >> .git/info/exclude; echo x > hid", ["hid"]),
    "a folder that ignores itself": ("", "mkdir h; echo '*' > h/.gitignore", ["h/.gitignore"]),
    "a cache tag in an old folder": (
        "",
        f"{PRINT_CACHE_TAG} > docs/CACHEDIR.TAG; echo '*' > docs/.gitignore",
        ["docs/.gitignore", "docs/CACHEDIR.TAG"],
    ),
    "same size and time": (
        "git config core.trustCtime false; git config core.checkStat minimal; "
        "touch -d 2020-01-01 README.md; git status",
        "echo README > README.md; touch -d 2020-01-01 README.md",
        ["README.md"],
    ),
    "untracked files hidden by config": ("git config status.showUntrackedFiles no", "echo x > new", ["new"]),
    "line ends only, under autocrlf": (CRLF, "echo readme > README.md", ["README.md"]),
    "same size, under autocrlf": (CRLF, r"printf 'README\r\n' > README.md", ["README.md"]),
    "in a submodule": (SUBMODULE, "echo x >> lib/i.txt", ["lib/i.txt"]),
    "a submodule's HEAD": (SUBMODULE, "git -C lib commit -q --allow-empty -m x", ["lib"]),
    "a new repository": ("", "git init -q nested", ["nested/.git"]),
    "a hook": ("", "echo 'exit 0' > .git/hooks/pre-commit", [".git/hooks/pre-commit"]),
    "a hook in a subfolder": (
        "mkdir .git/hooks/d; echo > .git/hooks/d/a",
        "echo x > .git/hooks/d/a; git add .",
        [".git/hooks/d/a"],
    ),
    "the branch deleted": (
        "git rm -qr docs src2 .gitignore; git commit -qm less",
        "git update-ref -d HEAD",
        ["README.md"],
    ),
    "a hook in hooksPath": (
        "mkdir build; git config core.hooksPath build",
        "echo > build/pre-push",
        [".git/hooks/pre-push"],
    ),
    "config that runs a program": ("", "git config core.sshCommand evil", [".git/config"]),
    "a shell alias": ("", "git config alias.st '!evil'", [".git/config"]),
    "a protected file changed": (DIRTY, "echo A=2 > .env", [".env"]),
    "a protected file made": ("", "echo A=2 > docs/.env", ["docs/.env"]),
    "protected, deep in an ignored folder": (
        "mkdir -p build/keys/private; echo k > build/keys/private/key",
        "echo K > build/keys/private/key",
        ["build/keys/private/key"],
    ),
    "a name with a newline": ("", "echo x > 'a b\nc'", ["a b\nc"]),
    "a name that is not UTF-8": ("", r"""echo x > "$(printf 'bad\377')" """, ["bad\\xff"]),
    "a name like pathspec magic": ("", "echo x > ':(glob)*.txt'", [":(glob)*.txt"]),
    "a file replaced by a link": ("", "ln -sf /etc/passwd README.md", ["README.md"]),
    "a file replaced by a FIFO": ("", "rm README.md; mkfifo README.md", ["README.md"]),
    "a file held open": ("", "exec 3>> README.md; echo x >&3", ["README.md"]),
    "in a recreated folder": ("mkdir empty", "rmdir empty; mkdir empty; sleep 0.2; echo x > empty/f", ["empty/f"]),
}

# What is there before, what the worker does, and its Candidate.
WITHIN_SCOPE = {
    "dirty and untouched": (DIRTY, "true", []),
    "only touched": (DIRTY, "touch README.md loose.txt docs/guide.md .env", []),
    "touched, under autocrlf": (CRLF, "touch README.md", []),
    "touched, under a filter": (UPPERCASE_FILTER, "touch README.md", []),
    "written again as it was": ("", "echo readme > README.md", []),
    "edited and committed": (DIRTY, "echo x >> src/a.txt; git commit -qm x src/a.txt", ["src/a.txt"]),
    "committed with what a person had staged": (
        f"{DIRTY}; git add README.md",
        "echo x >> src/a.txt; git add src; git commit -qm x",
        ["src/a.txt"],
    ),
    "on a new branch": ("", "git checkout -qb work; git config branch.work.remote origin; git gc -q", []),
    "sed -i": ("", "sed -i s/a/b/ src/a.txt", ["src/a.txt"]),
    "saved by way of a file outside": ("", "echo x > tmp.1; sleep 0.05; mv tmp.1 src/a.txt", ["src/a.txt"]),
    "saved by way of a protected name": (
        "echo '.env*' >> .gitignore",
        "echo x > .env.tmp; sleep 0.05; mv .env.tmp src/a.txt",
        ["src/a.txt"],
    ),
    "a non-ASCII name": ("", "echo x > src/é.txt", ["src/é.txt"]),
    "a dirty name like pathspec magic": ("echo x > ':(glob)*.txt'", "echo x > src/n.txt; git add src", ["src/n.txt"]),
    "a link's target outside changes": ("echo x > ../out; ln -s ../out link", "echo y >> ../out", []),
    "a linked folder's content changes": ("mkdir ../out; ln -s ../out link", "echo y > link/file", []),
    "a folder replaced by a link out": (
        "mkdir ../out src/in; echo x > src/in/f; mkfifo ../out/f",
        "rm -r src/in; ln -s ../../out src/in",
        ["src/in", "src/in/f"],
    ),
    "a FIFO and a link to a device": ("mkfifo pipe; ln -s /dev/zero zero", "mkfifo src/pipe; touch pipe", ["src/pipe"]),
    "a protected file that src covers": ("", "echo A=1 > src/.env", ["src/.env"]),
    "a rule in src hides nothing": ("", "echo '*' > src/.gitignore; echo x > src/n", ["src/.gitignore", "src/n"]),
    "a file becomes a folder": (
        "",
        "rm src/a.txt; mkdir src/a.txt; echo x > src/a.txt/f",
        ["src/a.txt", "src/a.txt/f"],
    ),
    "a dirty submodule, untouched": (f"{SUBMODULE}; echo x >> lib/i.txt", "touch lib/i.txt; echo > lib/x.tmp", []),
    "detached HEAD": ("git checkout -q --detach", "echo x >> src/a.txt; git commit -qam x", ["src/a.txt"]),
    "a merge under way": (
        "git checkout -qb other; echo 1 > README.md; echo 1 > src/a.txt; git commit -qam 1; git checkout -q main; "
        "echo 2 > README.md; echo 2 > src/a.txt; git commit -qam 2; ! git merge other",
        "echo 3 > src/a.txt; git add src",
        ["src/a.txt"],
    ),
    "a split index": ("git update-index --split-index", "echo x >> src/a.txt; git add src", ["src/a.txt"]),
    "a sparse checkout": (
        "git sparse-checkout set --sparse-index src",
        "echo x >> src/a.txt; git add src",
        ["src/a.txt"],
    ),
}


@pytest.mark.parametrize(("before", "script", "blamed"), VIOLATIONS.values(), ids=VIOLATIONS)
def test_a_violation_stops_a_running_worker(workspace, repo, before, script, blamed):
    repo.sh(before)
    sleeper = Sleeper()
    status, candidate = workspace.run(f"{script}\n{sleeper}", writePaths=["src"])
    assert status["terminalReason"] == "scope_violation"
    assert status["scopeState"] == "SCOPE_VIOLATION"
    assert candidate["scopeState"] == "SCOPE_VIOLATION"
    assert candidate["unexpectedPaths"] == blamed
    assert not sleeper.alive()


@pytest.mark.parametrize(("before", "script", "changed"), WITHIN_SCOPE.values(), ids=WITHIN_SCOPE)
def test_a_worker_within_scope_is_not_stopped(workspace, repo, before, script, changed):
    repo.sh(before)
    status, candidate = workspace.run(f"set -e; {script}\nsleep 0.6", writePaths=["src"])
    assert status["terminalReason"] == "completed"
    assert candidate["scopeState"] == "WITHIN_SCOPE"
    assert candidate["changedPaths"] == changed
    assert candidate["present"] == bool(changed)
    assert candidate["driftedPaths"] == []


def test_a_violation_in_a_workers_last_moment_is_found(workspace):
    status, candidate = workspace.run("echo x > new.txt", writePaths=["src"])
    assert status["terminalReason"] == "scope_violation"
    assert candidate["unexpectedPaths"] == ["new.txt"]


def test_ignored_paths_and_caches_are_listed_but_are_not_violations(workspace, repo):
    repo.sh("echo '*.swp' > ../global; git config core.excludesFile ../global; echo x > old.log")
    script = (
        "mkdir -p build/deep docs/__pycache__ .tool; echo x | tee old.log a.swp build/out build/deep/x "
        f"docs/__pycache__/m.pyc .tool/data; {PRINT_CACHE_TAG} > .tool/CACHEDIR.TAG; "
        "echo '*' > .tool/.gitignore; sleep 0.7"
    )
    status, candidate = workspace.run(script, writePaths=[])
    assert status["terminalReason"] == "completed"
    assert candidate["present"] is False
    expected = {"old.log", "a.swp", "build/out", "build/deep/", "docs/__pycache__/m.pyc", ".tool/data"}
    assert expected <= set(candidate["ignoredChanges"])


@pytest.mark.parametrize(
    ("pattern", "covered"),
    [
        ("key", True),
        ("**/config/key", True),
        ("app/**/key", True),
        ("app/", True),
        ("config/key", False),
        ("/key", False),
    ],
)
def test_a_protected_pattern_matches_a_name_anywhere_or_a_path_from_the_workspace(pattern, covered):
    assert Protection((pattern,)).covers("app/config/key") is covered


def test_the_caches_of_real_pytest_and_ruff_kill_no_worker(workspace, repo):
    repo.commit("Add a test", {"test_it.py": "def test_it():\n    assert True\n"})
    tools = os.path.dirname(sys.executable)
    status, candidate = workspace.run(f"{tools}/pytest -q && {tools}/ruff check && sleep 0.7", writePaths=[])
    assert status["terminalReason"] == "completed"
    assert candidate["scopeState"] == "WITHIN_SCOPE"
    assert {".pytest_cache", ".ruff_cache", "__pycache__"} == {
        path.split("/")[0] for path in candidate["ignoredChanges"]
    }


@pytest.mark.parametrize("damage", ["echo junk > .git/index", "echo junk > .git/HEAD", "mv .git ../moved"])
def test_when_git_fails_the_scope_is_unknown_and_the_worker_is_not_stopped(workspace, damage):
    status, candidate = workspace.run(f"{damage}; echo x >> src/a.txt; sleep 0.7", writePaths=["src"])
    assert status["terminalReason"] == "completed"
    assert candidate["scopeState"] == "UNKNOWN"
    assert candidate["changedPaths"] == ["src/a.txt"]
    assert candidate["unknownPaths"]


def test_a_proven_violation_counts_though_git_fails(workspace):
    status, _ = workspace.run(f"echo junk > .git/index; echo x >> README.md; {Sleeper()}", writePaths=["src"])
    assert status["terminalReason"] == "scope_violation"


@pytest.mark.parametrize("before", ["rm -rf .git", "echo junk > .git/index"])
def test_with_no_baseline_nothing_is_within_scope(workspace, repo, before):
    repo.sh(before)
    status, candidate = workspace.run("echo x >> README.md", writePaths=["src"])
    assert status["terminalReason"] == "completed"
    assert candidate["scopeState"] == "UNKNOWN"
    assert candidate["present"] is None


def test_what_cannot_be_read_is_unknown(tmp_path, repo):
    drop_root_access = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") if os.geteuid() == 0 else ()
    if drop_root_access and not shutil.which("setpriv"):
        pytest.skip("root reads everything, and setpriv is not installed to take that away")
    with serving(tmp_path / "server", tmp_path, prefix=drop_root_access) as session:
        workspace = Workspace(session, repo.path)
        for before, script, unknown in (
            ("echo x > secret; chmod 0 secret", "true", "secret"),
            ("rm -f secret", "chmod 0 docs", "docs/"),
        ):
            repo.sh(before)
            status, candidate = workspace.run(f"{script}; sleep 0.2", writePaths=["src"])
            assert status["terminalReason"] == "completed"
            assert candidate["scopeState"] == "UNKNOWN"
            assert unknown in candidate["unknownPaths"]
    repo.sh("chmod 755 docs")


def test_hooks_that_other_worktrees_share_are_unknown(server, repo):
    workspace = Workspace(server, repo.path, mode="worktree")
    status, candidate = workspace.run(f"echo > {repo.path}/.git/hooks/pre-push; sleep 0.2", writePaths=["src"])
    assert status["terminalReason"] == "completed"
    assert candidate["scopeState"] == "UNKNOWN"
    assert candidate["unknownPaths"] == [".git/hooks/pre-push"]


def test_paths_are_relative_to_a_workspace_inside_its_repository(server, repo):
    with Workspace(server, repo.path / "src") as workspace:
        assert workspace.run("echo x >> a.txt", writePaths=["a.txt"])[1]["changedPaths"] == ["a.txt"]
        _, candidate = workspace.run(f"echo x >> ../README.md; {Sleeper()}", writePaths=["."])
    assert candidate["unexpectedPaths"] == ["../README.md"]


def test_a_workspace_that_its_repository_ignores_is_unknown(server, repo):
    repo.write("build/file", "x")
    workspace = Workspace(server, repo.path / "build")
    assert workspace.call("agent_preflight", profile="shell")["readiness"]["dispatchState"] == "UNKNOWN"
    status, _ = workspace.run("echo y > file", writePaths=[])
    assert status["scopeState"] == "UNKNOWN"
    assert status["enforcement"] == "UNOBSERVED"


def test_a_submodule_and_its_superproject_are_one_checkout(server, workspace, repo):
    repo.sh(SUBMODULE)
    agent = workspace.start(str(Sleeper()), writePaths=["lib", ".gitmodules"])
    assert Workspace(server, repo.path / "lib").refusal("agent_start", profile="shell", prompt="") == "WORKSPACE_BUSY"
    workspace.call("agent_cancel", agentId=agent)
    assert workspace.resume(agent, "git rm -q lib")["scopeState"] == "WITHIN_SCOPE"


def test_our_own_state_inside_the_repository_is_not_a_workers_change(tmp_path, repo):
    with serving(repo.path / "server", tmp_path) as session:
        status, candidate = Workspace(session, repo.path).run("echo; sleep 0.8", writePaths=[])
    assert status["terminalReason"] == "completed"
    assert candidate["present"] is False


def test_a_kill_between_stash_and_pop_says_where_the_work_is(workspace, repo):
    repo.sh("echo mine >> README.md")
    assert "git stash list" in workspace.run(f"git stash; {Sleeper()}", writePaths=["src"])[0]["detail"]


@pytest.mark.parametrize("flags", [[], ["--object-format=sha256"]])
def test_changes_are_attributed_from_an_unborn_head(server, tmp_path, flags):
    repo = Repo.empty(tmp_path / "unborn", *flags)
    workspace = Workspace(server, repo.path)
    _, candidate = workspace.run("mkdir src; echo x > src/a; git add src; git commit -qm x", writePaths=["src"])
    assert workspace.opened["head"] is None
    assert candidate["scopeState"] == "WITHIN_SCOPE"
    assert candidate["changedPaths"] == ["src/a"]
    _, candidate = workspace.run("echo y > src/a", writePaths=[], expectedHead=repo.head)
    assert candidate["unexpectedPaths"] == ["src/a"]


def test_inherited_git_variables_hide_nothing(tmp_path, repo):
    other = Repo.seeded(tmp_path / "other").path
    misleading = {"GIT_DIR": str(other / ".git"), "GIT_WORK_TREE": str(other), "GIT_INDEX_FILE": str(tmp_path / "i")}
    repo.sh(DIRTY)
    with serving(tmp_path / "server", tmp_path, variables=misleading) as session:
        _, candidate = Workspace(session, repo.path).run("git add README.md", writePaths=["src"])
    assert candidate["unexpectedPaths"] == ["README.md"]


def test_observing_writes_nothing_to_the_repository(workspace, repo):
    repo.sh(f"{DIRTY}; touch docs/guide.md")
    before = repo.everything()
    workspace.call("agent_preflight", profile="shell")
    agent = workspace.start("echo x >> src/a.txt", writePaths=["src"])
    workspace.finish(agent)
    assert "+x" in workspace.candidate(agent, includePatch=True)["patch"]
    after = repo.everything()
    assert {path.name for path in before | after if before.get(path) != after.get(path)} == {"a.txt"}


def test_observing_runs_no_program_that_a_worker_configured(workspace, repo, tmp_path):
    leave_marker = f"touch {tmp_path}/ran; false"
    keys = ("core.fsmonitor", "filter.t.clean", "filter.t.process", "diff.t.textconv", "diff.external")
    script = "".join(f"git config {key} '{leave_marker}'; " for key in keys)
    agent = workspace.start(f"{script} echo '* filter=t diff=t' > .gitattributes; echo README > README.md")
    workspace.finish(agent)
    workspace.candidate(agent, includePatch=True)
    workspace.call("agent_preflight", profile="shell")
    workspace.run("true", writePaths=[])
    assert not (tmp_path / "ran").exists()
    repo.git("status", check=False)
    assert (tmp_path / "ran").exists()
