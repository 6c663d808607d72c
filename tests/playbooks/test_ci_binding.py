"""`ci` against the GitHub stand-in: each way in which CI can look green and not be."""

import subprocess
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.forges import ci_verdict, waiting
from rollproof_playbooks.forges.ci_verdict import RequiredChecks
from rollproof_playbooks.forges.github import address, results, standalone, triggers
from rollproof_playbooks.forges.github.ci_replies import CheckRun, WorkflowRun
from rollproof_playbooks.forges.interface import CiResult, CiSnapshot, Conclusion, PullRequest, RequiredCheck, Timeouts
from rollproof_playbooks.progress import Progress
from tests.support.github.hub import ACTIONS, OWNER, REPOSITORY_ID
from tests.support.github.server import TOKEN, hang_up, refusal
from tests.support.processes import ROLLPROOF
from tests.support.projects import rollproof

OTHER_APP = {"id": 7, "slug": "other"}
GREEN = {"test": "success"}


@pytest.fixture
def head(github, project):
    """The head of pull request 1, which has no CI yet."""
    github.hub.on_head = lambda head: None
    project.checkout.commit("Add workflows", {".github/workflows/Slow.yml": "on: [push, pull_request]\n"})
    project.checkout.git("push", project.upstream.path, "change")
    github.hub.pulls_create("A change", "change", "main", False)
    return project.checkout.head


def judge_ci(github, timeout=0, settle=0, **required_checks):
    timeouts = Timeouts(timeout, settle)
    _, outcome = standalone.check_pull_request(
        github.api_url, "acme/widget", 1, None, RequiredChecks(**required_checks), timeouts, Progress()
    )
    return outcome


def run_ci(github, *flags, **variables):
    flags = ("--repo", "acme/widget", "--pr", 1, "--api-url", github.api_url, "--settle", "50ms", *flags)
    return rollproof("ci", *flags, cwd="/", **variables)


def runs(*workflows):
    return lambda hub, head: [hub.workflow(head, *arguments) for arguments in workflows]


def green_and(more):
    return lambda hub, head: (hub.workflow(head, "CI", GREEN), more(hub, head))


def protect(hub, context, app=None):
    checks = {"contexts": [context], "checks": [{"context": context, "app_id": app}]}
    hub.protection = {"required_status_checks": checks}


def required_workflow(hub, head, repository_id=REPOSITORY_ID):
    workflows = [{"path": ".github/workflows/Audit.yml", "repository_id": repository_id}]
    hub.rules.append({"type": "workflows", "parameters": {"workflows": workflows}})


def rerun(first, second, state):
    return lambda hub, head: hub.rerun(hub.workflow(head, "CI", first), second, state)


def reported_in_first_suite(name, *states):
    def arrange(hub, head):
        first = hub.workflow(head, "CI", {"test": "skipped"})
        hub.workflow(head, "CI", GREEN)
        for state in states:
            hub.job(first, name, state)

    return arrange


def reported_before_another_workflow_ran_again(hub, head):
    hub.job(hub.workflow(head, "Labels", {"label": "success"}), "Test Results", "failure")
    hub.workflow(head, "Labels", {"label": "success"})


