"""What replay needs to know about a test runner."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from rollproof_playbooks.checks.test_reports import ReportedCase
from rollproof_playbooks.replay.pins.manifest import PinnedDependency
from rollproof_playbooks.replay.pins.source import SourceRepository


@dataclass(frozen=True)
class RunnerFileRules:
    """The file names that have a meaning to a runner.

    The tooling rules of all runners apply to every task, because one repository may use several ecosystems.
    """

    test_file: re.Pattern[str]
    """Matches the whole name of a test file."""
    test_folders: tuple[str, ...] = ()
    """Names of folders that belong to the tests at any depth, in addition to those that all runners share."""
    tooling_files: tuple[str, ...] = ()
    """Globs for the names of files that decide how the tests run."""
    tooling_folders: tuple[str, ...] = ()
    """Globs for the names of folders that decide how the tests run."""
    folder_hooks: tuple[str, ...] = ()
    """Names of files that the runner loads from every folder above a test. They are tooling even among fixtures."""


@dataclass(frozen=True)
class RunnerToolchain:
    """A runner's command, and what that command needs from this machine."""

    command: tuple[str, ...]
    search_path: tuple[str, ...]
    """Folders for PATH. A relative path starts at the repository."""
    interpreter_prefixes: tuple[Path, ...]
    dependencies: tuple[PinnedDependency, ...]


@dataclass(frozen=True)
class RunnerJob:
    """One run of some test files, with paths as the sandbox shows them."""

    root: Path
    """The top of the graded tree."""
    test_paths: Sequence[str]
    """The test files, relative to `root`."""
    report_path: Path
    run_id: str
    """A random identifier with which a runner can mark the report of this run."""
    fix_paths: Collection[str]
    """Every path in the landed fix's tree."""


@dataclass(frozen=True)
class RunnerInvocation:
    """What to add to a task's command and to its environment for one run."""

    arguments: Sequence[str]
    variables: dict[str, str] = field(default_factory=dict)


class TestRunner(Protocol):
    """A test runner, such as pytest."""

    file_rules: RunnerFileRules
    report_name: str
    """The file name of the report. `checks.test_reports` must be able to parse the report."""

    def find_toolchain(self, command: tuple[str, ...], top: Path, fix_paths: Collection[str]) -> RunnerToolchain:
        """Find what `command` needs in the repository at `top`. An empty command means the runner's default."""

    def build_invocation(self, job: RunnerJob) -> RunnerInvocation:
        """Return the arguments and variables that run the job's files and write its report."""

    def name_cases(self, cases: Iterable[ReportedCase], job: RunnerJob) -> list[ReportedCase]:
        """Give each case its full name and its file. Raise ValueError if the report is not from this job.

        The full names are stored in pins, so their form must never change.
        """

    def find_startup_files(self, source: SourceRepository, tree: str, command_files: Collection[str]) -> set[str]:
        """Return the paths that the runner's configuration in `tree` may load. The command names `command_files`."""

    def provided_modules(self, paths: Iterable[str]) -> set[str]:
        """Return the modules that these paths provide, and that an import finds before any installed module."""

    def installed_modules(self, dependency_roots: Sequence[Path]) -> set[str]:
        """Return the modules in the dependencies that a file in the tree could shadow."""

    def reserved_modules(self, installed: Collection[str]) -> set[str]:
        """Return the modules that a candidate must not shadow, given the installed ones."""
