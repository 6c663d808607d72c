"""Vitest as a task's test runner."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.checks.test_reports import ReportedCase
from rollproof_playbooks.replay.pins import commands
from rollproof_playbooks.replay.pins.manifest import PinnedDependency
from rollproof_playbooks.replay.pins.source import SourceRepository
from rollproof_playbooks.replay.test_runners.interface import (
    RunnerFileRules,
    RunnerInvocation,
    RunnerJob,
    RunnerToolchain,
    TestRunner,
)
from rollproof_runtime.process.environment import find_program

_TOOLING_FILES = """
    package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pnpm-workspace.yaml .npmrc .yarnrc* .pnp.*
    vite.config.* vite.*.config.* vitest*.config.* vitest.workspace.* vitest.projects.* vitest*setup.*
    setupTests.* tsconfig*.json jsconfig.json babel.config.* .babelrc* .swcrc postcss.config.* .postcssrc*
"""
_CONFIG_FILE = re.compile(r"(^|/)vite(st)?\.(.*\.)?(config|workspace)\.[cm]?[jt]s$")
_SETUP_OPTION = re.compile(r"""(?:setupFiles|globalSetup)["']?\s*:\s*(\[[^\]]*\]|[^\n]*)""")
_STRING_LITERAL = re.compile(r"""["'`]([^"'`\n]+)["'`]""")
_RELATIVE_IMPORT = re.compile(r"""(?:from|import|require)[\s(]*["'](\.\.?/[^"'\n]+)["']""")
_MODULE_SUFFIXES = ("", ".ts", ".js", ".mts", ".mjs", "/index.ts", "/index.js")


class VitestRunner(TestRunner):
    report_name = "report.json"
    file_rules = RunnerFileRules(
        test_file=re.compile(r".*\.(test|spec)\.[cm]?[jt]sx?", re.DOTALL),
        test_folders=("test",),
        tooling_files=tuple(_TOOLING_FILES.split()),
        tooling_folders=("node_modules",),
    )

    def find_toolchain(self, command: tuple[str, ...], top: Path, fix_paths: Collection[str]) -> RunnerToolchain:
        words = commands.split_words(command or ("vitest",))
        dependencies = _find_node_modules(words, top, fix_paths)
        if not dependencies:
            advice = "Install the project's dependencies there first: the grader installs nothing."
            raise RollproofError("PROGRAM_NOT_FOUND", f"{top} has no node_modules. {advice}")
        node = _find_node(words, top)
        return RunnerToolchain(
            command=command or ("vitest", "run"),
            search_path=("node_modules/.bin", commands.relative_if_inside(node.parent, top)),
            interpreter_prefixes=(node.parents[1],),
            dependencies=tuple(dependencies),
        )

    def build_invocation(self, job: RunnerJob) -> RunnerInvocation:
        arguments = ["--reporter=default", "--reporter=json", f"--outputFile.json={job.report_path}"]
        # Absolute paths also work when the command selects another root.
        arguments += [str(job.root / path) for path in job.test_paths]
        return RunnerInvocation(arguments)

    def name_cases(self, cases: Iterable[ReportedCase], job: RunnerJob) -> list[ReportedCase]:
        named_cases = []
        for case in cases:
            file = case.file.removeprefix(f"{job.root}/")
            full_name = f"{file}::{case.group} {case.name}".replace(":: ", "::", 1)
            # A file that failed as a whole is reported as one case with the file's name.
            name = file if case.name == case.file else full_name
            named_cases.append(ReportedCase("", name, case.result, file))
        return named_cases

    def find_startup_files(self, source: SourceRepository, tree: str, command_files: Collection[str]) -> set[str]:
        entries = source.list_tree(tree)
        config_paths = [
            path for path in entries if _CONFIG_FILE.search(path) or (path in command_files and "config" in path)
        ]
        contents = source.read_blobs([entries[path].blob for path in config_paths])
        startup_files = set()
        for path, content in zip(config_paths, contents, strict=True):
            startup_files |= _find_loaded_paths(path, os.fsdecode(content))
        return startup_files

    # Node looks for a package only in node_modules, which is tooling, so no other file can shadow a package.

    def provided_modules(self, paths: Iterable[str]) -> set[str]:
        return set()

    def installed_modules(self, dependency_roots: Sequence[Path]) -> set[str]:
        return set()

    def reserved_modules(self, installed: Collection[str]) -> set[str]:
        return set()


def _find_node_modules(words: Sequence[str], top: Path, fix_paths: Collection[str]) -> list[PinnedDependency]:
    """Find each node_modules beside a package.json, and any that a program in the command is installed in."""
    packages = {"", *(os.path.dirname(path) for path in fix_paths if os.path.basename(path) == "package.json")}
    folders = [top / package / "node_modules" for package in sorted(packages)]
    dependencies = [commands.make_dependency(folder, top) for folder in folders if folder.is_dir()]

    programs = list(words)
    if not dependencies and "vitest" in words:
        programs.append(find_program("vitest", "/", os.environ.get("PATH")) or "vitest")
    for program in filter(os.path.isabs, programs):
        enclosing = [folder for folder in Path(program).resolve().parents if folder.name == "node_modules"]
        if not enclosing:
            continue
        outermost = enclosing[-1]
        if any(top / dependency.path == outermost for dependency in dependencies):
            continue
        top_is_taken = any(dependency.at == "node_modules" for dependency in dependencies)
        dependencies.append(PinnedDependency(path=str(outermost), at=None if top_is_taken else "node_modules"))
    return dependencies


def _find_node(words: Sequence[str], top: Path) -> Path:
    """Return the real executable of the node that the command names, or else of the one on PATH."""
    name = next((word for word in words if word.endswith("/node")), "node")
    program = find_program(name, str(top), os.environ.get("PATH")) or name
    executable = commands.probe_program([program, "-p", "process.execPath"], top)
    if not executable:
        raise RollproofError("PROGRAM_NOT_FOUND", "node is not on PATH.")
    return Path(executable)


def _find_loaded_paths(config_path: str, text: str) -> set[str]:
    """Return every path that a configuration file's set-up files and relative imports could resolve to."""
    setup_files = _STRING_LITERAL.findall(" ".join(_SETUP_OPTION.findall(text)))
    paths: set[str] = set()
    for specifier in (*setup_files, *_RELATIVE_IMPORT.findall(text)):
        target = os.path.normpath(os.path.join(os.path.dirname(config_path), specifier))
        for stem in (target, target.removesuffix(".js")):
            paths.update(stem + suffix for suffix in _MODULE_SUFFIXES)
    return paths
