"""A server's malformed result fails the expectation that reads it, and a bug in Rollproof does not."""

import pytest

from rollproof_playbooks.e2e import bounded_worker, contract, contract_witnesses, scratch_workspace
from rollproof_playbooks.e2e.flow import Flow
from rollproof_playbooks.e2e.relay.recorder import RelayedConnection, TrafficRecorder
from rollproof_playbooks.e2e.saved_values import SavedValues
from rollproof_playbooks.playbook.flows import Verifier
from rollproof_runtime.client import Exchange
from rollproof_runtime.client.errors import InvalidAnswerError

pytestmark = pytest.mark.quick


VERIFIER = Verifier(toolchain="posix", verifier="sh")
READINESS = dict.fromkeys(contract_witnesses._READINESS_PARTS, True) | {"dispatchState": "READY"}
CANDIDATE = {"present": True, "scopeState": "WITHIN_SCOPE", "changedPaths": ["src/app.txt"]}
RESULTS = {
    "open_workspace": {"workspaceId": "w1", "agents": []},
    "agent_preflight": {"readiness": READINESS, "blockers": []},
    "agent_start": {"agentId": "a1"},
    "agent_status": {"terminal": True, "terminalReason": "completed"},
    "agent_reconcile": {"candidate": CANDIDATE},
    "agent_cancel": {},
}


class CannedSession:
    """A session that gives one fixed result for each tool."""

    def __init__(self, **results):
        self._results = RESULTS | results

    def list_tools(self):
        return []

    def call(self, tool, arguments):
        return Exchange(tool, arguments, False, self._results[tool], "")


def judge_one_call(tmp_path, name, result):
    """Return the item for one call of the bounded-worker flow, given the call's result."""
    with scratch_workspace.create(CannedSession(), tmp_path, "shell", 1) as workspace:
        flow = Flow(
            [call for call in bounded_worker.expected_calls(workspace, VERIFIER) if call.name == name],
            SavedValues(print),
            60,
        )
        call = flow.next_call()
        flow.observe(Exchange(call.tool, call.arguments, False, result, ""))
    (item,) = flow.items()
    return item


def record_call(recorder, response):
    request = {"id": 1, "method": "tools/call", "params": {"name": "search"}}
    recorder.record(request, {"id": 1} | response)


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize(
    ("name", "result", "problem"),
    [
        ("open", {}, "lacks a field: workspaceId"),
        ("preflight", {"readiness": None}, "readiness is not an object"),
        ("preflight", {"readiness": {}}, "lacks a field: readiness.dispatchState"),
        ("bounded start", {}, "lacks a field: agentId"),
        ("completion", {"terminal": True}, "lacks a field: terminalReason"),
        ("verify", {"ok": 1}, "ok is not a boolean"),
        ("reconcile", {"candidate": []}, "candidate is not an object"),
        ("progress", {"status": "running", "changedPaths": None}, "changedPaths is not a list of strings"),
        ("cancel", {"terminalReason": 3}, "terminalReason is not a string"),
    ],
)
def test_a_malformed_result_fails_its_call_and_the_field_is_named(tmp_path, name, result, problem):
    item = judge_one_call(tmp_path, name, result)

    assert item.verdict == "FAIL"
    assert item.code == "E2E_FAILED"
    assert problem in item.summary


@pytest.mark.parametrize(
    ("witness", "results", "problem"),
    [
        ("max-files", {"agent_status": {}}, "lacks a field: terminal"),
        ("max-files", {"agent_reconcile": {"candidate": CANDIDATE | {"changedPaths": [1]}}}, "candidate.changedPaths"),
        ("preflight", {"open_workspace": {"workspaceId": "w1", "agents": [{}]}}, "agents[0].name"),
        ("preflight", {"agent_preflight": {"readiness": {}}}, "readiness.profileResolved"),
        ("stale-head", {"agent_start": {"agentId": None, "error": {"code": 409}}}, "error.code is not a string"),
        ("annotations", {}, "does not advertise agent_start"),
    ],
)
def test_a_malformed_result_fails_its_witness_and_the_field_is_named(tmp_path, witness, results, problem):
    (item,) = contract.run_suite(CannedSession(**results), tmp_path, "shell", [witness])

    assert item.verdict == "FAIL"
    assert item.code == "CONTRACT_BROKEN"
    assert problem in item.summary


@pytest.mark.parametrize("error_type", [TypeError, KeyError])
def test_a_bug_in_a_flows_check_is_not_the_servers_failure(tmp_path, monkeypatch, error_type):
    monkeypatch.setattr(bounded_worker, "expect", raising(error_type("our bug")))

    with pytest.raises(error_type, match="our bug"):
        judge_one_call(tmp_path, "verify", {"ok": True})


@pytest.mark.parametrize("error_type", [TypeError, KeyError])
def test_a_bug_in_a_witness_is_not_the_servers_failure(tmp_path, monkeypatch, error_type):
    monkeypatch.setattr(contract_witnesses, "_is_consistent_state", raising(error_type("our bug")))

    with pytest.raises(error_type, match="our bug"):
        contract.run_suite(CannedSession(), tmp_path, "shell", ["preflight"])


@pytest.mark.parametrize("error_type", [TypeError, KeyError])
def test_a_bug_in_a_relays_thread_is_raised_again_unchanged(error_type):
    recorder = TrafficRecorder(raising(error_type("our bug")))

    record_call(recorder, {"result": {"content": []}})

    with pytest.raises(error_type, match="our bug"):
        recorder.raise_first_error()


@pytest.mark.parametrize(
    ("response", "field"),
    [
        ({"result": {"content": [{"text": "x"}]}}, "content[0]"),
        ({"result": {"content": [{"type": "text"}]}}, "content[0]"),
        ({"error": "broken"}, "error"),
        ({"error": {"code": -32603, "message": None}}, "valid error"),
        ({"result": None}, "not an object"),
    ],
)
def test_a_relayed_response_that_is_not_mcp_fails_and_the_field_is_named(response, field):
    recorder = TrafficRecorder(print)

    record_call(recorder, response)

    with pytest.raises(InvalidAnswerError) as caught:
        recorder.raise_first_error()
    assert caught.value.code == "PROTOCOL_ERROR"
    assert field in caught.value.message


@pytest.mark.parametrize("line", [b"", b"starting up", b"\xff", b"[1]", b"null", b'{"method": "ping"}', b'{"id": 2}'])
def test_a_line_that_is_not_the_requests_response_is_not_recorded(line):
    recorder = TrafficRecorder(print)

    connection = RelayedConnection(recorder)
    connection.note_request(b'{"id": 1, "method": "tools/list"}')

    assert connection.pass_response(line) == line
    assert recorder.traffic() == b""
