"""Run the contract suite, which tests an agent runtime's behaviour through MCP alone.

The suite needs one profile that runs its prompt as a shell script. Each witness gets a new repository.
"""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rollproof_evidence import home
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import shell, test_reports
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.e2e import scratch_workspace
from rollproof_playbooks.e2e.contract_witnesses import WITNESSES
from rollproof_playbooks.e2e.expectations import judge_expectation
from rollproof_playbooks.outcome import Item, combine_items
from rollproof_playbooks.playbook.field_types import format_command
from rollproof_playbooks.playbook.model import Witness
from rollproof_runtime import client
from rollproof_runtime.client import Endpoint
from rollproof_runtime.client.errors import InvalidAnswerError
from rollproof_runtime.client.session import Session

DEFAULT_TIMEOUT_SECONDS = 15


class ContractSuiteRun(NamedTuple):
    """The result of running the whole suite as one of a playbook's witnesses."""

    item: Item
    output: bytes
    """The log, before redaction."""
    report: test_reports.TestReport | None


def run_suite(
    session: Session, parent: Path, profile: str, only: Sequence[str] = (), timeout: float = DEFAULT_TIMEOUT_SECONDS
) -> list[Item]:
    """Run every witness, or those named in `only`, in scratch repositories under `parent`."""
    if unknown := set(only) - WITNESSES.keys():
        message = f"No witness is named {min(unknown)}. The witnesses are: {', '.join(WITNESSES)}."
        raise RollproofError("UNKNOWN_WITNESS", message)
    items = []
    for name in only or WITNESSES:
        witness = WITNESSES[name]
        with scratch_workspace.create(session, parent, profile, timeout) as workspace:
            items.append(judge_expectation(name, "CONTRACT_BROKEN", str(witness.__doc__), partial(witness, workspace)))
    return items


def run_as_witness(name: str, witness: Witness, folder: Path, commands: CommandRunner) -> ContractSuiteRun:
    """Run the suite against the stdio server that a witness's command starts in a checkout.

    The server gets a data folder of its own.
    """
    commands.command_lines.append(format_command(witness.run))
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as data_folder:
            variables = commands.environment | witness.env | {home.HOME_VARIABLE: data_folder}
            with client.connect(
                Endpoint(command=shell.build_argv(witness, variables), folder=str(folder), environment=variables)
            ) as session:
                items = run_suite(session, folder, witness.profile)
    except (UnobservableError, InvalidAnswerError) as error:
        item = Item(name=name, verdict=Verdict.UNKNOWN, code=error.code, summary=error.message)
        commands.store_blob(f"{name}.log", error.message.encode())
        return ContractSuiteRun(item, error.message.encode(), None)
    commands.store_blob(f"{name}.traffic.jsonl", session.traffic())
    log_text = "".join(f"{item.verdict} {item.name}: {item.summary}\n" for item in items)
    log = commands.store_blob(f"{name}.log", log_text.encode())
    report = test_reports.TestReport(tuple(map(_to_reported_case, items)))
    verdict, code, summary = combine_items(items, "witnesses", "PASSED")
    item = Item(name=name, verdict=verdict, code=code, summary=summary, log=log.sha256, tests=report.counts())
    return ContractSuiteRun(item, log_text.encode(), report)


def _to_reported_case(item: Item) -> test_reports.ReportedCase:
    result = test_reports.CaseResult.PASSED if item.verdict is Verdict.PASS else test_reports.CaseResult.FAILED
    return test_reports.ReportedCase("contract", item.name, result)
