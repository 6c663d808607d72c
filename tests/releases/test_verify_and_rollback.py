"""`verify` and `rollback`, for a server that Rollproof manages and for one that a script deploys."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import eventually, is_listening


@pytest.fixture(params=["start", "reload"])
def served(releases, request):
    create = releases.environment if request.param == "start" else releases.deployed_by_script
    releases.begin(environments={"staging": create("staging")})
    return releases


def running_in(releases, folder, **variables):
    argv = [sys.executable, "server.py", str(releases.ports["staging"])]
    server = subprocess.Popen(argv, cwd=folder, env=os.environ | variables, stderr=subprocess.DEVNULL)
    eventually(lambda: is_listening(releases.ports["staging"]))
    return server


def test_verify_tells_a_stopped_a_restarted_and_a_changed_server_apart(served):
    assert served("verify").outcome == (3, "NO_DEPLOYMENT")
    deployed = served("deploy")
    (server,) = served.servers()
    folder = Path(server.cwd())
    served.stop_servers()
    assert served("verify").outcome == (1, "NOT_SERVING")

    with running_in(served, folder) as restarted:
        same = served("verify")
        (folder / "tools/extra").write_text("x")
        changed = served("verify")
        restarted.kill()
    with running_in(served, served.checkout.path, ROLLPROOF_REVISION=deployed["commit"]) as impostor:
        swapped = served("verify")
        impostor.kill()

    assert same.outcome == (0, "VERIFIED")
    assert changed.outcome == (1, "SURFACE_DRIFT")
    assert swapped.outcome == (1, "REVISION_DRIFT")
    assert swapped.records() == deployed.records()


def test_verify_with_a_ref_needs_no_history(served, tmp_path):
    first = served("deploy")["commit"]
    second = served.merge_by_hand("two")
    elsewhere = {"ROLLPROOF_HOME": str(tmp_path / "cron")}

    assert served("verify", "--ref", first, **elsewhere).outcome == (0, "VERIFIED")
    assert served("verify", "--ref", "main", **elsewhere).outcome == (1, "REVISION_DRIFT")
    assert served("verify", "--ref", second).outcome == (1, "REVISION_DRIFT")


def test_verify_calls_a_tool_only_when_asked(releases):
    releases.begin(e2e={"calls": [{"tool": "hello", "arguments": {"note": "call"}}]})
    releases("deploy")

    assert releases("verify").exit_code == 0
    assert releases("verify", "--e2e").exit_code == 0
    assert releases.add_note("end") == ["call", "call", "end"]


def test_a_finished_rollout_does_not_pass_while_its_server_is_down(served):
    served.branch("one")
    served.ship()
    served.stop_servers()

    down = served("run")

    assert down.outcome == (1, "NOT_SERVING")
    assert served.follow(down).outcome == (0, "DONE")
    assert served("run").outcome == (0, "DONE")


def test_rollbacks_go_further_back_and_pass_over_what_was_withdrawn(served):
    commits = [served("deploy")["commit"]]
    for name in ("two", "three"):
        served.merge_by_hand(name)
        commits.append(served("deploy")["commit"])

    assert served("rollback")["commit"] == commits[1]
    fix = served.merge_by_hand("fix")
    assert served("deploy").outcome == (4, "HELD")
    assert served("deploy", "--ref", fix, ROLLPROOF_MARK="x").outcome == (2, "MARKED_CALLER")
    assert served("deploy", "--ref", fix).outcome == (0, "DONE")
    assert served("list")["environments"][0]["held"] is False
    assert served("rollback")["commit"] == commits[1]
    assert served("rollback")["commit"] == commits[0]
    assert served.tools() == ["hello"]
    assert served("rollback").outcome == (2, "NO_PREVIOUS")
    assert served("rollback", "--to", commits[2]).outcome == (0, "DONE")
    assert served("verify")["commit"] == commits[2]


def test_a_rollback_from_a_failed_deployment_returns_to_the_last_proved_one(served):
    served("deploy")
    served.merge_by_hand("two")
    good = served("deploy")["commit"]
    served.merge_by_hand("bad", {"tools/two": None})
    served("deploy")

    rolled_back = served.follow(served("verify"))

    assert rolled_back.outcome == (0, "DONE")
    assert rolled_back["commit"] == good


def test_a_rollback_holds_the_old_commit_to_its_own_playbook(releases):
    releases.begin(e2e={"calls": [{"tool": "hello", "expectText": "hello"}]})
    first = releases("deploy")["commit"]
    renamed = releases.environment("staging", start=[sys.executable, "main.py", "{port}"])
    playbook = releases.playbook(
        environments={"staging": renamed}, schema={"require": "new"}, e2e={"calls": [{"tool": "new"}]}
    )
    files = {"main.py": releases.checkout.read("server.py"), "server.py": None, "tools/new": "x"}
    releases.branch("new", files | {"rollout.yaml": playbook})
    assert releases.ship().outcome == (0, "DONE")

    rolled_back = releases("rollback")
    releases.stop_servers()
    restarted = releases.follow(releases("verify"))

    assert rolled_back.states == {"reload": "PASS", "schema": "PASS", "e2e": "PASS"}
    assert [change["path"] for change in rolled_back.step("schema")["changes"]] == ["new"]
    assert restarted.outcome == (0, "DONE")
    assert restarted["commit"] == first
    assert releases("run").outcome == (4, "HELD")


def test_a_rollback_by_one_step_uses_the_playbooks_rollback_command(releases, tmp_path):
    settings = releases.deployed_by_script("staging")
    back = f"touch {tmp_path}/used; ROLLPROOF_COMMIT=$ROLLPROOF_PREVIOUS_COMMIT; {settings['reload']}"
    first = releases.begin(environments={"staging": settings | {"rollback": back}})
    releases("deploy")
    releases.merge_by_hand("two")
    releases("deploy")

    assert releases("rollback")["commit"] == first
    assert (tmp_path / "used").exists()


def test_a_reload_that_will_not_be_provable_is_announced_before_the_merge(releases):
    settings = releases.deployed_by_script("staging")
    releases.begin(environments={"staging": settings})
    releases.branch("one")

    with running_in(releases, releases.checkout.path) as server:
        doctor = releases("doctor")
        waiting = releases("run")
        playbook = json.loads(releases.checkout.read("rollout.yaml"))
        playbook["environments"]["staging"]["probe"] = "true"
        releases.checkout.write("rollout.yaml", json.dumps(playbook))
        with_probe = releases("run")
        server.kill()

    assert doctor.item("checks", "reload (staging)")["code"] == "REVISION_UNPROVED"
    assert waiting.text.index("will not be provable") < waiting.text.index("PASS     port")
    assert "provable" not in with_probe.text


def test_settings_that_did_not_pass_are_not_taken_for_the_proved_ones(releases):
    call = {"tool": "hello", "arguments": {"note": "x"}, "expectText": "^x"}
    releases.begin(e2e={"calls": [call]})
    releases("deploy")
    bad = releases.environment("staging", env={"NOTES": "README.md"})
    releases.checkout.write("rollout.yaml", releases.playbook(environments={"staging": bad}, e2e={"calls": [call]}))
    assert releases("deploy").outcome == (1, "E2E_FAILED")
    releases.checkout.git("checkout", "rollout.yaml")

    drifted = releases("verify")

    assert drifted.outcome == (1, "REVISION_DRIFT")
    assert releases.follow(drifted).outcome == (0, "DONE")
    assert releases.add_note("y") == ["x", "x", "y"]


def test_verify_does_not_pass_a_commit_whose_deployment_failed(releases):
    releases.begin(e2e={"calls": [{"tool": "hello", "expectText": "hello"}]})
    releases.merge_by_hand("bad", {"tools/hello": "wrong"})
    releases("deploy")

    assert releases("verify", "--ref", "main").outcome == (1, "E2E_FAILED")


def test_verify_shows_no_secret_from_a_tools_answer(releases):
    settings = releases.environment("staging", env={"API_TOKEN": "a-declared-secret"})
    releases.begin(environments={"staging": settings}, e2e={"calls": [{"tool": "hello", "expectText": "hello"}]})
    Path(releases("deploy").step("reload")["folder"], "tools/hello").write_text("denied for a-declared-secret")

    failed = releases("verify", "--e2e")

    assert "denied for" in failed["summary"]
    assert "a-declared-secret" not in failed.text + json.dumps(failed.json)


def test_a_mistaken_requirement_that_was_tried_by_hand_erases_no_proof(releases):
    first = releases.begin()
    releases("deploy")
    releases.checkout.write(
        "rollout.yaml",
        releases.playbook(environments={"staging": releases.environment("staging")}, schema={"require": "misspelt"}),
    )
    assert releases("schema", "--env", "staging").exit_code == 1
    releases.checkout.git("checkout", "rollout.yaml")

    assert releases("verify").exit_code == 0
    releases.merge_by_hand("two")
    releases("deploy")
    assert releases("rollback")["commit"] == first


def test_choosing_the_good_commit_again_does_not_let_the_bad_one_back_in(releases):
    good = releases.begin()
    releases("deploy")
    releases.branch("bad")
    releases.ship()
    releases("rollback")

    assert releases("deploy", "--ref", good).exit_code == 0

    assert releases("deploy").outcome == (4, "HELD")
    assert releases("run").outcome == (4, "HELD")
    assert releases("status")["rolledBackIn"] == ["staging"]
    assert releases("list")["rollouts"][0]["rolledBackIn"] == ["staging"]
    releases.merge_by_hand("fix")
    assert releases("deploy").outcome == (0, "DONE")
    assert releases("run").outcome == (0, "DONE")


def test_an_environment_keeps_its_hold_and_its_data_when_its_port_changes(releases):
    releases.begin()
    releases("deploy")
    releases.merge_by_hand("bad")
    releases("deploy")
    releases("rollback")
    releases.add_note("first")

    def move_to(port_name):
        playbook = releases.playbook(environments={"staging": releases.environment(port_name)})
        releases.merge_by_hand(port_name, {"rollout.yaml": playbook})
        releases.checkout.sh("git pull -q upstream main")
        return releases("deploy")

    held = move_to("moved")
    assert held.outcome == (4, "HELD")
    assert releases.follow(held).outcome == (0, "DONE")
    assert releases.add_note("second", "moved") == ["first", "second"]
    assert len(releases.servers()) == 1

    assert releases("deploy").exit_code == 0
    back = move_to("staging")
    assert back.outcome == (0, "DONE")
    assert releases.add_note("third") == ["first", "second", "third"]
