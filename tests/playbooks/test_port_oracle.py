"""Hold `port` against its oracle on random histories: a three-way merge, based where the author's work begins."""

import random

import pytest

from tests.support.repositories import Repo

FILES = ("one.txt", "two.txt", "windows.txt", "notes/private.txt")
LINES = 40


class History:
    """A random history of one branch and its upstream. `fork` follows the last upstream commit that the branch has."""

    def __init__(self, project, seed):
        self.random = random.Random(seed)
        self.project = project
        self.author = project.checkout
        self.maintainer = project.maintainer
        self.maintainer.git("config", "user.email", "maintainer@localhost")
        endings = {"windows.txt": "\r\n"}
        start = {name: "".join(f"{name} {line}{endings.get(name, chr(10))}" for line in range(LINES)) for name in FILES}
        project.move_upstream(start)
        if self.random.random() < 0.3:  # windows.txt is now unnormalized.
            project.move_upstream({".gitattributes": "*.txt text\n"})
            for repo in (self.author, self.maintainer):
                repo.write(".git/info/attributes", "* -text\n")
        self.will_purge = self.random.random() < 0.3
        if self.will_purge:
            project.move_upstream({"leaked.txt": "leaked\n"})
        self.author.git("fetch", "upstream")
        self.author.git("reset", "--hard", "upstream/main")
        self.fork = self.author.head
        self.first_commit = self.commit(self.author)
        if self.will_purge:
            self.maintainer.git("reset", "--hard", "HEAD^")
            self.commit(self.maintainer)
        elif self.random.random() < 0.4:
            self.take_first_commit()
        for _ in range(self.random.randint(2, 7)):
            self.random.choice([self.commit_to_branch, self.commit_upstream, self.merge_upstream])()
        self.push()
        self.author.git("fetch", "upstream")

    def edit(self, repo):
        name = self.random.choice([name for name in repo.git("ls-files").splitlines() if name.endswith(".txt")])
        kind = self.random.choice(["line"] * 6 + ["add", "rename"])
        word = f"{self.random.getrandbits(32):x}"
        if kind == "add" or name == "leaked.txt":
            repo.write(f"new-{word}.txt", f"{word}\n")
        elif kind == "rename" and "/" not in name:
            repo.git("mv", name, f"moved-{word}.txt")
        else:
            lines = (repo.path / name).read_bytes().splitlines(keepends=True)
            index = self.random.randrange(len(lines))
            lines[index] = word.encode() + lines[index][len(lines[index].rstrip()) :]
            repo.write(name, b"".join(lines))
        repo.git("add", "--all")
        return word

    def commit(self, repo):
        repo.git("commit", "--message", self.edit(repo))
        return repo.head

    def commit_to_branch(self):
        self.commit(self.author)

    def commit_upstream(self):
        self.commit(self.maintainer)

    def take_first_commit(self):
        self.maintainer.git("fetch", self.author.path, "change")
        self.maintainer.git("cherry-pick", self.first_commit)
        if self.random.random() < 0.7:
            self.maintainer.git("revert", "--no-edit", "HEAD")

    def merge_upstream(self):
        if self.will_purge:  # The oracle would need two bases.
            return
        self.commit_upstream()
        self.push()
        self.author.git("fetch", "upstream")
        self.author.git("merge", "--no-commit", "--no-ff", "--strategy-option=ours", "upstream/main", check=False)
        self.author.git("add", "--all")
        if self.random.random() < 0.7:
            self.edit(self.author)
        self.author.git("commit", "--message", "Merge upstream")
        self.fork = self.maintainer.head

    def push(self):
        self.maintainer.git("push", "--force", self.project.upstream.path, "main")

    def merge_by_oracle(self, folder, excluded):
        """Return the oracle's repository, with the merge in its index, and the paths that conflict."""
        Repo(folder.parent).git("clone", "--quiet", "--no-checkout", self.author.path, folder)
        oracle = Repo(folder)
        oracle.write(".git/info/attributes", "* -text\n")
        oracle.git("fetch", self.project.upstream.path, "main")
        oracle.git("checkout", "--detach", self.author.head)
        if excluded:
            oracle.git("restore", "--staged", "--worktree", "--source", self.fork, "--", *excluded)
            oracle.git("commit", "--allow-empty", "--message", "Filter")
        filtered = oracle.head
        oracle.git("checkout", "--detach", self.maintainer.head)
        oracle.git("merge-recursive", self.fork, "--", "HEAD", filtered, check=False)
        return oracle, set(oracle.git("diff", "--name-only", "--diff-filter=U").splitlines())


@pytest.mark.parametrize("seed", range(30))
def test_a_port_that_passes_equals_the_three_way_merge(project, tmp_path, seed):
    history = History(project, seed)
    excluded = ["notes"] if seed % 3 == 0 else []
    project.playbook(change={"source": "change", "exclude": excluded})
    oracle, conflicts = history.merge_by_oracle(tmp_path / "oracle", excluded)

    answer = project("port")

    if answer.exit_code == 0:
        oracle.git("fetch", answer["worktree"], "HEAD")
        differing = set(oracle.git("diff", "--cached", "--name-only", "--no-renames", answer["head"]).splitlines())
        assert differing <= conflicts
    elif conflicts:
        assert answer["code"] == "PORT_CONFLICT"
    else:
        assert answer["code"] == "NOTHING_TO_PORT"
        assert oracle.git("diff", "--cached", "--name-only", "HEAD") == ""
