"""The role that each path has in grading. No I/O.

- Tooling decides how the tests run. A candidate may change it only in exactly the way that the fix did.
- Tests and their support files come from the fix, whatever a candidate did to them.
- Everything else is source, and comes from the candidate.
"""

import fnmatch
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from rollproof_playbooks.replay.test_runners.interface import TestRunner
from rollproof_playbooks.replay.test_runners.registry import RUNNERS
from rollproof_runtime.workspace.files import folders_above, parent_folder


def _compile_globs(*globs: str) -> re.Pattern[str]:
    """Compile globs into one pattern. It ignores case, as macOS's file system does."""
    return re.compile("|".join(map(fnmatch.translate, globs)), re.IGNORECASE)


_ALL_RULES = [runner.file_rules for runner in RUNNERS.values()]
_FOLDER_HOOKS = {name for rules in _ALL_RULES for name in rules.folder_hooks}
_SHARED_TOOLING = ("*.lock", "*.lockb", ".env", ".env.local", ".env.test", ".env.test.local")
_TOOLING_FILES = _compile_globs(*_SHARED_TOOLING, *(glob for rules in _ALL_RULES for glob in rules.tooling_files))
_TOOLING_FOLDERS = _compile_globs(*(glob for rules in _ALL_RULES for glob in rules.tooling_folders))

_SUPPORT_NAMES = (
    "test-utils",
    "test_utils",
    "testutil",
    "testutils",
    "test-helpers",
    "test_helpers",
    "testhelpers",
    "test-support",
)
_SUPPORT_FILES = _compile_globs("*.snap", *(f"{name}.*" for name in _SUPPORT_NAMES))
_SUPPORT_FOLDERS = _compile_globs("__mocks__", "__tests__", "tests", *_SUPPORT_NAMES)
_DATA_FOLDERS = _compile_globs("__snapshots__", "__fixtures__", "__pycache__", "fixtures", "testdata", "test_data")
_TEST_FOLDERS = _compile_globs("test", "tests", "testing", "spec", "specs", "*_tests", "*-tests")


class PathRole(StrEnum):
    SOURCE = "source"
    TEST = "test"
    TOOLING = "tooling"


def is_test_file(path: str, runner: TestRunner) -> bool:
    return bool(runner.file_rules.test_file.fullmatch(path.rpartition("/")[2]))


def list_folder_hooks(test_paths: Iterable[str]) -> set[str]:
    """Return every path from which a runner could load a hook, such as conftest.py, for these test files."""
    folders = {folder for path in test_paths for folder in ("", *folders_above(path))}
    return {folder + name for folder in folders for name in _FOLDER_HOOKS}


@dataclass
class PathClassifier:
    """Assigns a role to each path of one task."""

    runner: TestRunner
    known_paths: Collection[str]
    """The paths of the base and of the fix."""
    held_out: Collection[str] = ()
    extra_tooling: Collection[str] = ()
    """Paths that are tooling whatever their names are, such as files that the command or the configuration names."""
    installed_modules: Collection[str] = ()
    """The modules of the dependencies."""
    _test_folders: set[str] = field(init=False)
    _reserved_modules: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self._test_folders = self._find_test_folders()
        project_modules = self.runner.provided_modules(self.known_paths)
        self._reserved_modules = self.runner.reserved_modules(self.installed_modules) - project_modules

    def classify(self, path: str) -> PathRole:
        *folders, name = path.split("/")
        if path in self.extra_tooling or name in _FOLDER_HOOKS:
            return PathRole.TOOLING
        if any(map(_DATA_FOLDERS.match, folders)):
            return PathRole.TEST  # A sample project's package.json is a fixture.
        if self._is_tooling(path, folders, name):
            return PathRole.TOOLING
        if self._belongs_to_tests(path, folders, name):
            return PathRole.TEST
        return PathRole.SOURCE

    def find_exposed_modules(self, fix_paths: Collection[str], graded_paths: Collection[str]) -> set[str]:
        """Return the project's modules that the graded tree lacks and an installed release has, perhaps fixed."""
        missing: set[str] = set()
        for runner in RUNNERS.values():
            missing |= runner.provided_modules(fix_paths) - runner.provided_modules(graded_paths)
        return missing.intersection(self.installed_modules)

    def _is_tooling(self, path: str, folders: list[str], name: str) -> bool:
        # Inside a package, setup.py is an ordinary module.
        is_ordinary_module = (
            name == "setup.py" and bool(folders) and f"{parent_folder(path)}__init__.py" in self.known_paths
        )
        if _TOOLING_FILES.match(name) and not is_ordinary_module:
            return True
        if any(map(_TOOLING_FOLDERS.match, (*folders, name))):
            return True
        # A module with a reserved name would be imported in place of the runner, or of a part of the runner.
        return bool(self.runner.provided_modules([path]) & self._reserved_modules)

    def _belongs_to_tests(self, path: str, folders: list[str], name: str) -> bool:
        if path in self.held_out or is_test_file(path, self.runner) or _SUPPORT_FILES.match(name):
            return True
        if any(map(_SUPPORT_FOLDERS.match, folders)) or not self._test_folders.isdisjoint(folders_above(path)):
            return True
        return any(folder in self.runner.file_rules.test_folders for folder in folders)

    def _find_test_folders(self) -> set[str]:
        """Return the folders that are named like test folders and hold test files of their own.

        The name alone is not enough, because packages such as django/test and numpy/testing are source. So of the
        folders with such a name above a test file, only a top-level folder and the innermost folder count.
        """
        test_folders = {"test/"}
        for path in self.known_paths:
            if not is_test_file(path, self.runner):
                continue
            candidates = [folder for folder in folders_above(path) if _TEST_FOLDERS.match(folder.split("/")[-2])]
            if candidates:
                test_folders.add(max(candidates, key=len))
                test_folders.update(folder for folder in candidates if folder.count("/") == 1)
        return test_folders
