"""ci with no playbook: any pull request's CI, bound to the head that it has now."""

from rollproof_playbooks.forges import waiting
from rollproof_playbooks.forges.ci_verdict import RequiredChecks
from rollproof_playbooks.forges.github import token
from rollproof_playbooks.forges.github.api import Api
from rollproof_playbooks.forges.github.ci import CiReader
from rollproof_playbooks.forges.github.replies import PullRequestReply, understood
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
    """The head, and the outcome. With `head`, the pull request is given time to show that one."""
    api = Api(api_url, repo, token.find(api_url), timeouts.timeout, progress.notify)
    for _ in waiting.polls(timeouts, timeouts.settle):
        with understood():
            pull = PullRequestReply.model_validate(api.get("pulls.get", pull_number=number))
        if head in (None, pull.head.sha):
            break
    reader, head = CiReader(api, number, pull.base.ref), head or pull.head.sha
    return head, waiting.wait_for_ci(reader.read, head, required_checks, timeouts, progress, reader.quiet_for(pull))
