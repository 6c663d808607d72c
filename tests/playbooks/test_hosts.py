"""The contract suite and the bounded-worker flow, against our runtime and against runtimes with one fault."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from rollproof_playbooks.e2e import bounded_worker, contract, flow, scratch_workspace
from rollproof_playbooks.e2e.saved_values import SavedValues
from rollproof_playbooks.playbook.flows import Verifier
from rollproof_runtime import client
from tests.support.processes import ROLLPROOF
from tests.support.projects import rollproof
from tests.support.servers import configure

FAULTY = Path(__file__).parents[1] / "support" / "faulty_server.py"


def connect_to_faulty_server(tmp_path, fault):
    command = (sys.executable, str(FAULTY), str(configure(tmp_path / "s", tmp_path)), fault)
    return client.connect(client.Endpoint(command=command, environment=os.environ))


def test_our_runtime_passes_the_contract_suite(tmp_path):
    command = shlex.join([ROLLPROOF, "serve", "--config", str(configure(tmp_path / "s", tmp_path))])
    answer = rollproof("contract", "--command", command, "--root", tmp_path)
    assert answer.exit_code == 0
    assert [witness["name"] for witness in answer["witnesses"]] == list(contract.WITNESSES)
    assert rollproof("contract", "--command", command, "--root", tmp_path.parent).outcome == (3, "PATH_NOT_ALLOWED")


@pytest.mark.parametrize("name", contract.WITNESSES)
def test_each_witness_fails_against_a_server_with_its_fault(tmp_path, name):
    unaffected = "annotations" if name == "three-arguments" else "three-arguments"
    with connect_to_faulty_server(tmp_path, name) as session:
        items = contract.run_suite(session, tmp_path, "shell", [name, unaffected], timeout=3)
    assert [item.verdict for item in items] == ["FAIL", "PASS"]
    assert "lacks a field" not in items[0].summary
    assert "In the result of" not in items[0].summary


@pytest.mark.parametrize(
    ("fault", "last", "verdict"),
    [
        ("none", "cancel", "PASS"),
        ("stale-head", "stale head", "FAIL"),
        ("no work is done", "reconcile", "FAIL"),
        ("words accept", "reconcile", "FAIL"),
        ("cancel does nothing", "cancel", "FAIL"),
    ],
)
def test_the_bounded_worker_flow_trusts_the_disk_over_the_server(tmp_path, fault, last, verdict):
    verifier = Verifier(toolchain="posix", verifier="sh", args=("test -s src/proof.txt",))
    with (
        connect_to_faulty_server(tmp_path, fault) as session,
        scratch_workspace.create(session, tmp_path, "shell", 20) as scratch,
    ):
        worker_flow = flow.Flow(bounded_worker.expected_calls(scratch, verifier), SavedValues(print), 20)
        worker_flow.call_with_sdk(session, with_tools=True)
    items = worker_flow.items()
    for agent in rollproof("agents.list")["agents"]:
        rollproof("agents.cancel", "--id", agent["agentId"])
    assert items[-1].name == last
    assert items[-1].verdict == verdict
