"""Random operations on a randomly dirty repository, against an oracle that reads every byte."""

import os
import random
import stat

import pytest

from rollproof_runtime.workspace.index import Index
from tests.support.repositories import Repo
from tests.support.servers import Workspace

FILES = ["src/a.txt", "src/é b", "src/deep/c", "src2/b.txt", "docs/guide.md", "docs/:(glob)*", "README.md", "new/d"]
FOLDERS = ["src/deep", "docs", "new", "src2"]
OPERATIONS = [
    "mkdir -p \"$(dirname '{f}')\"; rm -rf '{f}'; echo {n} > '{f}'",
    "[ -f '{f}' ] && echo {n} >> '{f}'",
    "[ -f '{f}' ] && [ ! -L '{f}' ] && sed -i y/abc123/bca231/ '{f}'",
    "rm -rf '{f}'",
    "touch -hc '{f}'",
    "[ -d '{f}' ] || chmod {mode} '{f}'",
    "mv -T '{f}' '{g}'",
    "mv -T {d} {e}",
    "rm -rf {d}",
    "rm -rf '{f}'; ln -s nowhere{n} '{f}'",
    "rm -rf '{f}'; mkdir -p '{f}'; echo {n} > '{f}/inner'",
    "git add -A -- '{f}'",
    "git reset -q -- '{f}'",
    "git rm -qr --cached -- '{f}'",
    "git checkout -q -- '{f}'",
    "git commit -qm {n}",
    "git commit -qam {n}",
    "git stash -q",
    "git update-index --{flag} -- '{f}'",
    "echo '{f}' >> .git/info/exclude; echo {n} > '{g}'",
    "echo {n} > out.log",
]


def script(rng, length, operations):
    lines = [
        rng.choice(operations).format(
            f=rng.choice(FILES),
            g=rng.choice(FILES),
            d=rng.choice(FOLDERS),
            e=rng.choice(FOLDERS),
            n=rng.randint(1, 3),
            mode=rng.choice([644, 755, 600]),
            flag=rng.choice(["assume-unchanged", "skip-worktree"]),
        )
        for _ in range(length)
    ]
    return "\n".join(["export GIT_LITERAL_PATHSPECS=1", *(f"({line}) || true" for line in lines)])


def look(repo):
    files, index, commit = {}, {}, {}
    for folder, folders, names in os.walk(repo.path):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(folder, name) for name in names if not name.endswith(".log")):
            mode = os.lstat(path).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else (repo.path / path).read_bytes()
            files[os.path.relpath(path, repo.path)] = mode, content
    for entry in filter(None, repo.git("ls-files", "-sv", "-z").split("\0")):
        index[entry.split("\t")[1]] = entry.split("\t")[0].split()
    for entry in filter(None, repo.git("ls-tree", "-r", "-z", "HEAD").split("\0")):
        commit[entry.split("\t")[1]] = entry.split("\t")[0].split()[::2]
    return files, index, commit


def differences(before, after):
    def differing(part):
        return {path for path in before[part] | after[part] if before[part].get(path) != after[part].get(path)}

    committed = {path for path in differing(2) if after[2].get(path, []) != before[1].get(path, [])[1:3]}
    return differing(0) | differing(1) | committed


@pytest.mark.parametrize("seed", range(int(os.environ.get("ORACLE_SEEDS", "40"))))
def test_the_candidate_is_what_the_oracle_sees(server, tmp_path, seed):
    rng = random.Random(seed)
    repo = Repo.seeded(tmp_path / "repo")
    repo.commit("More", {name: "abc\n" for name in FILES if rng.random() < 0.6} | {"src/more": "x"})
    repo.sh(script(rng, rng.randint(0, 6), [each for each in OPERATIONS if "exclude" not in each]))
    before = look(repo)
    with Workspace(server, repo.path) as workspace:
        if seed % 2:
            status, candidate = workspace.run(script(rng, rng.randint(1, 4), OPERATIONS), writePaths=["src"])
        else:
            agent = workspace.start(script(rng, rng.randint(1, 6), OPERATIONS))
            workspace.finish(agent)
            status = workspace.resume(agent, script(rng, rng.randint(0, 6), OPERATIONS))
            candidate = workspace.candidate(agent)

    changed = differences(before, look(repo))
    outside = {path for path in changed if not path.startswith("src/")} if seed % 2 else set()
    assert set(candidate["changedPaths"]) == changed
    assert candidate["driftedPaths"] == []
    assert outside <= set(candidate["unexpectedPaths"])
    if outside or status["terminalReason"] != "scope_violation":  # A violation may have been undone in time.
        assert candidate["scopeState"] == ("SCOPE_VIOLATION" if outside else "WITHIN_SCOPE")


@pytest.mark.parametrize("seed", range(30))
def test_searching_an_index_in_place_agrees_with_a_dictionary(seed):
    rng = random.Random(seed)

    def listed(entries):
        return Index(b"".join(f"H 100644 {blob} 0\t{path}\0".encode() for path, blob in sorted(entries.items())))

    paths = ["".join(rng.choices("ab/\t.", k=rng.randint(1, 12))) for _ in range(rng.choice([1, 5, 9000]))]
    old = dict.fromkeys(paths, "1")
    new = old | dict.fromkeys(rng.sample(paths, 1), "2") | {"zz": "3", "a": "3"}
    new.pop(rng.choice(paths))
    assert listed(old).find_differing_paths(listed(new)) == {path for path in old | new if old.get(path) != new.get(path)}
    for path in [*paths[:50], "", "zz", "zzz"]:
        assert listed(new).blob(path) == (("100644", new[path]) if path in new else None)
