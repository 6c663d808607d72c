"""Malformed replies, settings and records get a clear answer, and Rollproof's own bugs are not blamed on them."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.model import Model
from rollproof_evidence.record import Subject
from rollproof_evidence.store import Store
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.replay import records
from rollproof_playbooks.replay.trials import arms, readings, results
from rollproof_playbooks.replay.trials.plan import Arm, ReplayPlan, WindowSource

pytestmark = pytest.mark.quick


WINDOW = {"usedPercent": 12, "windowDurationMins": 300}
DIGEST = "0" * 64


def take_reading(source, *lines):
    """Take a reading from a stand-in program that prints the given lines."""
    program = (sys.executable, "-c", "import sys; print(sys.argv[1])", "\n".join(lines))
    worker = SimpleNamespace(command=program, environment=dict(os.environ))
    cancel_fd, write_fd = os.pipe()
    try:
        return readings.take_reading(Arm.model_construct(source=source), worker, "/", cancel_fd)
    finally:
        os.close(cancel_fd)
        os.close(write_fd)


def claude_reply(response):
    return json.dumps({"type": "control_response", "response": response})


def codex_reply(rate_limits, **fields):
    return json.dumps({"id": "limits", "result": {"rateLimits": rate_limits, **fields}})


@pytest.mark.parametrize(
    ("source", "reply"),
    [
        (WindowSource.CLAUDE, claude_reply(None)),
        (WindowSource.CLAUDE, claude_reply({"response": {"rate_limits": {"five_hour": {"utilization": "12"}}}})),
        (WindowSource.CODEX, codex_reply(None)),
        (WindowSource.CODEX, codex_reply({"primary": [1]})),
        (WindowSource.CODEX, codex_reply({"primary": {"usedPercent": 12}})),
        (WindowSource.CODEX, codex_reply({"primary": WINDOW}, rateLimitsByLimitId={"other": None})),
    ],
)
def test_a_malformed_reply_is_an_ambiguous_reading(source, reply):
    stop = take_reading(source, reply)

    assert stop.code == "READING_AMBIGUOUS"


def test_other_output_and_unknown_fields_are_ignored():
    reply = codex_reply({"primary": WINDOW, "secondary": {}, "planType": "pro"}, rateLimitsByLimitId=None)

    reading = take_reading(WindowSource.CODEX, "Starting.", "[]", reply)

    assert [window.used_percent for window in reading.windows] == [12]


def test_a_bug_while_reading_is_not_blamed_on_the_program(monkeypatch):
    def broken_clock():
        raise TypeError("a bug of ours")

    monkeypatch.setattr(records, "now", broken_clock)

    with pytest.raises(TypeError, match="a bug of ours"):
        take_reading(WindowSource.CODEX, codex_reply({"primary": WINDOW}))


@pytest.mark.parametrize(
    ("login", "expected"),
    [("[]", WindowSource.CODEX), ("not JSON", WindowSource.CODEX), ('{"OPENAI_API_KEY": "dummy"}', None)],
)
def test_a_codex_login_has_windows_unless_it_is_clearly_a_key(tmp_path, login, expected):
    (tmp_path / "auth.json").write_text(login)
    profile = SimpleNamespace(settings=SimpleNamespace(provider="codex"))
    worker = SimpleNamespace(profile=profile, environment={"HOME": str(tmp_path), "CODEX_HOME": str(tmp_path)})

    assert arms.detect_window_source(worker) is expected


class OnlyAKey(Model):
    attempt: str = "a"


@pytest.mark.parametrize("details", [Model(), OnlyAKey()])
def test_a_trial_record_with_malformed_details_is_refused(tmp_path, details):
    pending = records.PendingRecord(results.START, Verdict.UNKNOWN, "INTENT", "Starting.", Subject(), details)
    records.append(Store(tmp_path / "evidence"), pending, pin_digest=DIGEST, plan_digest=DIGEST)

    with pytest.raises(RollproofError) as refusal:
        results.read_trial_statuses(ReplayPlan.model_construct(digest=DIGEST, trials=()), [tmp_path])

    assert refusal.value.code == "BAD_EVIDENCE"
