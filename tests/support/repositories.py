import os
import subprocess
from pathlib import Path


class Repo:
    def __init__(self, path):
        self.path = Path(path)

    @classmethod
    def empty(cls, path, *flags):
        Path(path).mkdir(parents=True, exist_ok=True)
        repo = cls(path)
        repo.git("init", "--quiet", "--initial-branch=main", *flags)
        return repo

    @classmethod
    def seeded(cls, path, *flags):
        repo = cls.empty(path, *flags)
        files = {"src/a.txt": "a\n", "src2/b.txt": "b\n", "docs/guide.md": "guide\n", "README.md": "readme\n"}
        repo.commit("Start", {**files, ".gitignore": "build/\n*.log\n.env\n"})
        return repo

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments, check=True):
        done = subprocess.run(["git", "-C", self.path, *arguments], capture_output=True, check=False)
        assert not (check and done.returncode), done.stderr
        return os.fsdecode(done.stdout).strip()

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.path, check=True, capture_output=True)

    def write(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, name):
        return (self.path / name).read_text()

    def commit(self, message, files):
        """A file whose content is None is deleted."""
        for name, content in files.items():
            if content is None:
                (self.path / name).unlink()
            else:
                self.write(name, content)
        self.git("--literal-pathspecs", "add", "--all", "--force", "--", *files)
        self.git("commit", "--quiet", "--cleanup=verbatim", "--message", message)
        return self.head

    def everything(self):
        """Each file's bytes, mode and time, those of .git too."""
        return {
            path: (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
            for path in self.path.rglob("*")
            if path.is_file()
        }