CASES = {
    "a reporter's failure in the first suite": (reported_in_first_suite("Test Results", "failure"), "CI_FAILED"),
    "that, under a job's name": (reported_in_first_suite("test", "failure"), "CI_FAILED"),
    "that, and then its success": (reported_in_first_suite("Test Results", "failure", "success"), "CI_PASSED"),
    "that, in another workflow's suite": (reported_before_another_workflow_ran_again, "CI_FAILED"),
    "a failed run, superseded": (runs(("CI", {"test": "failure"}), ("CI", GREEN)), "CI_PASSED"),
    "a failed run, being superseded": (runs(("CI", {"test": "failure"}), ("CI", {}, "queued")), "CI_TIMEOUT"),
    "another app's idle suite, gone stale": (
        green_and(lambda hub, head: hub.suite(head, OTHER_APP, "stale")),
        "CI_PASSED",
    ),
    "our own workflow, for another repository's": (
        lambda hub, head: (required_workflow(hub, head, 99), hub.workflow(head, "Audit", GREEN)),
        "REQUIRED_CHECK_MISSING",
    ),
    "that repository's workflow": (
        lambda hub, head: (required_workflow(hub, head, 99), hub.workflow(head, "Audit", GREEN, from_ruleset=True)),
        "CI_PASSED",
    ),
    "green": (runs(("CI", GREEN)), "CI_PASSED"),
    "nothing, which the combined status calls pending": (runs(), "NOTHING_RAN"),
    "green on another commit": (lambda hub, head: hub.workflow("0" * 40, "CI", GREEN), "NOTHING_RAN"),
    "only skipped and neutral": (runs(("CI", {"a": "skipped", "b": "neutral"})), "NOTHING_RAN"),
    "skipped beside green": (runs(("CI", GREEN | {"deploy": "skipped"})), "CI_PASSED"),
    "still running": (runs(("CI", GREEN | {"slow": "in_progress"})), "CI_TIMEOUT"),
    "later jobs not made yet": (runs(("CI", GREEN, "in_progress")), "CI_TIMEOUT"),
    "cancelled": (runs(("CI", {"test": "cancelled"})), "CI_FAILED"),
    "timed out": (runs(("CI", {"test": "timed_out"}, "failure")), "CI_FAILED"),
    "a cancelled run, superseded": (runs(("CI", {"test (${{ os }})": "cancelled"}), ("CI", GREEN)), "CI_PASSED"),
    "a green run, superseded": (runs(("CI", GREEN), ("CI", {"test": "failure"})), "CI_FAILED"),
    "a green run, being superseded": (runs(("CI", GREEN), ("CI", {}, "queued")), "CI_TIMEOUT"),
    "a skipped run after a failure": (runs(("CI", {"test": "failure"}), ("CI", {"test": "skipped"})), "CI_FAILED"),
    "a skipped job after its failure": (
        runs(("CI", {"test": "failure"}), ("CI", {"test": "skipped", "label": "success"})),
        "CI_FAILED",
    ),
    "a skipped matrix after its failure": (
        runs(("CI", {"test (3.11)": "failure"}), ("CI", {"test (${{ matrix.python }})": "skipped", "lint": "success"})),
        "CI_FAILED",
    ),
    "an older run, run again to red": (
        lambda hub, head: hub.rerun(
            runs(("CI", {"test": "cancelled"}), ("CI", GREEN))(hub, head)[0], {"test": "failure"}, "failure"
        ),
        "CI_FAILED",
    ),
    "another app at work": (green_and(lambda hub, head: hub.suite(head, OTHER_APP, "in_progress")), "CI_TIMEOUT"),
    "one job name in two workflows": (runs(("A", {"test": "failure"}), ("B", GREEN)), "CI_FAILED"),
    "one workflow for two events": (runs(("CI", {"test": "failure"}), ("CI", GREEN, None, "push")), "CI_FAILED"),
    "rerun to green": (rerun({"test": "failure"}, GREEN, "success"), "CI_PASSED"),
    "rerun to red": (rerun(GREEN, {"test": "failure"}, "failure"), "CI_FAILED"),
    "rerun with no jobs yet": (rerun({"test": "failure"}, {}, "queued"), "CI_TIMEOUT"),
    "a fork's run awaits approval": (runs(("CI", GREEN), ("B", {}, "action_required")), "CI_AWAITS_APPROVAL"),
    "a workflow that could not start": (runs(("CI", GREEN), ("B", {}, "startup_failure")), "CI_FAILED"),
    "an unknown conclusion": (runs(("CI", GREEN), ("B", {}, "stale")), "CI_UNKNOWN"),
    "an empty suite of Actions": (green_and(lambda hub, head: hub.suite(head, ACTIONS, "queued")), "CI_TIMEOUT"),
    "another app's idle suite": (green_and(lambda hub, head: hub.suite(head, OTHER_APP, "queued")), "CI_PASSED"),
    "another app's failure": (
        green_and(lambda hub, head: hub.job(hub.suite(head, OTHER_APP, "failure"), "test", "failure")),
        "CI_FAILED",
    ),
    "a status alone": (lambda hub, head: hub.status(head, "build", "success"), "CI_PASSED"),
    "a status in error": (green_and(lambda hub, head: hub.status(head, "build", "error")), "CI_FAILED"),
    "a pending status": (green_and(lambda hub, head: hub.status(head, "build", "pending")), "CI_TIMEOUT"),
    "protection wants more": (green_and(lambda hub, head: protect(hub, "audit")), "REQUIRED_CHECK_MISSING"),
    "a ruleset wants more": (green_and(lambda hub, head: hub.require("audit")), "REQUIRED_CHECK_MISSING"),
    "a ruleset wants a workflow": (green_and(required_workflow), "REQUIRED_CHECK_MISSING"),
    "and gets it": (lambda hub, head: (required_workflow(hub, head), hub.workflow(head, "Audit", GREEN)), "CI_PASSED"),
    "required of the app that ran it": (green_and(lambda hub, head: protect(hub, "test", 15368)), "CI_PASSED"),
    "required of any app": (green_and(lambda hub, head: protect(hub, "test", -1)), "CI_PASSED"),
    "required of another app": (
        green_and(lambda hub, head: hub.require({"context": "test", "integration_id": 7})),
        "REQUIRED_CHECK_MISSING",
    ),
    "a person's status for an app's check": (
        lambda hub, head: (protect(hub, "build", 7), hub.status(head, "build", "success")),
        "REQUIRED_CHECK_MISSING",
    ),
    "that app's status": (
        lambda hub, head: (protect(hub, "build", 7), hub.status(head, "build", "success", app=7)),
        "CI_PASSED",
    ),
    "required, and skipped on drafts": (
        lambda hub, head: (hub.require("e2e"), hub.workflow(head, "CI", GREEN | {"e2e": "skipped"})),
        "REQUIRED_CHECK_SKIPPED",
    ),
    "a workflow that must run has not begun": (
        green_and(lambda hub, head: hub.workflow_files.append(".github/workflows/Slow.yml")),
        "CI_TIMEOUT",
    ),
    "a workflow that this head lacks": (
        green_and(lambda hub, head: hub.workflow_files.append(".github/workflows/Gone.yml")),
        "CI_PASSED",
    ),
}


