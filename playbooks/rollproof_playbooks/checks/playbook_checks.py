"""The playbook's checks, side by side unless `needs` orders them, and the built-in diff check."""

import graphlib
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from rollproof_evidence.record import Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import exact_tree, test_reports
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.checks.test_reports import CaseResult, TestReport
from rollproof_playbooks.details import CheckDetails
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.outcome import Item
from rollproof_playbooks.playbook.model import DIFF_CHECK, Check, Playbook
from rollproof_runtime.workspace.files import Tree

MAX_PARALLEL_CHECKS = 16


def run_all(playbook: Playbook, checkout: Checkout, subject: Subject, commands: CommandRunner) -> CheckDetails:
    def work() -> list[Item]:
        return [_run_diff_check(checkout, subject, commands), *_run_in_order(playbook.checks, checkout.path, commands)]

    found = exact_tree.run(checkout, str(subject.commit), playbook.setup, commands, work)
    return CheckDetails(setup=found.setup, checks=(*filter(None, [found.problem]), *found.items))


def clear_report(folder: Path, report: str | None) -> None:
    """So that a report that is there afterwards is fresh."""
    if report and Tree(str(folder)).stamp(_normalize_path(report)):
        (folder / report).unlink()


def read_report(folder: Path, report: str, name: str, commands: CommandRunner) -> TestReport:
    """Raises ValueError, with the reason, unless it is a whole report in a regular file."""
    if (folder / report).is_symlink() or not (folder / report).is_file():
        raise ValueError(f"It wrote no report at {report}.")
    try:
        content = Tree(str(folder)).read(_normalize_path(report), test_reports.SIZE_LIMIT)
        if content is None:
            raise ValueError("it is over the limit of 256 MiB")
        commands.store_blob(f"{name}.report", content)
        return test_reports.parse(content)
    except (OSError, ValueError) as error:
        raise ValueError(f"{report} cannot be used: {error}.") from error


def with_report(
    item: Item, folder: Path, report: str | None, commands: CommandRunner
) -> tuple[Item, TestReport | None]:
    """A command that passed still needs a report in which a test ran and none failed."""
    if report is None or item.exit_code is None:
        return item, None
    try:
        found = read_report(folder, report, item.name, commands)
    except ValueError as error:
        unproved = {"verdict": Verdict.UNKNOWN, "code": "NO_REPORT", "summary": str(error)}
        return item.model_copy(update=unproved if item.verdict is Verdict.PASS else {}), None
    counts = found.counts()
    update: dict[str, object] = {"tests": counts}
    if failures := found.failures():
        update |= {"verdict": Verdict.FAIL, "code": "CHECK_FAILED", "summary": f"Failed: {', '.join(failures[:5])}."}
    elif item.verdict is Verdict.PASS and not counts.get(CaseResult.PASSED):
        update |= {"verdict": Verdict.UNKNOWN, "code": "NO_TESTS", "summary": f"{report} shows no test that ran."}
    elif item.verdict is Verdict.PASS:
        update["summary"] = ", ".join(f"{count} {result}" for result, count in counts.items()) + "."
    return item.model_copy(update=update), found


def _normalize_path(report: str) -> str:
    return Path(report).as_posix()


def _run_in_order(checks: Mapping[str, Check], folder: Path, commands: CommandRunner) -> list[Item]:
    done: dict[str, Item] = {}

    def run(name: str) -> Item:
        check = checks[name]
        if unmet := [need for need in check.needs if done[need].verdict is not Verdict.PASS]:
            return Item(name=name, verdict=Verdict.UNKNOWN, code="NOT_RUN", summary=f"Not run: it needs {unmet[0]}.")
        clear_report(folder, check.report)
        return with_report(commands.run(name, check, folder)[0], folder, check.report, commands)[0]

    order = graphlib.TopologicalSorter({name: check.needs for name, check in checks.items()})
    order.prepare()
    running: set[Future[Item]] = set()
    with commands.threads(MAX_PARALLEL_CHECKS) as pool:
        while order.is_active():
            running |= {pool.submit(run, name) for name in order.get_ready()}
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for item in (future.result() for future in finished):
                done[item.name] = item
                commands.progress.item_finished(item)
                order.done(item.name)
    return [done[name] for name in checks]


def _run_diff_check(checkout: Checkout, subject: Subject, commands: CommandRunner) -> Item:
    arguments = ("diff", "--check", "--no-ext-diff", "--no-textconv", str(subject.base), str(subject.commit))
    reply = checkout.git.attempt(*arguments)
    if not reply.output:
        reply.checked()
    commands.command_lines.append(f"git {' '.join(arguments)}")
    log = commands.store_blob(f"{DIFF_CHECK}.log", reply.output)
    problem = reply.output.partition(b"\n")[0].decode(errors="replace")
    item = Item(
        name=DIFF_CHECK,
        verdict=Verdict.FAIL if reply.code else Verdict.PASS,
        code="CHECK_FAILED" if reply.code else "PASSED",
        summary=problem or "No whitespace error or conflict marker.",
        exit_code=reply.code,
        log=log.sha256,
        excerpt=commands.excerpt(log) or None,
    )
    commands.progress.item_finished(item)
    return item
