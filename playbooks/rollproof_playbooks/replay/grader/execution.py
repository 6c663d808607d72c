"""Running a task's pinned command once, on one tree, in the sandbox."""

import os
import shlex
import stat
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rollproof_evidence import home
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.checks import test_reports
from rollproof_playbooks.checks.test_reports import ReportedCase
from rollproof_playbooks.replay.grader import dependencies, sandbox
from rollproof_playbooks.replay.grader.task import ReplayTask
from rollproof_playbooks.replay.test_runners.interface import RunnerJob
from rollproof_runtime.git import escape_undecodable
from rollproof_runtime.process.boundary import Ending
from rollproof_runtime.workspace.files import FileTree


@dataclass(frozen=True)
class SandboxedTestRun:
    """The result of one run of a task's tests."""

    command: str
    exit_code: int | None
    """None if the run timed out."""
    log: bytes
    report: bytes | None = None
    cases: tuple[ReportedCase, ...] | None = None
    """The cases, under their full names. None if there is no usable report."""
    report_problem: str = ""
    """Why there is no usable report."""


def run_tests(task: ReplayTask, tree: str, test_paths: Sequence[str]) -> SandboxedTestRun:
    """Check out `tree` in a new sandbox, run the given test files there, and parse the report."""
    pin = task.pin
    with sandbox.open_sandbox(task.source.top, _list_hidden_folders(task.source.git_dir)) as box:
        task.source.check_out(tree, box.tree)
        dependencies.mount(pin.environment, task.source.top, box)
        job = RunnerJob(
            root=box.tree_inside,
            test_paths=test_paths,
            report_path=box.reports_inside / task.runner.report_name,
            run_id=f"run{os.urandom(8).hex()}",
            fix_paths=task.source.list_tree(pin.fix.tree),
        )
        invocation = task.runner.build_invocation(job)
        argv = [*pin.command, *invocation.arguments]
        search_path = [*(str(job.root / folder) for folder in pin.environment.search_path), *sandbox.SYSTEM_PATH]
        variables = {"PATH": os.pathsep.join(search_path), "CI": "true", "NO_COLOR": "1", **invocation.variables}
        result, log = box.run(argv, variables, pin.timeout_seconds)
        if result.ending not in (Ending.EXITED, Ending.TIMEOUT) or not result.all_gone:
            raise UnobservableError("GRADER_FAILED", f"The sandbox did not finish: {result.failure or result.ending}.")

        run = SandboxedTestRun(escape_undecodable(shlex.join(argv)), result.code, log)
        try:
            report = _read_report(box.reports, task.runner.report_name)
            run = replace(run, report=report)
            cases = task.runner.name_cases(test_reports.parse(report).cases, job)
        except (OSError, ValueError) as error:
            return replace(run, report_problem=str(error))
        return replace(run, cases=tuple(cases))


def _list_hidden_folders(git_dir: Path) -> tuple[Path, ...]:
    """Return the folders that the tests must never see: the source repository, and Rollproof's own."""
    repository = git_dir.parent if git_dir.name == ".git" else git_dir
    return (repository, home.config_dir(), home.data_dir())


def _read_report(folder: Path, name: str) -> bytes:
    """Read the report, or raise ValueError. The folder is new and outside the graded tree, so no report is stale."""
    tree = FileTree(str(folder))
    stamp = tree.stamp(name)
    if stamp is None:
        raise ValueError("none was written")
    mode, *_ = stamp
    if not stat.S_ISREG(mode):
        raise ValueError("it is a link, or not a regular file")
    content = tree.read(name, test_reports.MAX_REPORT_BYTES)
    if content is None:
        raise ValueError("it is over the limit of 256 MiB")
    if not content:
        raise ValueError("it is empty")
    return content
