"""pytest as a task's test runner."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence import diagnostics
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.checks.test_reports import CaseResult, ReportedCase
from rollproof_playbooks.replay.pins import commands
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
    conftest.py conftest.pyc conftest.*.so pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini setup.cfg setup.py
    pyproject.toml noxfile.py .coveragerc pyvenv.cfg requirements*.txt *-requirements.txt constraints*.txt Pipfile
    pylock*.toml sitecustomize.* usercustomize.* *.pth *.egg-link
"""
_IMPORT_ROOTS = ("src/", "")
_TOP_LEVEL_MODULE = re.compile(r"[^/]+(/__init__)?\.(py|pyc|([^/]*\.)?so)", re.DOTALL)
_PYTEST_MODULES = ("pytest", "_pytest", "pluggy", "iniconfig", "py")

_PYTHON_PROGRAM = re.compile(r"(python|pypy)[\d.]*t?")
_PYTHON_NAMES = ("python", "python3")
_PYTEST_NAMES = ("pytest", "py.test")
_PROBE_SCRIPT = """
import importlib.util, json, site, sys
has_pytest = bool(importlib.util.find_spec("pytest"))
packages = site.getsitepackages() + [path for path in sys.path if path.endswith("-packages")]
print(json.dumps([sys.executable, sys.prefix, sys.base_prefix, packages, has_pytest]))
"""


