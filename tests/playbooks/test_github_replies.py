"""A malformed reply from GitHub is BAD_REPLY, a bug in Rollproof is not, and the debug log shows each request."""

import json

import httpx2
import pytest

from rollproof_evidence import redaction
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.forges.ci_verdict import RequiredChecks
from rollproof_playbooks.forges.github import (
    access,
    errors,
    merging,
    results,
    reviews,
    rules,
    standalone,
    token,
    triggers,
)
from rollproof_playbooks.forges.github.api import GitHubApi
from rollproof_playbooks.forges.github.replies import PullRequestReply
from rollproof_playbooks.forges.interface import Timeouts
from rollproof_playbooks.progress import Progress
from tests.support.github.hub import RefusalError
from tests.support.github.server import TOKEN, hang_up, refusal
from tests.support.projects import rollproof

WORKFLOW = ".github/workflows/Manual.yml"


@pytest.fixture
def api(github, project):
    """A client for pull request 1, which has green CI, an approval, and a workflow file that is read."""
    project.checkout.commit("Add a workflow", {WORKFLOW: "on: workflow_dispatch\n"})
    project.checkout.git("push", project.upstream.path, "change")
    github.hub.workflow_files.append(WORKFLOW)
    github.hub.pulls_create("A change", "change", "main", False)
    github.hub.review("maintainer", "APPROVED", project.checkout.head)
    return GitHubApi(github.api_url, "acme/widget", token.require_token(github.api_url), 0, print)


def read_pull(api):
    return api.get("pulls.get", PullRequestReply, pull_number=1)


def read_node_id(api):
    return api.get_node_id(1)


def judge_ci(api):
    _, outcome = standalone.check_pull_request(api.url, api.repo, 1, None, RequiredChecks(), Timeouts(), Progress())
    return outcome


def read_reviews(api):
    pull = read_pull(api)
    return reviews.read_reviews(api, pull, pull.head.sha)


def merge(api):
    merger = merging.PullRequestMerger(api, lambda: read_pull(api), Timeouts())
    merger.merge(read_pull(api).head.sha, None)


def ask_queue(api):
    return merging.PullRequestMerger(api, lambda: read_pull(api), Timeouts()).is_queued()


@pytest.mark.parametrize(
    ("action", "operation", "reply", "field"),
    [
        (judge_ci, "pulls_get", {"number": 1, "state": "open"}, "head"),
        (judge_ci, "checks_list_for_ref", {"total_count": 0}, "check_runs"),
        (judge_ci, "checks_list_for_ref", {"check_runs": [{"id": 1}]}, "check_runs.0.head_sha"),
        (judge_ci, "checks_list_suites_for_ref", [], "the whole reply"),
        (judge_ci, "repos_get_combined_status_for_ref", {"statuses": [], "total_count": "many"}, "total_count"),
        (judge_ci, "actions_list_workflow_runs_for_repo", {"workflow_runs": 3}, "workflow_runs"),
        (judge_ci, "actions_list_repo_workflows", {"workflows": [{"id": 1, "state": "active"}]}, "workflows.0.path"),
        (judge_ci, "repos_get_content", {"content": "a"}, "content"),
        (judge_ci, "repos_get_branch", {"protection": "on"}, "protection"),
        (judge_ci, "repos_get_branch_rules", [{"type": "x", "parameters": {"workflows": [{}]}}], "workflows.0.path"),
        (read_node_id, "pulls_get", {"number": 1}, "node_id"),
        (read_reviews, "pulls_list_reviews", {"reviews": []}, "the whole reply"),
        (read_reviews, "repos_get_collaborator_permission_level", {}, "permission"),
        (merging.may_merge, "repos_get", {"permissions": ["push"]}, "permissions"),
        (merge, "pulls_merge_async", {"status": "pending"}, "details.uuid"),
        (merge, "pulls_get_merge_async_result", {"status": "failed"}, "details.message"),
        (ask_queue, "graphql", {"data": {"node": None}}, "data.node.isInMergeQueue"),
        (ask_queue, "graphql", {"errors": ["no"]}, "errors.0"),
    ],
)
def test_a_malformed_reply_is_bad_reply_and_the_field_is_named(github, api, action, operation, reply, field):
    github.hub.rules.append({"type": "merge_queue"})
    github.raw_replies[operation] = json.dumps(reply).encode()

    with pytest.raises(UnobservableError) as caught:
        action(api)

    assert caught.value.code == "BAD_REPLY"
    assert field in caught.value.message


def test_a_pull_requests_node_id_is_read(api):
    node_id = read_node_id(api)

    assert node_id == "PR_1"


def test_a_reply_that_is_not_json_is_bad_reply(github, api):
    github.raw_replies["pulls_get"] = b"<html>"

    with pytest.raises(UnobservableError) as caught:
        read_pull(api)

    assert caught.value.code == "BAD_REPLY"


def test_optional_fields_may_be_absent_or_null(github, api):
    replies = {
        "checks_list_suites_for_ref": {"check_suites": None, "total_count": None},
        "repos_get_combined_status_for_ref": {"statuses": []},
        "repos_get_branch": {"protection": {"required_status_checks": {"checks": None, "contexts": None}}},
        "repos_get_branch_rules": [
            {"type": "deletion", "parameters": None},
            {"type": "pull_request", "parameters": {"allowed_merge_methods": None}},
        ],
        "repos_get": {"permissions": None},
    }
    github.raw_replies = {operation: json.dumps(reply).encode() for operation, reply in replies.items()}

    outcome = judge_ci(api)
    may_merge = merging.may_merge(api)

    assert outcome.code == "CI_PASSED"
    assert may_merge is True


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"<html>", "Bad Request."),
        (b"[]", "Bad Request."),
        (b'{"details": {"message": "No"}}', "No."),
        (b'{"message": "No", "details": "x", "errors": [{"message": "One."}, "Two"]}', "No. One. Two."),
    ],
)
def test_a_refusal_stays_a_refusal_whatever_its_body(github, api, body, reason):
    github.before["pulls_get"].append(refusal(400))
    github.raw_replies["pulls_get"] = body

    with pytest.raises(UnobservableError) as caught:
        read_pull(api)

    assert caught.value.code == "FORGE_REFUSED"
    assert caught.value.reason == reason


