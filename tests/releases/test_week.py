"""A release engineer's week, with one committed playbook that is never edited."""

import subprocess
import sys

from tests.support.processes import eventually, is_listening
from tests.support.repositories import Repo


def promote(releases, waiting, **options):
    assert waiting.outcome == (4, "WAITING"), waiting.text
    assert waiting["environment"] == "production"
    return releases.follow(releases.follow(waiting, **options), **options)


def test_the_whole_week(releases, tmp_path):
    environments = {
        "production": releases.environment("production", after="staging", approval=True),
        "staging": releases.environment("staging"),
    }
    releases.begin(environments=environments, e2e={"calls": [{"tool": "hello", "expectText": "hello"}]})
    releases.upstream.git("branch", "release-1", "main")

    # Two changes in a row, each to staging, and then to production with approval.
    releases.branch("one")
    waiting = releases.ship()
    assert releases.tools("staging") == ["hello", "one"]
    assert not is_listening(releases.ports["production"])
    assert promote(releases, waiting).outcome == (0, "DONE")
    assert releases.add_note("monday", "production") == ["monday"]
    releases.branch("two")
    assert promote(releases, releases.ship()).outcome == (0, "DONE")
    assert releases.tools("production") == ["hello", "one", "two"]

    # Two in flight. The second has to be ported again once the first is merged.
    releases.branch("three")
    releases.branch("four")
    assert releases("run", "--source", "three").exit_code == 4
    assert releases.follow(releases("run")).exit_code == 0
    assert releases.ship("--source", "three").outcome == (4, "WAITING")
    assert releases("run").outcome == (1, "UPSTREAM_MOVED")
    four = promote(releases, releases.ship())
    assert four.outcome == (0, "DONE")
    overtaken = releases("run", "--source", "three")
    assert overtaken.outcome == (0, "DONE")
    assert overtaken["commit"] == four["commit"]

    # A backport takes only its own commits, and no environment serves its branch.
    backport = releases.ship("--source", "two", "--onto", "release-1")
    assert backport.outcome == (0, "DONE")
    assert backport.step("reload")["code"] == "LEFT_OUT"
    assert releases.upstream.git("ls-tree", "--name-only", "release-1:tools").split() == ["hello", "two"]

    # A commit that somebody merged by hand.
    by_hand = releases.merge_by_hand("five")
    deployed = promote(releases, releases("deploy"))
    assert deployed.outcome == (0, "DONE")
    assert deployed["commit"] == by_hand
    assert releases("verify", "--e2e").outcome == (0, "VERIFIED")

    # A stopped server, and a swapped one.
    releases("runtime.stop", "--env", "production")
    stopped = releases("verify")
    assert stopped.outcome == (1, "NOT_SERVING")
    assert stopped["environment"] == "production"
    argv = [sys.executable, "server.py", str(releases.ports["production"])]
    with subprocess.Popen(argv, cwd=releases.checkout.path, stderr=subprocess.DEVNULL) as impostor:
        eventually(lambda: is_listening(releases.ports["production"]))
        swapped = releases("verify", "--env", "production")
        impostor.kill()
    assert swapped.outcome == (1, "REVISION_DRIFT")
    assert releases.follow(stopped).outcome == (0, "DONE")

    # A rollback, and a fix forward.
    rolled_back = releases("rollback", "--env", "production")
    assert rolled_back.outcome == (0, "DONE")
    assert rolled_back["commit"] == four["commit"]
    assert "Gone with the rollback: five" in rolled_back.step("schema")["summary"]
    assert releases("deploy").outcome == (4, "HELD")
    releases.branch("fix", {"tools/five": "fixed"})
    held = releases.ship()
    assert held.outcome == (4, "HELD")
    assert promote(releases, releases.follow(held)).outcome == (0, "DONE")
    assert releases("run").outcome == (0, "DONE")

    # A teammate with another data folder and another key takes over.
    teammate = {"ROLLPROOF_HOME": str(tmp_path / "teammate"), "cwd": tmp_path / "their clone"}
    Repo(tmp_path).git("clone", "--origin=upstream", releases.upstream.path, teammate["cwd"])
    (tmp_path / "key.pub").write_text(releases("evidence.key")["publicKey"])
    releases("evidence.trust", "--key", tmp_path / "key.pub", **teammate)
    for name in environments:
        releases("evidence.export", "--env", name, "--out", tmp_path / f"{name}.zip")
        imported = releases("evidence.import", "--dir", tmp_path / f"{name}.zip", **teammate)
        assert imported.outcome == (0, "IMPORTED")
    assert releases("verify", **teammate).outcome == (0, "VERIFIED")
    releases.merge_by_hand("six")
    assert promote(releases, releases("deploy", **teammate), **teammate).outcome == (0, "DONE")
    assert releases.add_note("friday", "production") == ["monday", "friday"]
    assert len(releases("evidence.verify", "--env", "production", **teammate)["signers"]) == 2

    listed = releases("list")
    assert len(listed["rollouts"]) == 6
    assert {rollout["verdict"] for rollout in listed["rollouts"]} == {"PASS"}
    assert [environment["name"] for environment in listed["environments"]] == ["staging", "production"]
    assert releases.checkout.git("log", "--format=%s", "upstream/main", "--", "rollout.yaml") == "Add the server"