class PytestRunner(TestRunner):
    report_name = "report.xml"
    file_rules = RunnerFileRules(
        test_file=re.compile(r"(test_.*|.*_test|tests)\.py", re.DOTALL),
        tooling_files=tuple(_TOOLING_FILES.split()),
        tooling_folders=("site-packages", "sitecustomize", "usercustomize", "*.dist-info", "*.egg-info"),
        folder_hooks=("conftest.py",),
    )

    def find_toolchain(self, command: tuple[str, ...], top: Path, fix_paths: Collection[str]) -> RunnerToolchain:
        python = _find_python_with_pytest(command, top)
        executable = Path(python.executable)
        roots = []
        if python.prefix != python.base_prefix:  # It is a virtual environment.
            roots.append(Path(python.prefix))
        package_folders = [Path(folder) for folder in python.package_folders if os.path.isdir(folder)]
        roots += [folder for folder in package_folders if not any(map(folder.is_relative_to, roots))]
        return RunnerToolchain(
            command=command or (executable.name, "-m", "pytest"),
            search_path=(commands.relative_if_inside(executable.parent, top),),
            interpreter_prefixes=(Path(python.base_prefix), executable.resolve().parents[1]),
            dependencies=tuple(commands.make_dependency(root, top) for root in roots),
        )

    def build_invocation(self, job: RunnerJob) -> RunnerInvocation:
        arguments = [f"--junitxml={job.report_path}", f"--junit-prefix={job.run_id}", f"--rootdir={job.root}"]
        arguments += [f"./{path}" for path in job.test_paths]
        # The tree must come before any installed copy of the project, which may have the fix.
        # A src folder that is itself a package is not an import root.
        roots = [root for root in _IMPORT_ROOTS if not root or f"{root}__init__.py" not in job.fix_paths]
        variables = {
            "PYTHONPATH": os.pathsep.join(str(job.root / root) for root in roots),
            "PYTHONHASHSEED": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        return RunnerInvocation(arguments, variables)

    def name_cases(self, cases: Iterable[ReportedCase], job: RunnerJob) -> list[ReportedCase]:
        path_by_module = {path.removesuffix(".py").replace("/", "."): path for path in job.test_paths}
        named_cases = []
        for case in cases:
            run_id, _, group = case.group.partition(".")
            if run_id != job.run_id and case.result is not CaseResult.ERROR:
                raise ValueError("this run's pytest did not write it")
            name = "::".join(part for part in (group, case.name) if part) or "(unnamed)"
            named_cases.append(ReportedCase("", name, case.result, _find_test_file(group, path_by_module)))
        return named_cases

    def find_startup_files(self, source: SourceRepository, tree: str, command_files: Collection[str]) -> set[str]:
        return set()  # pytest's start-up files have fixed names, which `file_rules` lists.

    def provided_modules(self, paths: Iterable[str]) -> set[str]:
        modules = set()
        for path in paths:
            for root in _IMPORT_ROOTS:
                relative_path = path.removeprefix(root)
                if path.startswith(root) and _TOP_LEVEL_MODULE.fullmatch(relative_path):
                    modules.add(relative_path.partition("/")[0].partition(".")[0])
        return modules

    def installed_modules(self, dependency_roots: Sequence[Path]) -> set[str]:
        package_folders = [root for root in dependency_roots if root.name.endswith("-packages")]
        for root in dependency_roots:
            package_folders.extend(root.glob("lib/*/site-*"))
        return {path.name.partition(".")[0] for folder in package_folders for path in folder.glob("*")}

    def reserved_modules(self, installed: Collection[str]) -> set[str]:
        return {*_PYTEST_MODULES, *sys.stdlib_module_names, *installed} - {"test", "tests"}


@dataclass(frozen=True)
class _Python:
    executable: str
    prefix: str
    base_prefix: str
    package_folders: list[str]
    has_pytest: bool


def _find_test_file(group: str, path_by_module: dict[str, str]) -> str:
    """Return the test file that holds a dotted module or class name, or the name itself if no file does."""
    for module, path in path_by_module.items():
        if f"{group}.".startswith(f"{module}."):
            return path
    return group


def _find_python_with_pytest(command: tuple[str, ...], top: Path) -> _Python:
    for program in dict.fromkeys(_list_candidate_pythons(command, top)):
        python = _probe_python(program, top) if program else None
        if python and python.has_pytest:
            return python
    advice = "Install pytest, or name another Python with --command 'DIR/bin/python -m pytest'."
    raise RollproofError("PROGRAM_NOT_FOUND", f"No Python with pytest was found. {advice}")


def _list_candidate_pythons(command: tuple[str, ...], top: Path) -> list[str | None]:
    """List the Pythons to try, best first: the command's, the repository's, PATH's, and Rollproof's own.

    If the command names Python or pytest by a path, the list ends with that program.
    """
    venv_path = os.pathsep.join([str(top / ".venv/bin"), str(top / "venv/bin")])
    search_paths = (venv_path, os.environ.get("PATH"))
    candidates: list[str | None] = []
    for word in commands.split_words(command):
        is_python = _PYTHON_PROGRAM.fullmatch(os.path.basename(word))
        if not is_python and os.path.basename(word) not in _PYTEST_NAMES:
            continue
        for search_path in search_paths:
            program = find_program(word, str(top), search_path)
            if program and is_python:
                candidates.append(program)
            elif program:
                candidates += [os.path.join(os.path.dirname(program), name) for name in _PYTHON_NAMES]
        if os.sep in word:
            if not candidates:
                message = f"--command: {word} was not found. Quote a path that has spaces."
                raise RollproofError("PROGRAM_NOT_FOUND", message)
            return candidates
    candidates += [find_program(name, "/", search_path) for search_path in search_paths for name in _PYTHON_NAMES]
    candidates.append(sys.executable)
    return candidates


def _probe_python(program: str, top: Path) -> _Python | None:
    """Ask a program where its Python is installed. It must be run, because it may be a version manager's shim."""
    output = commands.probe_program([program, "-I", "-c", _PROBE_SCRIPT], top)
    try:
        answer = json.loads(output)
    except ValueError:
        answer = None
    match answer:
        case [str(executable), str(prefix), str(base_prefix), list(package_folders), bool(has_pytest)]:
            return _Python(executable, prefix, base_prefix, package_folders, has_pytest)
    diagnostics.debug(f"{program} is not a usable Python. It printed {output[:200]!r}.")
    return None
