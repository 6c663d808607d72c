"""`deploy`: which commits may go where, and through which gates."""

import json
from pathlib import Path

import pytest

from tests.support.processes import is_listening
from tests.support.projects import Project, typing
from tests.support.releases import SERVER, Releases


@pytest.fixture
def promoted(releases):
    """Staging, and after it production with approval."""
    production = releases.environment("production", after="staging", approval=True)
    releases.begin(environments={"staging": releases.environment("staging"), "production": production})
    return releases


def approve_and_deploy(releases, *flags):
    return releases.follow(releases.follow(releases("deploy", *flags)))


def test_the_checks_run_once_for_a_tree_and_a_failure_deploys_nothing(releases, tmp_path):
    environments = {name: releases.environment(name) for name in ("staging", "production")}
    releases.begin(environments=environments, checks={"unit": f"echo ran >> {tmp_path}/log; test ! -e broken"})
    passed = releases("deploy")
    releases.merge_by_hand("bad", {"broken": "x", "tools/bad": "x"})

    failed = releases("deploy")

    assert [entry["verdict"] for entry in passed["environments"]] == ["PASS", "PASS"]
    assert failed.outcome == (1, "CHECK_FAILED")
    assert (tmp_path / "log").read_text() == "ran\nran\n"
    assert releases.tools() == ["hello"]
    assert releases("verify").exit_code == 0


def test_a_commit_whose_ci_failed_is_not_deployed(releases):
    releases.begin(checks={"only in a worktree": "test -f .git"})
    releases.branch("one")
    assert releases("run").outcome == (1, "CI_FAILED")
    releases.upstream.git("update-ref", "refs/heads/main", "rollproof/one-onto-main")

    refused = releases("deploy")

    assert refused.outcome == (1, "CI_FAILED")
    assert refused.step("check")["code"] == "CHECKS_REUSED"
    assert not is_listening(releases.ports["staging"])


def test_bad_input_changes_nothing_that_is_serving(releases):
    first = releases.begin()
    second = releases.merge_by_hand("two")
    serving = releases("deploy")
    unmerged = releases.branch("local")
    releases.project.maintainer.sh(
        f"git checkout -qb side; git commit -q --allow-empty -m side; git checkout -q main; "
        f"git merge -q --no-ff side -m Merge; git push -q {releases.upstream.path} main"
    )
    side = releases.project.maintainer.git("rev-parse", "side")

    assert releases("deploy", "--env", "misspelt").outcome == (2, "UNKNOWN_ENVIRONMENT")
    assert releases("deploy", "--ref", "misspelt").outcome == (2, "UNKNOWN_REF")
    assert releases("deploy", "--ref", unmerged).outcome == (2, "NOT_ON_UPSTREAM")
    assert releases("deploy", "--ref", side).outcome == (2, "NOT_ON_UPSTREAM")
    assert releases("deploy", "--ref", first).outcome == (1, "OLDER_REVISION")
    assert releases("rollback").outcome == (2, "NO_PREVIOUS")
    assert releases("rollback", "--to", first).outcome == (2, "NEVER_PROVED")
    assert releases("approve", "--env", "staging").outcome == (2, "NOTHING_TO_APPROVE")
    unchanged = releases("deploy", "--ref", second)
    assert unchanged.outcome == (0, "VERIFIED")
    assert unchanged.records() == serving.records()
    assert [server.pid for server in releases.servers()] == [serving.step("reload")["pid"]]


def test_a_ref_is_found_upstream_and_the_branchs_name_means_upstreams(releases):
    releases.begin()
    tagged = releases.merge_by_hand("one")
    releases.upstream.git("tag", "v1", tagged)
    tip = releases.merge_by_hand("two")

    assert releases("deploy", "--ref", "v1")["commit"] == tagged
    assert releases("deploy", "--ref", "main")["commit"] == tip


def test_only_a_commit_that_passed_in_staging_may_go_on(promoted):
    skipping = promoted("deploy", "--env", "production")
    assert skipping.outcome == (3, "NOT_PROMOTED")
    assert promoted.follow(skipping).outcome == (0, "DONE")
    withdrawn = promoted.merge_by_hand("one")
    promoted("deploy", "--env", "staging")
    promoted("rollback", "--env", "staging")

    assert promoted("deploy", "--env", "production", "--ref", withdrawn).outcome == (3, "NOT_PROMOTED")


