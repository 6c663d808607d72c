"""witness: each witness must fail on the base in the declared way, and pass on the head."""

import mmap
import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Subject
from rollproof_evidence.redaction import redact_text
from rollproof_evidence.text import truncate
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks import exact_tree, load_failures, playbook_checks
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.checks.test_reports import CaseResult, TestReport
from rollproof_playbooks.details import WitnessDetails
from rollproof_playbooks.git import trees
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.outcome import Item, Outcome, combine_items
from rollproof_playbooks.playbook.commands import Setup
from rollproof_playbooks.playbook.model import Witness
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.git import Git


@dataclass(frozen=True)
class _WitnessRun:
    """One run of a witness's command, before it is judged."""

    item: Item
    output: bytes | mmap.mmap
    """The command's output before redaction, which must never change a verdict."""
    report: TestReport | None


@dataclass(frozen=True)
class _WitnessRunner:
    witness: Witness
    setup: Sequence[Setup]
    commands: CommandRunner

    def run(self, name: str, checkout: Checkout, commit: str, judge: Callable[[Witness, _WitnessRun], Item]) -> Item:
        """Run the witness on one commit, and judge the run."""

        def work() -> list[Item]:
            with self._run_command(name, checkout.path) as witness_run:
                return [judge(self.witness, witness_run)]

        tree_run = exact_tree.run_on_commit(checkout, commit, self.setup, self.commands, work)
        problem = tree_run.problem
        if problem is None:
            (item,) = tree_run.items
        else:
            item = problem.model_copy(update={"name": name})
            if problem.code == codes.SETUP_FAILED:
                item = _with_result(item, Verdict.UNKNOWN, problem.code, f"{problem.name}: {problem.summary}")
        self.commands.progress.item_finished(item)
        return item

    @contextmanager
    def _run_command(self, name: str, checkout: Path) -> Iterator[_WitnessRun]:
        folder = self.commands.folder_in(checkout)
        if self.witness.suite:
            from rollproof_playbooks.e2e import contract  # The MCP SDK is slow to import.

            suite = contract.run_as_witness(name, self.witness, folder, self.commands)
            yield _WitnessRun(suite.item, suite.output, suite.report)
            return
        playbook_checks.clear_report(folder, self.witness.report)
        with tempfile.TemporaryFile(dir=checkout.parent) as raw_log:  # The file has no name, so no kill can leave it.
            item, _log = self.commands.run(name, self.witness, folder, raw_log)
            item, report = playbook_checks.apply_report(item, folder, self.witness.report, self.commands)
            raw_log.flush()
            if not raw_log.tell():
                yield _WitnessRun(item, b"", report)
                return
            with mmap.mmap(raw_log.fileno(), 0, access=mmap.ACCESS_READ) as output:
                yield _WitnessRun(item, output, report)


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    head = status.subject(Step.WITNESS)
    witnesses = []
    runs = []
    for name, witness in rollout.playbook.witnesses.items():
        runner = _WitnessRunner(witness, rollout.playbook.setup, commands)
        files = [posixpath.join(commands.cwd, path) for path in witness.files]
        base = _commit_base_with_files(rollout.clone.git, head, name, files)
        rollout.base_worktree.discard()
        added = trees.find_changed_paths(rollout.clone.git, base, str(head.commit), "--diff-filter=A")
        new_files = {posixpath.relpath(f"/{path}", f"/{commands.cwd}") for path in added}
        on_base = runner.run(f"{name} on base", rollout.base_worktree, base, partial(_judge_base, new_files))
        on_head = runner.run(f"{name} on head", rollout.free_worktree(), str(head.commit), _judge_head)
        witnesses.append(_combine_runs(name, on_base, on_head))
        runs += [on_base, on_head]
    verdict, code, summary = combine_items(witnesses, "witnesses", "WITNESSED")
    return Outcome(verdict, code, summary, WitnessDetails(witnesses=tuple(witnesses), runs=tuple(runs)))


def _combine_runs(name: str, on_base: Item, on_head: Item) -> Item:
    verdict, code, summary = combine_items([on_base, on_head], "runs", "WITNESSED")
    if verdict is Verdict.PASS:
        summary = "Fails on the base, and passes on the head."
    return Item(name=name, verdict=verdict, code=code, summary=summary.replace(f"{name} on ", "on "))


def _commit_base_with_files(git: Git, head: Subject, name: str, files: Iterable[str]) -> str:
    """Commit the base plus the witness's files from the head, so that this tree can also be verified exactly."""
    with tempfile.TemporaryDirectory() as scratch:
        staging = git.with_variables(GIT_INDEX_FILE=os.path.join(scratch, "index"))
        staging.run("read-tree", str(head.commit))
        entries = []
        for path in files:
            matching = staging.read_fields("ls-files", "--stage", "-z", "--", f":(){path}")
            if not matching:
                raise RollproofError("BAD_PLAYBOOK", f"witnesses.{name}.files: the head has no {path}.")
            entries += matching
    return trees.write_commit(git, trees.write_tree_with(git, head.base, entries), str(head.base))


def _judge_base(new_files: set[str], witness: Witness, run: _WitnessRun) -> Item:
    """Judge the run on the base. `new_files` are the files that the head has and the base lacks."""
    item = run.item
    if item.verdict is Verdict.PASS:
        summary = "The witness passes without the change, so it proves nothing about the change."
        return _with_result(item, Verdict.FAIL, "PASSES_ON_BASE", summary)
    was_killed = item.code == codes.TIMEOUT or (item.exit_code or 0) < 0
    if item.verdict is Verdict.UNKNOWN or was_killed:
        return _with_result(item, Verdict.UNKNOWN, item.code, item.summary)
    test = witness.failing_test
    if test and not (run.report and CaseResult.FAILED in run.report.results_of(test)):
        return _with_result(item, Verdict.FAIL, "WRONG_FAILURE", f"The witness fails, but not in test {test}.")
    if not test and (reason := load_failures.explain(witness, run.output, run.report, new_files)):
        summary = f"The witness fails, but its test did not run: {truncate(redact_text(reason), 300)}"
        return _with_result(item, Verdict.FAIL, "WRONG_FAILURE", summary)
    if witness.fails_with and not re.search(witness.fails_with.encode(), run.output, re.MULTILINE):
        summary = f"The witness fails, but nothing in its output matches {witness.fails_with}."
        return _with_result(item, Verdict.FAIL, "WRONG_FAILURE", summary)
    passed = _with_result(item, Verdict.PASS, "FAILED_AS_DECLARED", "Fails as declared.")
    return passed.model_copy(update={"excerpt": None})


def _judge_head(witness: Witness, run: _WitnessRun) -> Item:
    item = run.item
    if item.code == codes.TIMEOUT:
        return _with_result(item, Verdict.UNKNOWN, item.code, item.summary)
    if item.verdict is Verdict.FAIL:
        return _with_result(item, Verdict.FAIL, "FAILS_ON_HEAD", item.summary)
    test = witness.failing_test
    if (
        item.verdict is Verdict.PASS
        and test
        and not (run.report and run.report.results_of(test) == {CaseResult.PASSED})
    ):
        return _with_result(item, Verdict.FAIL, "FAILS_ON_HEAD", f"Test {test} was skipped, or is not in the report.")
    return item


def _with_result(item: Item, verdict: Verdict, code: str, summary: str) -> Item:
    return item.model_copy(update={"verdict": verdict, "code": code, "summary": summary})
