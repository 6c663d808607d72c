"""Run the built-in diff check and the playbook's checks. Checks run in parallel unless `needs` orders them."""

import graphlib
from collections.abc import Collection, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.record import Subject
from rollproof_evidence.text import list_some
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks import diff_check, exact_tree, test_reports
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.checks.test_reports import CaseResult, TestReport
from rollproof_playbooks.details import CheckDetails
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook.commands import Check
from rollproof_playbooks.playbook.model import DIFF_CHECK, Playbook
from rollproof_runtime.workspace.files import FileTree

MAX_PARALLEL_CHECKS = 16


def run_all(playbook: Playbook, checkout: Checkout, subject: Subject, commands: CommandRunner) -> CheckDetails:
    """Run the setup and every check on the subject's commit."""
    return run_named(playbook, [DIFF_CHECK, *playbook.checks], checkout, subject, commands)


def run_named(
    playbook: Playbook, names: Collection[str], checkout: Checkout, subject: Subject, commands: CommandRunner
) -> CheckDetails:
    """Run the setup, the named checks, and the checks that those need."""
    wanted = [name for name in names if name != DIFF_CHECK]
    for name in wanted:  # The list grows during the loop.
        wanted += [need for need in playbook.checks[name].needs if need not in wanted]
    selected = {name: check for name, check in playbook.checks.items() if name in wanted}

    def run_checks() -> list[Item]:
        built_in = [diff_check.run(checkout, subject, commands)] if DIFF_CHECK in names else []
        return [*built_in, *_run_in_order(selected, commands.folder_in(checkout.path), commands)]

    result = exact_tree.run_on_commit(checkout, str(subject.commit), playbook.setup, commands, run_checks)
    checks = (result.problem, *result.items) if result.problem else result.items
    return CheckDetails(setup=result.setup, checks=checks)


def clear_report(folder: Path, report: str | None) -> None:
    """Delete an old test report, so that any report found afterwards comes from this run."""
    if report and FileTree(str(folder)).stamp(_normalize_path(report)):
        (folder / report).unlink()


def read_report(folder: Path, report: str, name: str, commands: CommandRunner) -> TestReport:
    """Store and parse a test report. Raise ValueError with the reason unless it is a regular file and complete."""
    if (folder / report).is_symlink() or not (folder / report).is_file():
        raise ValueError(f"The command wrote no report at {report}.")
    try:
        content = FileTree(str(folder)).read(_normalize_path(report), test_reports.MAX_REPORT_BYTES)
        if content is None:
            raise ValueError("it is over the limit of 256 MiB")
        commands.store_blob(f"{name}.report", content)
        return test_reports.parse(content)
    except (OSError, ValueError) as error:
        raise ValueError(f"{report} cannot be used: {error}.") from error


def apply_report(
    item: Item, folder: Path, report: str | None, commands: CommandRunner
) -> tuple[Item, TestReport | None]:
    """Update a command's result from its test report, and return both.

    If the command declares a report, exit code 0 is not enough: the report must show a passed test and no failure.
    """
    if report is None or item.exit_code is None:
        return item, None
    try:
        parsed = read_report(folder, report, item.name, commands)
    except ValueError as error:
        debug(f"{item.name} has no usable report: {error}")
        if item.verdict is Verdict.PASS:
            item = item.model_copy(update={"verdict": Verdict.UNKNOWN, "code": "NO_REPORT", "summary": str(error)})
        return item, None
    counts = parsed.counts()
    update: dict[str, object] = {"tests": counts}
    if failures := parsed.failures():
        update |= {"verdict": Verdict.FAIL, "code": codes.CHECK_FAILED, "summary": f"Failed: {list_some(failures)}."}
    elif item.verdict is Verdict.PASS and not counts.get(CaseResult.PASSED):
        update |= {"verdict": Verdict.UNKNOWN, "code": "NO_TESTS", "summary": f"{report} shows no test that ran."}
    elif item.verdict is Verdict.PASS:
        update["summary"] = ", ".join(f"{count} {result}" for result, count in counts.items()) + "."
    return item.model_copy(update=update), parsed


def _normalize_path(report: str) -> str:
    return Path(report).as_posix()


def _run_in_order(checks: Mapping[str, Check], folder: Path, commands: CommandRunner) -> list[Item]:
    """Start each check as soon as the checks that it needs have finished. Results are in the playbook's order."""
    done: dict[str, Item] = {}

    def run_check(name: str) -> Item:
        check = checks[name]
        if unmet := [need for need in check.needs if done[need].verdict is not Verdict.PASS]:
            return Item(name=name, verdict=Verdict.UNKNOWN, code="NOT_RUN", summary=f"Not run: it needs {unmet[0]}.")
        clear_report(folder, check.report)
        item, _log = commands.run(name, check, folder)
        item, _report = apply_report(item, folder, check.report, commands)
        return item

    order = graphlib.TopologicalSorter({name: check.needs for name, check in checks.items()})
    order.prepare()
    running: set[Future[Item]] = set()
    with commands.threads(MAX_PARALLEL_CHECKS) as pool:
        while order.is_active():
            running |= {pool.submit(run_check, name) for name in order.get_ready()}
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for item in (future.result() for future in finished):
                done[item.name] = item
                commands.progress.item_finished(item)
                order.done(item.name)
    return [done[name] for name in checks]
