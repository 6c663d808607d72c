"""One run of a task's fixed command on one tree, in the sandbox."""

import os
import shlex
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rollproof_evidence import home
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.checks import test_reports
from rollproof_playbooks.checks.test_reports import CaseResult, ReportedCase
from rollproof_playbooks.replay.grader import dependencies, roles, sandbox
from rollproof_playbooks.replay.grader.task import ReplayTask
from rollproof_playbooks.replay.pins.manifest import RunnerName
from rollproof_runtime.git import readable
from rollproof_runtime.process.boundary import Ending
from rollproof_runtime.workspace.files import Tree

_REPORT = {RunnerName.PYTEST: "report.xml", RunnerName.VITEST: "report.json"}


@dataclass(frozen=True)
class SandboxedTestRun:
    command: str
    exit_code: int | None
    """None if it ran out of time."""
    log: bytes
    report: bytes | None
    cases: tuple[ReportedCase, ...] | None
    """Each under its full name. None if there is no report to go by."""
    problem: str = ""
    """Why there is none."""


def run_tests(task: ReplayTask, tree: str, paths: Sequence[str]) -> SandboxedTestRun:
    pin, top = task.pin, task.source.top
    git_dir = task.source.git_dir
    with sandbox.open_sandbox(
        top, (git_dir.parent if git_dir.name == ".git" else git_dir, home.config_dir(), home.data_dir())
    ) as cell:
        task.source.check_out(tree, cell.tree)
        dependencies.mount(pin.environment, top, cell)
        inside, report = cell.tree_inside, cell.reports_inside / _REPORT[pin.runner]
        search_path = [*(str(inside / folder) for folder in pin.environment.search_path), *sandbox.SYSTEM_PATH]
        variables = {"PATH": os.pathsep.join(search_path), "CI": "true", "NO_COLOR": "1"}
        stamp = f"run{os.urandom(8).hex()}"
        if pin.runner is RunnerName.PYTEST:
            flags = [f"--junitxml={report}", f"--junit-prefix={stamp}", f"--rootdir={inside}"]
            flags += [f"./{path}" for path in paths]
            # Ahead of any installed copy of the project, which may have the fix.
            landed = task.source.list_tree(pin.fix.tree)
            roots = [root for root in roles.IMPORT_ROOTS if not (root and f"{root}__init__.py" in landed)]
            variables |= {"PYTHONPATH": os.pathsep.join(str(inside / root) for root in roots), "PYTHONHASHSEED": "0"}
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        else:
            flags = ["--reporter=default", "--reporter=json", f"--outputFile.json={report}"]
            flags += [str(inside / path) for path in paths]  # Right also where the command picks another root.
        argv = [*pin.command, *flags]
        ended, log = cell.run(argv, variables, pin.timeout_seconds)
        if ended.ending not in (Ending.EXITED, Ending.TIMEOUT) or not ended.all_gone:
            raise UnobservableError(
                "GRADER_FAILED", f"The sandbox did not run to its end: {ended.failure or ended.ending}."
            )
        done = SandboxedTestRun(readable(shlex.join(argv)), ended.code, log, None, None)
        try:
            done = replace(done, report=_read(cell.reports, report.name))
            cases = test_reports.parse(done.report or b"").cases
            named = _of_pytest(cases, stamp, paths) if pin.runner is RunnerName.PYTEST else _of_vitest(cases, inside)
            return replace(done, cases=tuple(named))
        except (OSError, ValueError) as error:
            return replace(done, problem=str(error))


def _read(folder: Path, name: str) -> bytes:
    """The folder is new, and outside the graded tree, so no report in it is left over."""
    tree = Tree(str(folder))
    if (stamp := tree.stamp(name)) is None:
        raise ValueError("none was written")
    if not stat.S_ISREG(stamp[0]):
        raise ValueError("it is a link, or not a regular file")
    if not (content := tree.read(name, test_reports.SIZE_LIMIT)):
        raise ValueError("it is empty" if content == b"" else "it is over the limit of 256 MiB")
    return content


def _of_pytest(cases: Iterable[ReportedCase], stamp: str, paths: Sequence[str]) -> Iterable[ReportedCase]:
    modules = {path.removesuffix(".py").replace("/", ".") + ".": path for path in paths}
    for case in cases:
        prefix, _, group = case.group.partition(".")
        if prefix != stamp and case.result is not CaseResult.ERROR:
            raise ValueError("this run's pytest did not write it")
        file = next((path for module, path in modules.items() if f"{group}.".startswith(module)), group)
        yield ReportedCase("", "::".join(filter(None, (group, case.name))) or "(unnamed)", case.result, file)


def _of_vitest(cases: Iterable[ReportedCase], top: Path) -> Iterable[ReportedCase]:
    for case in cases:
        file = case.file.removeprefix(f"{top}/")
        name = file if case.name == case.file else f"{file}::{case.group} {case.name}".replace(":: ", "::", 1)
        yield ReportedCase("", name, case.result, file)