def test_each_state_of_ci_gets_its_code(github, head):
    codes = {}
    for name, (arrange, _) in CASES.items():
        hub = github.hub
        for state in (
            hub.check_runs,
            hub.suites,
            hub.runs,
            hub.statuses,
            hub.rules,
            hub.workflow_files,
            hub.protection,
        ):
            state.clear()
        arrange(hub, head)
        codes[name] = judge_ci(github).code
    assert codes == {name: code for name, (_, code) in CASES.items()}


def test_every_page_of_every_list_is_read(github, head):
    github.page_size = 2
    for name in "ABCDE":
        github.hub.workflow(head, name, {f"{name}1": "success", f"{name}2": "success"})
        github.hub.status(head, name, "success")
        github.hub.require(name)
    outcome = judge_ci(github)
    assert outcome.code == "CI_PASSED"
    assert len(outcome.details.results) == 15
    assert outcome.details.required == tuple("ABCDE")
    github.hub.check_runs[0]["conclusion"] = "failure"
    assert judge_ci(github).code == "CI_FAILED"


def test_a_result_that_slips_between_two_pages_is_not_missed(github, head):
    github.page_size = 2
    suite = github.hub.workflow(head, "CI", dict.fromkeys("abc", "success"))
    github.before["checks_list_for_ref"] += [None, None, None, lambda: github.hub.job(suite, "late", "failure")]
    assert judge_ci(github).code == "CI_FAILED"