def test_an_approval_is_for_one_commit_one_definition_and_one_deployment(promoted):
    first = approve_and_deploy(promoted)
    promoted.merge_by_hand("two")
    waiting = promoted("deploy")
    with typing(first["commit"]) as terminal:
        assert promoted("approve", "--env", "production", stdin=terminal).outcome == (4, "NOT_CONFIRMED")
    assert promoted("approve", "--env", "production").outcome == (4, "NO_TERMINAL")
    assert promoted("approve", "--env", "production", ROLLPROOF_MARK="x").outcome == (2, "MARKED_CALLER")
    assert "Add two" in promoted.follow(waiting).text
    third = promoted.merge_by_hand("three")
    waiting = promoted("deploy")
    assert waiting.outcome == (4, "WAITING")
    promoted.follow(waiting)
    playbook = json.loads(promoted.checkout.read("rollout.yaml"))
    playbook["environments"]["production"]["env"] = {"CHANGED": "1"}
    promoted.checkout.write("rollout.yaml", json.dumps(playbook))
    assert approve_and_deploy(promoted)["commit"] == third
    promoted("rollback", "--env", "production")

    assert promoted("deploy", "--env", "production", "--ref", third).outcome == (4, "WAITING")
    assert promoted.tools("production") == ["hello"]


@pytest.mark.parametrize("new_name", ["production", "live"])
def test_a_change_that_removes_a_gate_still_has_to_pass_it(promoted, new_name):
    ungated = {"staging": promoted.environment("staging"), new_name: promoted.environment("production")}
    promoted.branch("ungate", {"rollout.yaml": promoted.playbook(environments=ungated)})

    assert promoted("deploy", "--env", new_name).outcome == (3, "NOT_PROMOTED")
    waiting = promoted.ship()

    assert waiting.outcome == (4, "WAITING")
    assert waiting["environment"] == new_name
    assert "playbook: removes environments.production.approval" in waiting.step("review")["review"]["leftOut"]
    assert promoted("deploy").outcome == (4, "WAITING")
    assert promoted.follow(promoted.follow(waiting)).outcome == (0, "DONE")
    promoted.merge_by_hand("later")
    assert promoted("deploy").outcome == (0, "DONE")


def test_each_environment_is_compared_with_its_own_earlier_surface(releases):
    staging = releases.environment("staging", schema={"allowBreaking": "old"})
    production = releases.environment("production", rollback="previous")
    releases.begin({"tools/old": "x"}, environments={"staging": staging, "production": production})
    releases("deploy")
    releases("runtime.stop", "--env", "production")
    releases.merge_by_hand("drop", {"tools/old": None})

    answer = releases("deploy")

    assert [entry["code"] for entry in answer["environments"]] == ["DONE", "ROLLED_BACK"]
    assert releases("deploy", "--env", "production").exit_code == 1


def test_a_break_that_was_left_running_is_not_hidden_by_the_next_commit(releases):
    releases.begin({"tools/old": "x"})
    releases("deploy")
    releases.merge_by_hand("drop", {"tools/old": None, "tools/new": "x"})
    assert releases("deploy").outcome == (1, "SCHEMA_BREAKING")
    assert releases("verify").outcome == (1, "REVISION_DRIFT")
    releases.merge_by_hand("unrelated", {"README.md": "x\n"})
    assert releases("deploy").outcome == (1, "SCHEMA_BREAKING")
    releases.merge_by_hand("revert", {"tools/old": "x", "tools/new": None})

    assert releases("deploy").outcome == (0, "DONE")


def test_an_environment_serves_its_own_branch(releases):
    stable = releases.environment("stable", branch="release-1")
    releases.begin(environments={"staging": releases.environment("staging"), "stable": stable})
    releases.upstream.git("branch", "release-1", "main")
    releases.branch("fix")

    backport = releases.ship("--onto", "release-1")

    assert [entry["name"] for entry in backport["environments"]] == ["stable"]
    assert releases("deploy").exit_code == 0
    assert releases.tools("stable") == ["fix", "hello"]
    assert releases.tools("staging") == ["hello"]


def test_a_step_by_hand_rolls_back_nothing_that_has_passed(releases, tmp_path):
    calls = [{"tool": "hello", "expectText": "hello"}]
    releases.begin(environments={"staging": releases.environment("staging", rollback="previous")}, e2e={"calls": calls})
    releases("deploy")
    releases.branch("one")
    shipped = releases.ship()
    Path(shipped.step("reload")["folder"], "tools/hello").write_text("changed under the server")

    assert releases("e2e").outcome == (1, "E2E_FAILED")
    assert releases("e2e", "--env", "staging").outcome == (1, "E2E_FAILED")
    assert releases("run").outcome == (1, "E2E_FAILED")
    assert [server.pid for server in releases.servers()] == [shipped.step("reload")["pid"]]


def test_a_refusal_or_a_later_deployment_leaves_earlier_evidence_as_it_was(releases):
    releases.begin()
    releases.branch("one")
    first = releases.ship()
    records = first.records()
    releases.branch("two")
    releases.ship()

    assert releases("reload", "--source", "one").outcome == (1, "OLDER_REVISION")
    assert releases("schema", "--source", "one").outcome == (3, "INSTANCE_CHANGED")
    assert releases("run", "--source", "one").exit_code == 0
    assert releases("rollback").exit_code == 0
    assert releases("evidence.report", "--source", "one").exit_code == 0
    assert releases("evidence.report", "--source", "two").exit_code == 0
    assert first.records() == records