@pytest.mark.parametrize("error_type", [TypeError, KeyError])
@pytest.mark.parametrize(
    ("action", "owner", "name"),
    [
        (judge_ci, results, "collect_results"),
        (judge_ci, triggers, "_as_list"),
        (judge_ci, PullRequestReply, "to_pull_request"),
        (read_reviews, reviews, "ApprovingReview"),
        (merge, rules, "BranchRules"),
    ],
)
def test_a_bug_in_our_code_is_not_reported_as_bad_reply(api, monkeypatch, action, owner, name, error_type):
    def fail(*arguments, **options):
        raise error_type("our bug")

    monkeypatch.setattr(owner, name, fail)

    with pytest.raises(error_type, match="our bug"):
        action(api)


def test_the_debug_log_has_each_request_and_retry_but_no_token(github, api):
    github.before["pulls_get"] += [refusal(502), hang_up]
    flags = ("--repo", "acme/widget", "--pr", 1, "--api-url", github.api_url, "--settle", "50ms")

    answer = rollproof("ci", *flags, cwd="/", ROLLPROOF_DEBUG="1")

    request = f"GitHub GET {github.api_url}/repos/acme/widget/pulls/1 -> "
    assert answer.exit_code == 0
    assert f"{request}502 in " in answer.text
    assert f"{request}RemoteProtocolError in " in answer.text
    assert f"{request}200 in " in answer.text
    assert answer.text.count("GitHub GET ") == len(github.requests) + 1  # The stand-in does not count a hang-up.
    assert answer.text.count("Retrying in ") == 2
    assert TOKEN not in answer.text
    assert "A change" not in answer.text


def test_a_token_from_gh_is_redacted_from_then_on(tmp_path, monkeypatch):
    for name in ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "gh").write_text("#!/bin/sh\necho known-only-to-gh\n")
    (tmp_path / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    token.find_token("http://127.0.0.1/api/v3")

    assert redaction.redact_text("It is known-only-to-gh.") == "It is [redacted]."


@pytest.mark.parametrize(
    ("url", "variables", "source"),
    [
        ("https://api.github.com", {"GH_ENTERPRISE_TOKEN": "for-enterprise"}, "GH_TOKEN"),
        ("https://api.acme.ghe.com", {}, "GH_TOKEN"),
        ("https://code.example.invalid/api/v3", {}, None),
        ("https://code.example.invalid/api/v3", {"GITHUB_API_URL": "https://api.github.com"}, None),
        ("https://code.example.invalid/api/v3", {"GITHUB_API_URL": "https://code.example.invalid/api/v3"}, "GH_TOKEN"),
        ("https://code.example.invalid/api/v3", {"GH_ENTERPRISE_TOKEN": "for-enterprise"}, "GH_ENTERPRISE_TOKEN"),
    ],
)
def test_each_host_gets_only_its_own_token(tmp_path, monkeypatch, url, variables, source):
    for name in ("GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GITHUB_API_URL"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"PATH": str(tmp_path), "GH_TOKEN": "for-the-public-host", **variables}.items():
        monkeypatch.setenv(name, value)

    found = token.find_token(url)

    assert (found and found.source) == source


def test_a_fine_grained_token_is_told_that_it_cannot_read_checks():
    request = httpx2.Request("GET", "https://example.invalid/repos/acme/widget/commits/main/check-runs")

    error = errors.http_refusal_error(httpx2.Response(403, request=request), token.GitHubToken("github_pat_x", "A"))

    assert "Use a classic token" in error.message


def test_a_classic_token_needs_a_scope_that_can_write(github, api):
    github.token_scopes = "gist, read:org"
    with pytest.raises(UnobservableError, match="scope `repo`"):
        access.try_requests(api, "main")

    github.token_scopes = "gist, repo"
    access.try_requests(api, "main")


@pytest.mark.parametrize(
    "problem",
    [{"type": "RATE_LIMITED", "message": "Too many."}, {"message": "Something went wrong while executing your query."}],
    ids=["rate limit", "timeout"],
)
def test_a_passing_error_of_graphql_is_waited_out(github, api, problem):
    def answer():
        raise RefusalError(200, "", {"Retry-After": 1}, errors=[problem])

    github.before["graphql"].append(answer)
    patient = GitHubApi(api.url, api.repo, token.require_token(api.url), 5, print)

    assert ask_queue(patient) is False
    assert github.count("graphql") == 2


def test_a_head_whose_account_is_deleted_has_no_label(github, api):
    pull = github.hub.pulls_get(1)
    pull["head"]["label"] = None
    github.raw_replies["pulls_get"] = json.dumps(pull).encode()

    assert judge_ci(api).code == "CI_PASSED"


def test_a_pull_request_whose_merge_state_is_not_known_is_not_merged(github, api):
    github.raw_replies["pulls_get"] = json.dumps(github.hub.pulls_get(1) | {"mergeable_state": "unknown"}).encode()

    with pytest.raises(UnobservableError, match="does not say"):
        merge(api)

    assert github.count("pulls_merge") == 0