def test_a_quick_check_is_not_taken_for_all_of_ci(github, head):
    github.hub.workflow(head, "Lint", {"lint": "success"})
    github.hub.check_runs[0]["started_at"] = "2020-01-01T00:00:00Z"
    github.before["checks_list_for_ref"] += [None, None, lambda: github.hub.workflow(head, "Slow", {"test": "failure"})]
    assert judge_ci(github, timeout=20, settle=4).code == "CI_FAILED"


def test_ci_waits_and_an_unchanged_poll_costs_no_rate_limit(github, head):
    suite = github.hub.workflow(head, "CI", {"test": "in_progress"})
    marks = []
    events = [lambda: marks.append(len(github.requests))] * 3 + [lambda: github.hub.rerun(suite, GREEN, "success")]
    github.before["repos_get_branch"] += events
    answer = run_ci(github)
    assert answer.outcome == (0, "CI_PASSED")
    assert answer["head"] == head
    assert answer["base"] == github.hub.upstream.head
    assert {status for _, status in github.requests[marks[1] : marks[2]]} == {304}
    assert [line.split()[0] for line in answer.text.splitlines()] == ["pending", "pending", "PASS", "PASS"]


def test_a_head_that_moves_meanwhile_is_no_pass(github, head, project):
    github.hub.workflow(head, "CI", GREEN)
    project.checkout.commit("More", {"more": "x"})
    assert run_ci(github, "--head", project.checkout.head).outcome == (1, "HEAD_MOVED")
    github.after["repos_get_branch"].append(lambda: project.checkout.git("push", project.upstream.path, "change"))
    assert run_ci(github).outcome == (1, "HEAD_MOVED")


def test_a_conflicted_pull_request_is_no_pass(github, head, project):
    github.hub.workflow(head, "CI", GREEN, event="push")
    project.move_upstream({"src/feature.txt": "theirs\n"})
    assert judge_ci(github).code == "PR_CONFLICTED"


def test_the_user_can_require_more_and_allow_a_skip(github, head):
    github.hub.workflow(head, "CI", GREEN | {"docs": "skipped"})
    assert judge_ci(github, required=["docs"]).code == "REQUIRED_CHECK_SKIPPED"
    assert run_ci(github, "--require", "test, docs", "--allow-skipped", "docs")["skipped"] == ["docs"]


def test_an_ignored_check_neither_fails_nor_proves_and_cannot_be_a_required_one(github, head):
    github.hub.status(head, "Vercel", "failure")
    github.hub.status(head, "tide", "pending")
    github.hub.status(head, "label", "success")
    ignored = ("Vercel", "tide", "label")
    assert judge_ci(github, ignored=ignored).code == "NOTHING_RAN"

    github.hub.workflow(head, "CI", GREEN | {"flaky": "failure"})
    assert judge_ci(github, ignored=ignored).code == "CI_FAILED"
    assert run_ci(github, "--ignore-checks", "Vercel,tide,flaky")["ignored"] == ["Vercel", "flaky", "tide"]
    assert judge_ci(github, ignored=(*ignored, "flaky")).code == "CI_PASSED"

    github.hub.require("flaky")
    assert judge_ci(github, ignored=(*ignored, "flaky")).code == "REQUIRED_CHECK_IGNORED"


def test_the_jobs_that_follow_an_ignored_one_are_waited_for(github, head):
    github.hub.workflow(head, "CI", GREEN | {"prepare": "in_progress"})

    assert judge_ci(github, ignored=["prepare"]).code == "CI_TIMEOUT"