def test_another_project_on_the_same_port_is_not_taken_for_this_one(releases, tmp_path):
    releases.begin()
    releases("deploy")
    releases.add_note("ours")
    (tmp_path / "other").mkdir()
    other = Releases(Project.create(tmp_path / "other"))
    other.ports = releases.ports
    other.begin({"tools/hello": "another", "tools/theirs": "x"})
    assert other("verify").outcome == (1, "REVISION_DRIFT")
    assert other("deploy").outcome == (3, "UNKNOWN_REVISION")
    other("runtime.stop")

    deployed = other("deploy")

    assert deployed.outcome == (0, "DONE")
    assert other.add_note("theirs") == ["theirs"]
    assert releases("verify").outcome == (1, "REVISION_DRIFT")
    assert "ours\n" in [path.read_text() for path in tmp_path.glob("rollproof-home/data/served/*/data/*/notes.db")]


def test_the_report_of_a_deployment_can_be_read_elsewhere(promoted, tmp_path):
    deployed = approve_and_deploy(promoted)
    promoted("evidence.export", "--env", "production", "--out", tmp_path / "production.zip")

    report = promoted(
        "evidence.report", "--dir", tmp_path / "production.zip", "--out", tmp_path / "a.html", cwd=tmp_path
    )

    assert report.outcome == (0, "PASS")
    assert report["environment"] == "production"
    assert report["commit"] == deployed["commit"]
    assert [step["text"] for step in report["steps"]] == ["check", "approve", "reload", "schema"]
    assert deployed["commit"] in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("result", "outcome"), [("failure", (1, "CI_FAILED")), ("success", (0, "DONE")), (None, (0, "DONE"))]
)
def test_on_github_a_commits_own_ci_is_bound_and_a_pull_requests_rules_are_not(releases, github, result, outcome):
    commit = releases.begin(forge=github.forge)
    github.hub.require("only on pull requests")
    if result:
        github.hub.workflow(commit, "CI", {"test": result}, event="push")

    answer = releases("deploy")

    assert answer.outcome == outcome
    assert (answer.step("ci")["code"] == "LEFT_OUT") == (result is None)


def test_on_github_a_rebased_change_still_passes_the_gate_that_its_first_commit_removes(releases, github):
    forge = github.forge | {"method": "rebase"}
    releases.begin(forge=forge, environments={"staging": releases.environment("staging", approval=True)})
    releases.branch(
        "ungate",
        {"rollout.yaml": releases.playbook(forge=forge, environments={"staging": releases.environment("staging")})},
    )
    releases.checkout.commit("A second commit", {"more": "x"})

    waiting = releases.ship()

    assert waiting.outcome == (4, "WAITING")
    assert waiting["environment"] == "staging"


@pytest.mark.parametrize("has_history", [False, True])
def test_a_change_of_several_commits_does_not_drop_its_gates(promoted, has_history):
    if has_history:
        approve_and_deploy(promoted)
    ungated = {name: promoted.environment(name) for name in ("staging", "production")}
    promoted.branch("ungate", {"rollout.yaml": promoted.playbook(environments=ungated)})
    promoted.checkout.commit("Crash", {"crash": "x"})
    assert promoted.ship().outcome == (1, "START_FAILED")

    assert promoted("deploy", "--env", "production").outcome == (3, "NOT_PROMOTED")


def test_a_gated_environment_under_a_new_name_and_a_new_endpoint_needs_approval(promoted):
    renamed = {"staging": promoted.environment("staging"), "live": promoted.environment("live")}
    promoted.branch("rename", {"rollout.yaml": promoted.playbook(environments=renamed)})

    waiting = promoted.ship()

    assert waiting.outcome == (4, "WAITING")
    assert waiting["environment"] == "live"


def test_two_packages_on_one_port_are_not_taken_for_each_other(releases):
    playbook = releases.playbook(environments={"staging": releases.environment("staging")})
    files = {"server.py": SERVER, "tools/hello": "x", "rollout.yaml": playbook}
    releases.begin({f"{package}/{name}": text for package in "ab" for name, text in files.items()})
    releases("deploy", cwd=releases.checkout.path / "a")

    assert releases("verify", cwd=releases.checkout.path / "b").outcome == (1, "REVISION_DRIFT")
    assert releases("deploy", cwd=releases.checkout.path / "b").outcome == (3, "UNKNOWN_REVISION")
    assert releases("verify", cwd=releases.checkout.path / "a").exit_code == 0
