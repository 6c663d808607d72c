"""witness: each must fail on the base, in the declared way, and pass on the head."""

import mmap
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Blob, Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import exact_tree, playbook_checks
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.checks.test_reports import CaseResult, TestReport
from rollproof_playbooks.details import WitnessDetails
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.outcome import Item, Outcome, Step, combine_items
from rollproof_playbooks.playbook.model import Witness
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_runtime.git import Git, terminated


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    subject = status.subject(Step.WITNESS)
    witnesses, runs = [], []
    for name, witness in rollout.playbook.witnesses.items():
        base = _base_with_files(rollout.clone.git, subject, name, witness.files)
        rollout.base_worktree.discard()
        pair = [
            _trial(rollout, rollout.base_worktree, base, f"{name} on base", witness, commands, must_fail=True),
            _trial(
                rollout,
                rollout.free_worktree(),
                str(subject.commit),
                f"{name} on head",
                witness,
                commands,
                must_fail=False,
            ),
        ]
        verdict, code, summary = combine_items(pair, "runs", "WITNESSED")
        summary = "Fails on the base, and passes on the head." if verdict is Verdict.PASS else summary
        witnesses.append(Item(name=name, verdict=verdict, code=code, summary=summary.replace(f"{name} on ", "on ")))
        runs += pair
    return Outcome(
        *combine_items(witnesses, "witnesses", "WITNESSED"),
        WitnessDetails(witnesses=tuple(witnesses), runs=tuple(runs)),
    )


def _base_with_files(git: Git, subject: Subject, name: str, files: Iterable[str]) -> str:
    """A commit of the base with these files from the head, so that its tree can be held to a commit too."""
    with tempfile.TemporaryDirectory() as scratch:
        staging = git.using(GIT_INDEX_FILE=os.path.join(scratch, "index"))
        staging.run("read-tree", str(subject.commit))
        entries = []
        for path in files:
            if not (found := staging.fields("ls-files", "--stage", "-z", "--", f":(){path}")):
                raise RollproofError("BAD_PLAYBOOK", f"witnesses.{name}.files: the head has no {path}.")
            entries += found
        staging.run("read-tree", str(subject.base))
        staging.run("update-index", "--replace", "-z", "--index-info", stdin=terminated(entries))
        tree = staging.line("write-tree")
    header = f"tree {tree}\nparent {subject.base}\nauthor - <-> 0 +0000\ncommitter - <-> 0 +0000\n\nWitness\n"
    return git.line("hash-object", "-w", "-t", "commit", "--stdin", stdin=header.encode())


def _trial(
    rollout: Rollout,
    checkout: Checkout,
    commit: str,
    name: str,
    witness: Witness,
    commands: CommandRunner,
    *,
    must_fail: bool,
) -> Item:
    def work() -> list[Item]:
        item, log, report = _run(name, witness, checkout.path, commands)
        return [
            _judge_base(item, witness, report, commands.store.path(log))
            if must_fail
            else _judge_head(item, witness, report)
        ]

    found = exact_tree.run(checkout, commit, rollout.playbook.setup, commands, work)
    item = found.items[0] if found.problem is None else found.problem.model_copy(update={"name": name})
    if found.problem and found.problem.code == "SETUP_FAILED":
        item = _as(item, Verdict.UNKNOWN, item.code, f"{found.problem.name}: {item.summary}")
    commands.progress.item_finished(item)
    return item


def _run(name: str, witness: Witness, folder: Path, commands: CommandRunner) -> tuple[Item, Blob, TestReport | None]:
    if witness.suite:
        from rollproof_playbooks.e2e import contract  # The MCP SDK takes long to import.

        return contract.run_as_witness(name, witness, folder, commands)
    playbook_checks.clear_report(folder, witness.report)
    item, log = commands.run(name, witness, folder)
    item, report = playbook_checks.with_report(item, folder, witness.report, commands)
    return item, log, report


def _judge_base(item: Item, witness: Witness, report: TestReport | None, log: Path) -> Item:
    if item.verdict is Verdict.PASS:
        return _as(item, Verdict.FAIL, "PASSES_ON_BASE", "It passes, so it shows nothing about the change.")
    if item.verdict is Verdict.UNKNOWN or item.code == "TIMEOUT" or (item.exit_code or 0) < 0:
        return _as(item, Verdict.UNKNOWN, item.code, item.summary)
    if witness.failing_test and not (report and CaseResult.FAILED in report.results_of(witness.failing_test)):
        return _as(item, Verdict.FAIL, "WRONG_FAILURE", f"It fails, but not in test {witness.failing_test}.")
    if witness.fails_with and not _holds(log, witness.fails_with):
        return _as(
            item, Verdict.FAIL, "WRONG_FAILURE", f"It fails, but nothing in its output matches {witness.fails_with}."
        )
    return item.model_copy(
        update={"verdict": Verdict.PASS, "code": "FAILED_AS_DECLARED", "summary": "Fails as declared.", "excerpt": None}
    )


def _judge_head(item: Item, witness: Witness, report: TestReport | None) -> Item:
    if item.code == "TIMEOUT":
        return _as(item, Verdict.UNKNOWN, item.code, item.summary)
    if item.verdict is Verdict.FAIL:
        return _as(item, Verdict.FAIL, "FAILS_ON_HEAD", item.summary)
    test = witness.failing_test
    if item.verdict is Verdict.PASS and test and not (report and report.results_of(test) == {CaseResult.PASSED}):
        return _as(item, Verdict.FAIL, "FAILS_ON_HEAD", f"Test {test} was skipped, or is not there.")
    return item


def _as(item: Item, verdict: Verdict, code: str, summary: str) -> Item:
    return item.model_copy(update={"verdict": verdict, "code": code, "summary": summary})


def _holds(log: Path, pattern: str) -> bool:
    if not log.stat().st_size:
        return False
    with log.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(pattern.encode(), content, re.MULTILINE) is not None