def test_a_job_of_actions_waits_for_the_other_jobs_and_not_for_itself(github, head, monkeypatch):
    suite = github.hub.workflow(head, "CI", {"The gate": "in_progress"})
    github.hub.require("The gate")
    monkeypatch.setenv("GITHUB_RUN_ID", str(github.hub.runs[0]["id"]))
    assert judge_ci(github).code == "NOTHING_RAN"

    for state, code in [("in_progress", "CI_TIMEOUT"), ("failure", "CI_FAILED"), ("success", "CI_PASSED")]:
        github.hub.job(suite, "test", state)
        assert judge_ci(github).code == code


def test_a_workflow_is_read_as_it_is_after_the_merge(github, head, project):
    hub = github.hub
    hub.workflow(head, "CI", GREEN)
    hub.workflow_files.append(".github/workflows/New.yml")
    project.move_upstream({".github/workflows/New.yml": "on: pull_request\n"})
    assert judge_ci(github).code == "CI_TIMEOUT"

    project.move_upstream({".github/workflows/New.yml": "on: {pull_request: {paths: [docs/**]}}\n"})
    assert judge_ci(github).code == "CI_PASSED"

    hub.workflow_files.append(".github/workflows/Slow.yml")
    hub.pulls[0].state = "closed"
    assert judge_ci(github).code == "CI_TIMEOUT"


def test_without_a_token_the_polls_are_few(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))

    assert list(waiting.poll_forge(Timeouts(polls_rarely=True), 480)) == [0, 30, 60, 120, 240, 480]


def test_errors_and_rate_limits_are_waited_out(github, head):
    github.hub.workflow(head, "CI", GREEN)
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) - 1}
    github.before["pulls_get"] += [refusal(502), hang_up, refusal(429, "", {"Retry-After": 1}), refusal(403, "", spent)]
    github.before["repos_get_branch_rules"].append(refusal(403, "Upgrade to GitHub Pro to enable this feature."))
    assert judge_ci(github, timeout=20).code == "CI_PASSED"


@pytest.mark.parametrize(
    ("operation", "answer", "code"),
    [
        ("pulls_get", refusal(403, "You have exceeded a secondary rate limit"), "RATE_LIMITED"),
        ("pulls_get", refusal(404), "FORGE_NOT_FOUND"),
        ("checks_list_for_ref", refusal(404), "FORGE_NOT_FOUND"),
        ("repos_get_branch_rules", refusal(403, "Resource not accessible"), "TOKEN_UNDER_SCOPED"),
        ("actions_list_workflow_runs_for_repo", refusal(403, "Resource not accessible"), "TOKEN_UNDER_SCOPED"),
    ],
)
def test_what_cannot_be_read_is_unknown(github, head, operation, answer, code):
    github.hub.workflow(head, "CI", GREEN)
    github.before[operation].append(answer)
    with pytest.raises(RollproofError) as caught:
        judge_ci(github)
    assert caught.value.code == code
    assert caught.value.verdict == "UNKNOWN"


def test_a_token_is_found_or_named_and_never_shown(github, head, tmp_path):
    github.hub.workflow(head, "CI", GREEN)
    assert run_ci(github, GH_TOKEN="", PATH=str(tmp_path)).outcome == (3, "NO_TOKEN")
    for token in ("an-expired-one", "two\nlines-of-it"):
        answer = run_ci(github, GH_TOKEN=token)
        assert answer.outcome == (3, "TOKEN_REJECTED")
        assert "GH_TOKEN" in answer.text
        assert token[-7:] not in answer.text
    assert run_ci(github, GH_TOKEN="", GITHUB_TOKEN=f"{TOKEN}\n", GITHUB_JWT_TOKEN="other").exit_code == 0
    (tmp_path / "gh").write_text(f'#!/bin/sh\n[ "$4" = 127.0.0.1:{github.server_port} ] && echo {TOKEN}\n')
    (tmp_path / "gh").chmod(0o755)
    assert run_ci(github, GH_TOKEN="", PATH=str(tmp_path)).exit_code == 0


