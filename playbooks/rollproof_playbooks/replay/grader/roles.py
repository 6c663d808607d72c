"""What each path is to the grader. No I/O.

- Tooling decides how tests run. A candidate may not change it, unless exactly as the fix did.
- Tests and what serves them come from the fix, whatever a candidate did to them.
- Everything else is source, and is the candidate's.
"""

import fnmatch
import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from rollproof_playbooks.replay.pins.manifest import RunnerName
from rollproof_runtime.workspace.files import folders_above, parent


def _any_of(patterns: str) -> re.Pattern[str]:
    # Without regard to case, as on macOS's file system.
    return re.compile("|".join(map(fnmatch.translate, patterns.split())), re.IGNORECASE)


_TOOLING_FILES = _any_of(
    """conftest.py conftest.pyc conftest.*.so pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini setup.cfg setup.py
    pyproject.toml noxfile.py .coveragerc pyvenv.cfg requirements*.txt *-requirements.txt constraints*.txt Pipfile
    pylock*.toml *.lock *.lockb sitecustomize.* usercustomize.* *.pth *.egg-link
    package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pnpm-workspace.yaml .npmrc .yarnrc* .pnp.*
    vite.config.* vite.*.config.* vitest*.config.* vitest.workspace.* vitest.projects.* vitest*setup.*
    setupTests.* tsconfig*.json jsconfig.json babel.config.*
    .babelrc* .swcrc postcss.config.* .postcssrc* .env .env.local .env.test .env.test.local"""
)
_TOOLING_FOLDERS = _any_of("node_modules site-packages sitecustomize usercustomize *.dist-info *.egg-info")
_TEST_FILES = {
    RunnerName.PYTEST: re.compile(r"(test_.*|.*_test|tests)\.py", re.DOTALL),
    RunnerName.VITEST: re.compile(r".*\.(test|spec)\.[cm]?[jt]sx?", re.DOTALL),
}
_HELPERS = "test-utils test_utils testutil testutils test-helpers test_helpers testhelpers test-support"
_SUPPORT_FILES = _any_of("*.snap " + " ".join(f"{name}.*" for name in _HELPERS.split()))
_DATA_FOLDERS = _any_of("__snapshots__ __fixtures__ __pycache__ fixtures testdata test_data")
_SUPPORT_FOLDERS = _any_of(f"__mocks__ __tests__ tests {_HELPERS}")
_TEST_FOLDERS = _any_of("test tests testing spec specs *_tests *-tests")
IMPORT_ROOTS = ("src/", "")
_RUNNERS_OWN = frozenset({"pytest", "_pytest", "pluggy", "iniconfig", "py", *sys.stdlib_module_names})


class PathRole(StrEnum):
    SOURCE = "source"
    TEST = "test"
    TOOLING = "tooling"


def is_test_file(path: str, runner: RunnerName) -> bool:
    return bool(_TEST_FILES[runner].fullmatch(path.rpartition("/")[2]))


def module_names(paths: Iterable[str]) -> set[str]:
    """What Python would find first, at the top of the tree or in src."""
    return {
        path.removeprefix(root).partition("/")[0].partition(".")[0]
        for path in paths
        for root in IMPORT_ROOTS
        if path.startswith(root)
        and re.fullmatch(r"[^/]+(/__init__)?\.(py|pyc|([^/]*\.)?so)", path.removeprefix(root), re.DOTALL)
    }


@dataclass
class PathClassifier:
    runner: RunnerName
    known: Collection[str]
    """The paths of the base and the fix."""
    held_out: Collection[str] = ()
    named: Collection[str] = ()
    """Files that the command or the runner's configuration names."""
    installed: Collection[str] = ()
    """The modules of the dependencies."""
    _areas: set[str] = field(init=False)
    _foreign: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        # Packages such as django/test and numpy/testing are source: a name is not enough, the tests must be its own.
        self._areas = {"test/"}
        for path in (path for path in self.known if is_test_file(path, self.runner)):
            named = [folder for folder in folders_above(path) if folder and _TEST_FOLDERS.match(folder.split("/")[-2])]
            self._areas.update(f for f in named if f.count("/") == 1 or f == max(named, key=len))
        self._foreign = _RUNNERS_OWN.union(self.installed) - module_names(self.known) - {"test", "tests"}

    def left_to_dependencies(self, landed: Iterable[str], graded: Iterable[str]) -> set[str]:
        """The project's modules that Python would take from an installed release, which may have the fix."""
        return (module_names(landed) - module_names(graded)).intersection(self.installed)

    def classify(self, path: str) -> PathRole:
        *folders, name = path.split("/")
        if path in self.named or name == "conftest.py":
            return PathRole.TOOLING
        if any(map(_DATA_FOLDERS.match, folders)):
            return PathRole.TEST  # A sample project's package.json is a fixture.
        is_a_module = name == "setup.py" and folders and f"{parent(path)}__init__.py" in self.known
        if (_TOOLING_FILES.match(name) and not is_a_module) or any(map(_TOOLING_FOLDERS.match, (*folders, name))):
            return PathRole.TOOLING
        if self.runner is RunnerName.PYTEST and module_names([path]) & self._foreign:
            return PathRole.TOOLING  # It would be imported in place of the runner, or of a part of it.
        if path in self.held_out or is_test_file(path, self.runner) or _SUPPORT_FILES.match(name):
            return PathRole.TEST
        if any(map(_SUPPORT_FOLDERS.match, folders)) or not self._areas.isdisjoint(folders_above(path)):
            return PathRole.TEST
        return PathRole.TEST if self.runner is RunnerName.VITEST and "test" in folders else PathRole.SOURCE
