"""The guard's answers, compared with what each command really does to a scratch repository.

For the figures: pytest tests/guard/test_everyday.py -s
"""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.support import guard
from tests.support.repositories import Repo

_FILES = {
    ".gitignore": "build/\ndist/\n*.log\n!keep.log\n.env\n*.pyc\n",
    "src/app.py": "def main():\n    return 1\n",
    "src/words.txt": "alpha\nbeta\nbeta\n",
    "config.yaml": "# settings\nname: x\n",
    "data.csv": "name,count\na,1\nb,2\n",
    "package.json": '{"name": "x"}\n',
    "run.sh": "#!/bin/sh\necho ran\n",
}
_SET_UP = """
chmod +x run.sh; ln -s ../outside to-outside; git add -A; git commit -qm Link; git tag v1
git checkout -qb feature; echo f > feature.txt; git add -A; git commit -qm Feature; git checkout -q main
echo more >> README.md; git commit -qam More
git clone -q --bare --template= . ../origin.git; git remote add origin ../origin.git; git fetch -q
git config alias.st status; git config alias.lg '!git log --oneline | head'
git config alias.ci commit; git config alias.save '!git add -A && git ci -m save'
mkdir -p ../outside/tree ../home ../tmp build src/__pycache__ .git/hooks .git/info
echo b > src/a.txt; git diff > ../outside/fix.patch; git stash -q
echo dirty >> src2/b.txt; touch untracked.txt old.log build/out.js src/__pycache__/app.pyc
cd ../outside; echo note > note.txt; echo leaf > tree/leaf; tar czf pack.tgz tree; ln -s ../repo/src into-repo
"""
# What git writes when it only reads or fetches. The index is compared by its entries.
_GIT_BOOKKEEPING = (".git/objects", ".git/index", ".git/FETCH_HEAD", ".git/refs/remotes", ".git/logs/refs/remotes")


class FileState(NamedTuple):
    content: str | bytes | None
    """A link's target, a file's bytes, or None for a folder."""
    mode: int


class CommandResult(NamedTuple):
    command: str
    answer: str
    changed: bool


def load_commands():
    lines = Path(__file__).with_name("everyday.txt").read_text().splitlines()
    text = "\n".join(line for line in lines if not line.startswith("#"))
    return [command.replace("\0", "\n") for command in text.replace("\n| ", "\0").split("\n")]


def read_content(path):
    if os.path.islink(path):
        return os.readlink(path)
    return Path(path).read_bytes() if os.path.isfile(path) else None


def name_answer(objection):
    if objection is None:
        return "silence"
    return "ask" if objection.asks_user else "deny"


def snapshot_files(folder):
    files = {}
    for parent, folders, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + names):
            files[os.path.relpath(path, folder)] = FileState(read_content(path), os.lstat(path).st_mode)
    return files


class ScratchRepository:
    def __init__(self, folder):
        self._original = folder / "original"
        self.folder = folder / "scratch"
        original = Repo.seeded(self._original / "repo", "--template=")
        original.commit("Grow", _FILES)
        original.sh(_SET_UP)
        shutil.copy(Path.home() / ".gitconfig", self._original / "home")
        self._ignore_rules_repo = Repo(folder / "rules")
        shutil.copytree(original.path, self._ignore_rules_repo.path, symlinks=True)
        self._files = snapshot_files(self._original)
        self._index = original.git("ls-files", "--stage")
        self.repo = Repo(self.folder / "repo")
        self.variables = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "OUT": str(self.folder / "outside"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_EDITOR": "true",
            "GIT_ALLOW_PROTOCOL": "file",
        }
        self._reset()

    def run_and_detect_change(self, command):
        """Run a command, and return whether it changed the remote or anything in the repository but ignored files."""
        options = {"env": self.variables, "stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 60}
        subprocess.run(["bash", "-c", command], cwd=self.repo.path, check=False, **options)
        current = snapshot_files(self.folder)
        differing = {name for name in current.keys() | self._files.keys() if current.get(name) != self._files.get(name)}
        if not differing:
            return False
        states = self._files | current
        marked = [f"{name}/" if states[name].content is None else name for name in differing if name != "repo"]
        inside = [name.removeprefix("repo/") for name in marked if name.startswith("repo/")]
        inside = [name for name in inside if not name.startswith(_GIT_BOOKKEEPING)]
        ignored = self._ignore_rules_repo.git("check-ignore", "--", *inside, check=False).splitlines() if inside else []
        unignored = {name for name in inside if name not in ignored and not name.endswith("__pycache__/")}
        pushed = any(name.startswith("origin.git/") for name in differing)
        changed = bool(unignored) or pushed or self.repo.git("ls-files", "--stage") != self._index
        self._reset()
        return changed

    def _reset(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        subprocess.run(["cp", "-a", self._original, self.folder], check=True)


def test_no_change_passes_in_silence_and_hardly_any_harmless_command_is_stopped(tmp_path):
    scratch = ScratchRepository(tmp_path.resolve())
    results = []
    for command in load_commands():
        answer = name_answer(guard.find_objection(scratch.repo.path, command, **scratch.variables))
        results.append(CommandResult(command, answer, scratch.run_and_detect_change(command)))
    counts = Counter((result.changed, result.answer) for result in results)
    print(f"\n{len(results)} commands, by (changed the repository, answer): {dict(sorted(counts.items()))}")
    changing = [result for result in results if result.changed]
    harmless = [result for result in results if not result.changed]
    stopped = [result for result in harmless if result.answer != "silence"]  # A host that cannot ask denies.
    print(*(f"{result.answer}: {result.command}" for result in stopped), sep="\n")
    assert len(harmless) >= 150
    assert len(changing) >= 150
    assert [result.command for result in changing if result.answer == "silence"] == []
    assert len(stopped) <= len(harmless) / 100, stopped