@pytest.mark.parametrize("flags", [("--repo", "acme/.."), ("--pr", "one"), ("--head", "abc1234")])
def test_a_bad_call_reaches_no_server(github, flags):
    called = {"--repo": "acme/widget", "--pr": "1", "--api-url": github.api_url} | dict([flags])
    answer = rollproof("ci", *(word for pair in called.items() for word in pair))
    assert answer.outcome == (2, "BAD_CALL")
    assert flags[0] in answer.text
    assert github.requests == []


def test_a_checks_name_cannot_drive_the_terminal(github, head):
    github.hub.workflow(head, "CI", {"\033[2J[bold]test": "success"})
    argv = [ROLLPROOF, "ci", "--repo", f"{OWNER}/widget", "--pr", "1", "--api-url", github.api_url, "--settle", "50ms"]
    shown = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    assert "[bold]test" in shown
    assert "\033" not in shown


@pytest.mark.parametrize(
    ("on", "runs"),
    [
        ("pull_request", True),
        ("{pull_request: , push: }", True),
        ("{pull_request: {branches: [main], types: [opened, synchronize, labeled]}}", True),
        ("{pull_request: {branches: [dev]}}", False),
        ("{pull_request: {branches: [main, '!ma*']}}", False),
        ("{pull_request: {paths: [docs]}}", False),
        ("{pull_request: {types: [closed]}}", False),
        ("[push, schedule]", False),
        ("[", False),
        ("{pull_request: text}", False),
        ("{push: }", False),
        ("", False),
    ],
)
def test_which_workflows_are_sure_to_run(on, runs):
    assert triggers.always_runs(f"on: {on}\n".encode(), "main") is runs


@pytest.mark.parametrize(
    ("url", "host", "repo"),
    [
        ("git@github.com:acme/widget.git", "github.com", "acme/widget"),
        ("github-work:acme/widget", "github-work", "acme/widget"),
        ("ssh://git@code.example:2222/acme/widget.js.git/", "code.example", "acme/widget.js"),
        ("https://name@code.example/acme/widget", "code.example", "acme/widget"),
        ("/srv/acme/widget.git", None, None),
    ],
)
def test_a_remotes_url_names_its_repository(url, host, repo):
    assert address.parse_remote_url(url) == (host, repo)
    assert address.is_public_host(host) == ("github" in url)


_PULL = PullRequest(1, "", "head", False, "", None)
_RESULTS = st.builds(CiResult, st.sampled_from("ab"), st.sampled_from(["head", "other"]), st.sampled_from(Conclusion))


@given(st.lists(_RESULTS, max_size=5), st.sets(st.sampled_from("abc")), st.sampled_from([True, False, None]))
def test_only_successes_for_this_head_make_a_pass(ci_results, required, mergeable):
    ci = CiSnapshot(tuple(ci_results), tuple(map(RequiredCheck, required)), replace(_PULL, mergeable=mergeable))
    counted = [result for result in ci_results if result.head == "head" and result.conclusion is not Conclusion.SKIPPED]
    all_succeeded = {result.conclusion for result in counted} == {Conclusion.SUCCESS}
    is_green = all_succeeded and required <= {result.name for result in counted}
    assert (ci_verdict.judge("head", ci, RequiredChecks()).verdict == "PASS") == bool(is_green and mergeable)


def test_a_conclusion_that_github_adds_later_is_unknown():
    run = {"id": 1, "head_sha": "head", "status": "completed", "conclusion": "success"}
    listed = results.CiListings(
        check_runs=[CheckRun(**run | {"name": "test", "conclusion": "postponed"})], workflow_runs=[WorkflowRun(**run)]
    )
    assert (
        ci_verdict.judge(
            "head", CiSnapshot(tuple(results.collect_results("head", listed)), (), _PULL), RequiredChecks()
        ).code
        == "CI_UNKNOWN"
    )
