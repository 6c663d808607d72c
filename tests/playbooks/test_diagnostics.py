"""The debug log, and what happens on an unexpected exception."""

import json
import re
import stat
from pathlib import Path

import pytest
from invoke import Context

from rollproof_evidence import crash
from rollproof_evidence.store import Store
from rollproof_playbooks import run_step
from rollproof_playbooks.cli import run_steps
from rollproof_playbooks.rollout import requirements
from tests.support.github.server import TOKEN
from tests.support.projects import rollproof
from tests.support.records import claim

SECRET = "s3cret-value-of-the-token"
BREAK_THE_CHECK_STEP = """\
import os
from rollproof_playbooks.checks import playbook_checks

def broken(*_):
    return {}[os.environ["API_TOKEN"]]

playbook_checks.run_all = broken
"""


@pytest.fixture
def with_a_bug(tmp_path):
    """Variables that make the `check` step raise a KeyError whose message is a secret."""
    (tmp_path / "bug").mkdir()
    (tmp_path / "bug/sitecustomize.py").write_text(BREAK_THE_CHECK_STEP)
    return {"PYTHONPATH": str(tmp_path / "bug"), "API_TOKEN": SECRET}


def crash_log(answer):
    return Path(re.search(r"The crash log is (\S+\.log)", answer["error"]["message"])[1])


def test_a_bug_is_unknown_and_leaves_a_private_redacted_crash_log(project, with_a_bug):
    answer = project("run", **with_a_bug)

    assert answer.outcome == (3, "INTERNAL_ERROR")
    assert answer["verdict"] == "UNKNOWN"
    assert "KeyError" in answer["error"]["message"]
    assert SECRET not in answer.text + json.dumps(answer.json)
    log = crash_log(answer)
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    assert "Traceback" in log.read_text()
    assert "rollproof: 0." in log.read_text()
    assert SECRET not in log.read_text()


def test_the_rollout_goes_on_after_a_bug(project, with_a_bug):
    project("run", **with_a_bug)

    status = project("status")
    answer = project("run")

    assert status.states["check"] == "NOT_RUN"
    assert answer.outcome == (0, "DONE")


def test_a_damaged_state_database_is_unknown_and_is_named(home):
    database = home / "data/runtime/state.db"
    database.parent.mkdir(parents=True)
    database.write_bytes(b"This is not a database. " * 100)

    answer = rollproof("agents.list")

    assert answer.outcome == (3, "INTERNAL_ERROR")
    assert str(database) in answer["error"]["message"]
    assert crash_log(answer).exists()


def test_the_crash_log_goes_to_the_temporary_folder_if_the_data_folder_is_unusable(home, tmp_path, monkeypatch):
    home.write_text("A file is in the folder's place.")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    error = crash.report(TypeError("a bug"))

    (log,) = tmp_path.glob("rollproof-*.log")
    assert str(log) in error.message


def test_only_the_newest_crash_logs_are_kept(home):
    for _ in range(60):
        crash.report(TypeError("a bug"))

    assert len(list((home / "data/crashes").iterdir())) == 50


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [(["port", "--debug"], {}), (["--debug", "port"], {}), (["port"], {"ROLLPROOF_DEBUG": "1"})],
)
def test_the_debug_log_shows_git_commands(project, arguments, variables):
    answer = project(*arguments, **variables)

    assert answer.outcome == (0, "PORTED")
    assert re.search(r"^debug .* git fetch .*upstream\.git", answer.text, re.MULTILINE)
    assert "invoke." not in answer.text


@pytest.mark.parametrize("value", ["", "0"])
def test_the_debug_log_is_off_by_default(project, value):
    answer = project("port", ROLLPROOF_DEBUG=value)

    assert "debug " not in answer.text.replace(str(project.checkout.path.parent), "")


def test_the_debug_log_shows_suppressed_errors(project):
    project.playbook(change={"source": "no-such-branch"})

    answer = project("status", "--debug")

    assert "Suppressed RollproofError: change.source: no-such-branch" in answer.text


def test_the_debug_log_redacts_the_playbooks_secrets(project):
    project.playbook(checks={"unit": {"run": f"test $API_TOKEN = {SECRET}", "env": {"API_TOKEN": SECRET}}})

    answer = project("run", "--debug")

    assert answer.exit_code == 0
    assert "test $API_TOKEN = [redacted]" in answer.text
    assert SECRET not in answer.text


def test_the_debug_log_shows_forge_requests_without_the_token(github, project):
    answer = project("run", "--debug")

    assert answer.exit_code == 4
    assert re.search(r"^debug .*POST .*/pulls\b.*201", answer.text, re.MULTILINE)
    assert TOKEN not in answer.text


@pytest.mark.parametrize("named_in", ["requirements", "record"])
def test_evidence_with_an_unknown_step_is_a_newer_format(project, tmp_path, named_in):
    store = Store(Path(project("run")["evidenceDir"]))
    blob = next(blob for blob in store.entries[-1].record.blobs if blob.name == requirements.BLOB_NAME)
    stored = json.loads(store.path(blob).read_text())
    if named_in == "requirements":
        stored["definitions"]["canary"] = "0" * 64
    blobs = (store.put(requirements.BLOB_NAME, json.dumps(stored).encode()),)
    store.append(claim("canary" if named_in == "record" else "review", blobs=blobs))
    page = tmp_path / "report.html"

    verified = rollproof("evidence.verify", "--dir", store.folder)
    answer = rollproof("evidence.report", "--dir", store.folder, "--out", page)

    assert verified.outcome == (0, "VERIFIED")
    assert answer.outcome == (2, "NEWER_FORMAT")
    assert "canary" in answer["error"]["message"]
    assert "damaged" not in answer.text
    assert "Upgrade Rollproof" in page.read_text()


@pytest.mark.parametrize("flags", [["-d"], ["--debug", "--debug"], []], ids=str)
def test_invokes_own_unredacted_log_stays_off(flags):
    variables = {"API_TOKEN": SECRET, "INVOKE_DEBUG": "1", "ROLLPROOF_DEBUG": "1"}

    answer = rollproof(*flags, "schema", "--command", f"no-such-program {SECRET}", **variables)

    assert answer["code"] == "SERVER_UNREACHABLE"
    assert SECRET not in answer.text


@pytest.mark.parametrize("words", [["--token-command", "echo hunter2"], ["--token-command=echo hunter2"]])
def test_a_crash_log_omits_a_token_command(monkeypatch, words):
    monkeypatch.setattr("sys.argv", ["rollproof", "schema", *words])

    message = crash.report(KeyError("bug")).message

    log = crash_log({"error": {"message": message}}).read_text()
    assert "rollproof schema" in log
    assert "hunter2" not in log


def test_a_path_in_an_unknown_users_home_is_a_bad_call(project):
    answer = rollproof("status", "--playbook", "~no-such-user/rollout.yaml", cwd=project.checkout.path)

    assert answer.exit_code == 2


def test_ctrl_c_during_a_step_ends_the_users_own_task(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(run_steps, "run_one", interrupt)

    with pytest.raises(KeyboardInterrupt):
        run_step(Context(), "check")
