"""Random operations on a randomly dirty repository, against an oracle that reads every byte."""

import os
import random
import stat
from dataclasses import dataclass

import pytest

from rollproof_runtime.workspace.index import Index
from tests.support.repositories import Repo
from tests.support.servers import Workspace

FILES = ["src/a.txt", "src/é b", "src/deep/c", "src2/b.txt", "docs/guide.md", "docs/:(glob)*", "README.md", "new/d"]
FOLDERS = ["src/deep", "docs", "new", "src2"]
OPERATIONS = [
    "mkdir -p \"$(dirname '{file}')\"; rm -rf '{file}'; echo {number} > '{file}'",
    "[ -f '{file}' ] && echo {number} >> '{file}'",
    "[ -f '{file}' ] && [ ! -L '{file}' ] && sed -i y/abc123/bca231/ '{file}'",
    "rm -rf '{file}'",
    "touch -hc '{file}'",
    "[ -d '{file}' ] || chmod {mode} '{file}'",
    "mv -T '{file}' '{other_file}'",
    "mv -T {folder} {other_folder}",
    "rm -rf {folder}",
    "rm -rf '{file}'; ln -s nowhere{number} '{file}'",
    "rm -rf '{file}'; mkdir -p '{file}'; echo {number} > '{file}/inner'",
    "git add -A -- '{file}'",
    "git reset -q -- '{file}'",
    "git rm -qr --cached -- '{file}'",
    "git checkout -q -- '{file}'",
    "git commit -qm {number}",
    "git commit -qam {number}",
    "git stash -q",
    "git update-index --{flag} -- '{file}'",
    "echo '{file}' >> .git/info/exclude; echo {number} > '{other_file}'",
    "echo {number} > out.log",
]


def random_script(rng, length, operations):
    lines = [
        rng.choice(operations).format(
            file=rng.choice(FILES),
            other_file=rng.choice(FILES),
            folder=rng.choice(FOLDERS),
            other_folder=rng.choice(FOLDERS),
            number=rng.randint(1, 3),
            mode=rng.choice([644, 755, 600]),
            flag=rng.choice(["assume-unchanged", "skip-worktree"]),
        )
        for _ in range(length)
    ]
    return "\n".join(["export GIT_LITERAL_PATHSPECS=1", *(f"({line}) || true" for line in lines)])


@dataclass(frozen=True)
class RepositoryState:
    files: dict
    """Each file's mode and content."""
    index: dict
    """Each index entry's tag, mode, blob id and stage."""
    commit: dict
    """Each committed file's mode and blob id."""


def read_state(repo):
    files = {}
    for folder, folders, names in os.walk(repo.path):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(folder, name) for name in names if not name.endswith(".log")):
            mode = os.lstat(path).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else (repo.path / path).read_bytes()
            files[os.path.relpath(path, repo.path)] = mode, content
    index = {}
    for entry in filter(None, repo.git("ls-files", "-sv", "-z").split("\0")):
        fields, path = entry.split("\t")
        index[path] = fields.split()
    commit = {}
    for entry in filter(None, repo.git("ls-tree", "-r", "-z", "HEAD").split("\0")):
        fields, path = entry.split("\t")
        mode, _, blob_id = fields.split()
        commit[path] = [mode, blob_id]
    return RepositoryState(files, index, commit)


def find_differing_keys(old, new):
    return {path for path in old | new if old.get(path) != new.get(path)}


def find_changed_paths(before, after):
    # Committing what was already staged is not a change.
    staged_before = {path: [mode, blob_id] for path, (_, mode, blob_id, _) in before.index.items()}
    committed = find_differing_keys(before.commit, after.commit) & find_differing_keys(staged_before, after.commit)
    return find_differing_keys(before.files, after.files) | find_differing_keys(before.index, after.index) | committed


@pytest.mark.parametrize("seed", range(int(os.environ.get("ORACLE_SEEDS", "40"))))
def test_the_candidate_is_what_the_oracle_sees(server, tmp_path, seed):
    rng = random.Random(seed)
    repo = Repo.seeded(tmp_path / "repo")
    repo.commit("More", {name: "abc\n" for name in FILES if rng.random() < 0.6} | {"src/more": "x"})
    repo.sh(
        random_script(rng, rng.randint(0, 6), [operation for operation in OPERATIONS if "exclude" not in operation])
    )
    before = read_state(repo)
    has_contract = seed % 2 == 1
    with Workspace(server, repo.path) as workspace:
        if has_contract:
            status, candidate = workspace.run(random_script(rng, rng.randint(1, 4), OPERATIONS), writePaths=["src"])
        else:
            agent = workspace.start(random_script(rng, rng.randint(1, 6), OPERATIONS))
            workspace.finish(agent)
            status = workspace.resume(agent, random_script(rng, rng.randint(0, 6), OPERATIONS))
            candidate = workspace.candidate(agent)

    changed = find_changed_paths(before, read_state(repo))
    outside = {path for path in changed if not path.startswith("src/")} if has_contract else set()
    assert set(candidate["changedPaths"]) == changed
    assert candidate["driftedPaths"] == []
    assert outside <= set(candidate["unexpectedPaths"])
    if outside or status["terminalReason"] != "scope_violation":  # A violation may have been undone in time.
        assert candidate["scopeState"] == ("SCOPE_VIOLATION" if outside else "WITHIN_SCOPE")


@pytest.mark.parametrize("seed", range(30))
def test_searching_an_index_in_place_agrees_with_a_dictionary(seed):
    rng = random.Random(seed)

    def build_index(entries):
        return Index(b"".join(f"H 100644 {blob} 0\t{path}\0".encode() for path, blob in sorted(entries.items())))

    paths = ["".join(rng.choices("ab/\t.", k=rng.randint(1, 12))) for _ in range(rng.choice([1, 5, 9000]))]
    old = dict.fromkeys(paths, "1")
    new = old | dict.fromkeys(rng.sample(paths, 1), "2") | {"zz": "3", "a": "3"}
    new.pop(rng.choice(paths))
    assert build_index(old).find_differing_paths(build_index(new)) == find_differing_keys(old, new)
    for path in [*paths[:50], "", "zz", "zzz"]:
        assert build_index(new).blob(path) == (("100644", new[path]) if path in new else None)
