"""`evidence.import`: a teammate with another key continues a rollout or an environment's history."""

import shutil
from pathlib import Path

import pytest

from tests.support.repositories import Repo


@pytest.fixture
def teammate(releases, tmp_path):
    """The options that run a command as the teammate, who has their own clone and trusts the engineer's key."""
    releases.begin()
    options = {"ROLLPROOF_HOME": str(tmp_path / "teammate"), "cwd": tmp_path / "their clone"}
    Repo(tmp_path).git("clone", "--origin=upstream", releases.upstream.path, options["cwd"])
    (tmp_path / "engineer.pub").write_text(releases("evidence.key")["publicKey"])
    releases("evidence.trust", "--key", tmp_path / "engineer.pub", **options)
    return options


def export(releases, name, *flags, **options):
    archive = releases.folder / f"{name}.zip"
    assert releases("evidence.export", "--out", archive, *flags, **options).exit_code == 0
    return archive


def test_a_teammate_without_the_branch_finishes_a_rollout_and_the_evidence_shows_who_signed_what(releases, teammate):
    releases.branch("one")
    releases.merge_by_hand("meanwhile")
    waiting = releases("run")
    count = len(waiting.records())

    imported = releases("evidence.import", "--dir", export(releases, "one"), **teammate)
    imported.json["head"] = waiting["head"]
    finished = releases.follow(releases.follow(imported, **teammate), **teammate)

    first, second = releases("evidence.verify", "--name", waiting["name"], **teammate)["signers"]
    assert finished.outcome == (0, "DONE")
    assert releases.upstream.head == waiting["head"]
    assert first == {"signer": releases("evidence.key")["keyId"], "first": 1, "last": count}
    assert second["first"] == count + 1
    back = export(releases, "back", "--name", waiting["name"], **teammate)
    assert releases("evidence.report", "--dir", back).outcome == (3, "UNTRUSTED_KEY")


def test_a_head_that_was_never_pushed_needs_its_source(releases, teammate):
    releases.branch("one")
    head = releases("port")["head"]
    archive = export(releases, "one")
    assert releases("evidence.import", "--dir", archive, **teammate).outcome == (2, "UNKNOWN_REF")
    Repo(teammate["cwd"]).git("fetch", releases.checkout.path, "one:one")

    imported = releases("evidence.import", "--dir", archive, **teammate)

    assert releases.follow(imported, **teammate)["head"] == head


def test_an_untrusted_an_older_and_a_diverged_history_are_refused(releases, teammate, tmp_path):
    releases("deploy")
    older = export(releases, "older", "--env", "staging")
    releases.merge_by_hand("two")
    releases("deploy")
    newer = export(releases, "newer", "--env", "staging")
    releases("schema", "--env", "staging")
    diverged = export(releases, "diverged", "--env", "staging")
    stranger = teammate | {"ROLLPROOF_HOME": str(tmp_path / "stranger")}

    assert releases("evidence.import", "--dir", newer, **stranger).outcome == (3, "UNTRUSTED_KEY")
    assert releases("list", **stranger)["environments"][0]["commit"] is None
    assert releases("evidence.import", "--dir", older, **teammate).exit_code == 0
    assert releases("evidence.import", "--dir", newer, **teammate).exit_code == 0
    assert releases("evidence.import", "--dir", newer, **teammate)["newRecords"] == 0
    assert releases("evidence.import", "--dir", older, **teammate).outcome == (2, "OLDER_HISTORY")
    assert releases("rollback", **teammate).exit_code == 0
    assert releases("evidence.import", "--dir", diverged, **teammate).outcome == (2, "DIVERGED_HISTORY")
    assert releases.tools() == ["hello"]


def test_a_new_key_goes_on_with_an_environment_once_the_old_key_is_trusted(releases, teammate, home):
    evidence = Path(releases("deploy")["evidenceDir"])
    shutil.rmtree(home / "config/keys")
    releases.merge_by_hand("two")
    assert releases("deploy").outcome == (3, "UNTRUSTED_KEY")

    releases("evidence.trust", "--key", evidence / "key.pub")

    assert releases("deploy").outcome == (0, "DONE")
    assert len(releases("evidence.verify", "--env", "staging")["signers"]) == 2


def test_the_data_folder_that_handed_a_server_over_cannot_bring_back_its_old_data(releases, teammate):
    releases("deploy")
    releases.merge_by_hand("two")
    releases("deploy")
    releases.add_note("before")
    releases("evidence.import", "--dir", export(releases, "there", "--env", "staging"), **teammate)
    releases("rollback", **teammate)
    releases.add_note("after")
    releases("runtime.stop", **teammate)

    assert releases("verify").outcome == (3, "TAKEN_OVER")
    assert releases("deploy", "--ref", "main").outcome == (3, "TAKEN_OVER")

    (releases.folder / "teammate.pub").write_text(releases("evidence.key", **teammate)["publicKey"])
    releases("evidence.trust", "--key", releases.folder / "teammate.pub")
    releases("evidence.import", "--dir", export(releases, "back", "--env", "staging", **teammate))
    assert releases("deploy").outcome == (4, "HELD")
    assert releases.follow(releases("verify")).outcome == (0, "DONE")
    assert releases.add_note("back") == ["before", "after", "back"]
    assert releases("verify", **teammate).outcome == (3, "TAKEN_OVER")
