"""Merge one exact head, directly or through a merge queue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.forges.github import rules
from rollproof_playbooks.forges.github.api import GitHubApi
from rollproof_playbooks.forges.github.errors import RequestRefusedError
from rollproof_playbooks.forges.github.replies import (
    AsyncMergeReply,
    MergeQueueReply,
    PullRequestReply,
    RepositoryReply,
    UnusedReply,
)
from rollproof_playbooks.forges.interface import Timeouts
from rollproof_playbooks.outcome import StepFailedError

_IN_QUEUE_QUERY = "query($id: ID!) { node(id: $id) { ... on PullRequest { isInMergeQueue } } }"


def may_merge(api: GitHubApi) -> bool:
    """Return whether the token may merge.

    GitHub shows an app's token no permissions, or shows all of them as false. The answer is then True, and the merge
    itself will tell.
    """
    permissions = api.get("repos.get", RepositoryReply).permissions
    return permissions is None or bool(permissions.push or not permissions.pull)


@dataclass
class PullRequestMerger:
    api: GitHubApi
    read_pull: Callable[[], PullRequestReply]
    timeouts: Timeouts
    _has_queue: bool = False

    def is_queued(self) -> bool:
        pull = self.read_pull()
        if not (self._has_queue or rules.read_branch_rules(self.api, pull.base.ref).has_queue):
            return False
        return bool(self.api.query_graphql(_IN_QUEUE_QUERY, MergeQueueReply, id=pull.node_id).is_in_queue)

    def merge(self, head: str, method: str | None) -> None:
        """Merge the pull request if it is at `head`, or add it to the target's merge queue."""
        pull = self.read_pull()
        branch_rules = rules.read_branch_rules(self.api, pull.base.ref)
        self._has_queue = branch_rules.has_queue
        try:
            if not self._has_queue:
                method = method or self._choose_method(branch_rules.methods)
                if self._merge_directly(pull.number, head, method):
                    return
                self._has_queue = True
            self.api.at_most_once(partial(self._enqueue, pull.number, head), self._is_queued_or_merged)
        except RequestRefusedError as error:
            if error.status == 409:
                raise StepFailedError("HEAD_MOVED", "The pull request's head moved just before the merge.") from error
            if error.status in (400, 405, 422):
                raise _not_mergeable_error(error.reason) from error
            raise

    def _choose_method(self, methods: Sequence[str]) -> str:
        """Return the first of the methods that the repository's settings allow."""
        repository = self.api.get("repos.get", RepositoryReply)
        for method in methods:
            if repository.allows_method(method):
                return method
        return "merge"

    def _merge_directly(self, number: int, head: str, method: str) -> bool:
        """Merge without a queue, and return False if GitHub insists on a queue.

        That happens if the queue is set up in branch protection, which only an admin can read.
        """
        merge = partial(self.api.send, "pulls.merge", UnusedReply, pull_number=number, sha=head, merge_method=method)
        try:
            self.api.at_most_once(merge, lambda: self.read_pull().merged)
        except RequestRefusedError as error:
            if error.status == 405 and "merge queue" in error.reason.lower():
                debug("GitHub refused a direct merge, because the target has a merge queue.")
                return False
            raise
        return True

    def _enqueue(self, number: int, head: str) -> None:
        try:
            reply = self.api.send(
                "pulls.merge_async", AsyncMergeReply, pull_number=number, sha=head, merge_action="merge_queue"
            )
        except RequestRefusedError as error:
            if error.status != 409:
                raise
            message = "An earlier request to merge the pull request is still pending."
            raise UnobservableError(codes.MERGE_ENQUEUED, message) from error
        for _ in waiting.poll_forge(self.timeouts, self.timeouts.timeout):
            if reply.status == "pending":
                reply = self.api.get(
                    "pulls.get_merge_async_result", AsyncMergeReply, pull_number=number, uuid=reply.uuid
                )
            if reply.status == "failed":
                raise _not_mergeable_error(reply.message)
            if reply.status != "pending":
                return

    def _is_queued_or_merged(self) -> bool:
        return self.is_queued() or self.read_pull().merged


def _not_mergeable_error(reason: str | None) -> StepFailedError:
    return StepFailedError("NOT_MERGEABLE", f"GitHub will not merge the pull request: {reason}")
