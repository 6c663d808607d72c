"""Small repositories with a landed fix, and the environments that their tests run in."""

import importlib.util
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import TOOLS
from tests.support.projects import rollproof
from tests.support.repositories import Repo

BUGGY = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
OLD_TESTS = "from calc import add\n\n\ndef test_zero():\n    assert add(0, 0) == 0\n"
HELD_OUT = f"""from cases import CASES
{OLD_TESTS}

def test_held_out(three):
    assert [add(a, b) for a, b in CASES] == [three]


def test_elsewhere():
    __import__("pytest").skip("not on this system")
"""
PYTHON_BASE = {
    "src/calc.py": BUGGY,
    "tests/test_calc.py": OLD_TESTS,
    "pyproject.toml": "[project]\nname = 'calc'\n",
    ".gitignore": ".venv\n",
    "run.bat": "@echo off\r\n",
}
PYTHON_FIX = {
    "src/calc.py": FIXED,
    "tests/test_calc.py": HELD_OUT,
    "tests/cases.py": "CASES = [(1, 2)]\n",
    "tests/conftest.py": "import pytest\n\n\n@pytest.fixture\ndef three():\n    return 3\n",
}


def make_venv(folder):
    """Create a virtual environment with only pytest in it, so that it is quick to hash and has no plugins."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        package = Path(importlib.util.find_spec(name).origin).parent
        for source in (package, *package.parent.glob(f"{name}-*.dist-info")):
            shutil.copytree(source, packages / source.name)
    shutil.copy(importlib.util.find_spec("py").origin, packages)
    return folder


def make_node_modules(folder):
    """Create a node_modules with Vitest and its dependencies."""
    wanted = ["vitest"]
    for name in wanted:
        source = TOOLS / "node_modules" / name
        if source.exists() and not (folder / name).exists():
            shutil.copytree(source, folder / name)
            package = json.loads((source / "package.json").read_text())
            wanted += [*package.get("dependencies", ()), *package.get("optionalDependencies", ())]
    (folder / ".bin").mkdir()
    (folder / ".bin/vitest").symlink_to("../vitest/vitest.mjs")


@dataclass
class History:
    """A repository with a base and a landed fix. Calling it runs a replay command on its manifest."""

    folder: Path
    repo: Repo
    base: str
    fix: str

    @classmethod
    def create(cls, folder, base=PYTHON_BASE, fix=PYTHON_FIX):
        repo = Repo.empty(folder / "the source")
        base_commit = repo.commit("Start", base)
        fix_commit = repo.commit("Fix the sum", fix)
        repo.commit("Go on", {"later.txt": "later\n"})
        repo.git("tag", "v2")
        (folder / "prompt.md").write_text("Make add add.\n")
        return cls(folder, repo, base_commit, fix_commit)

    @property
    def manifest(self):
        return self.folder / "manifest.json"

    def __call__(self, task, *arguments, **variables):
        return rollproof(f"replay.{task}", "--manifest", self.manifest, *arguments, **variables)

    def pin(self, *arguments, task="sum", runner="pytest", **variables):
        flags = ("--task", task, "--repo", self.repo.path, "--fix", self.fix, "--runner", runner)
        return self("pin", *flags, "--prompt-file", self.folder / "prompt.md", *arguments, **variables)

    def landed_patch(self):
        return subprocess.check_output(["git", "-C", self.repo.path, "diff", "--binary", self.base, self.fix])

    def patch(self, files):
        """Return a patch against the base. A Path as content makes a link to that path, and None deletes the file."""
        clone = Repo(self.folder / "clone")
        shutil.rmtree(clone.path, ignore_errors=True)
        self.repo.git("clone", "--quiet", "--shared", "--no-checkout", ".", clone.path)
        clone.git("checkout", "--quiet", self.base)
        for name, content in files.items():
            (clone.path / name).unlink(missing_ok=True)
            if isinstance(content, Path):
                (clone.path / name).symlink_to(content)
            elif content is not None:
                clone.write(name, content)
        clone.git("add", "--all", "--force")
        return subprocess.check_output(["git", "-C", clone.path, "diff", "--binary", "--cached"])

    def grade(self, patch, task="sum", **variables):
        (self.folder / "candidate.patch").write_bytes(patch)
        return self("grade", "--task", task, "--patch", self.folder / "candidate.patch", **variables)
