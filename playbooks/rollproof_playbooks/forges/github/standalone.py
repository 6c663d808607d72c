"""`ci` without a playbook: judge any pull request's CI for its current head."""

from dataclasses import replace

from rollproof_playbooks.forges import waiting
from rollproof_playbooks.forges.ci_verdict import RequiredChecks
from rollproof_playbooks.forges.github import token
from rollproof_playbooks.forges.github.api import GitHubApi
from rollproof_playbooks.forges.github.ci import CiReader
from rollproof_playbooks.forges.github.replies import PullRequestReply
from rollproof_playbooks.forges.interface import Timeouts
from rollproof_playbooks.outcome import Outcome
from rollproof_playbooks.progress import Progress


def check_pull_request(
    api_url: str,
    repo: str,
    number: int,
    head: str | None,
    required_checks: RequiredChecks,
    timeouts: Timeouts,
    progress: Progress,
) -> tuple[str, Outcome]:
    """Wait for CI, and return the head that was judged and the outcome.

    If `head` is given, the pull request first gets some time to show that head.
    """
    credential = token.find_token(api_url)
    api = GitHubApi(api_url, repo, credential, timeouts.timeout, progress.notify)
    timeouts = replace(timeouts, polls_rarely=credential is None)  # Without a token, GitHub allows 60 requests an hour.
    for _ in waiting.poll_forge(timeouts, timeouts.settle):
        pull = api.get("pulls.get", PullRequestReply, pull_number=number)
        if head in (None, pull.head.sha):
            break
    head = head or pull.head.sha
    reader = CiReader(api, number, pull.base.ref)
    quiet_for = reader.seconds_since_activity(pull)
    return head, waiting.wait_for_ci(reader.read, head, required_checks, timeouts, progress, quiet_for)
