"""Merge one exact head, directly or through a merge queue, and never past a rule of the target branch."""

from collections.abc import Callable, Iterator, Sequence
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
    MergeStateReply,
    PullRequestReply,
    RepositoryReply,
    UnusedReply,
)
from rollproof_playbooks.forges.interface import Timeouts
from rollproof_playbooks.outcome import StepFailedError, WaitingError

_STATE_QUERY = (
    "query($id: ID!) { node(id: $id) { ... on PullRequest { isInMergeQueue isMergeQueueEnabled reviewDecision } } }"
)
_UNBLOCKED_STATES = ("clean", "unstable", "has_hooks")
_STATES_THAT_NOBODY_CAN_MERGE = ("dirty", "draft")
_REVIEW_BLOCKERS = {
    "REVIEW_REQUIRED": "It needs an approving review on GitHub.",
    "CHANGES_REQUESTED": "A reviewer has requested changes.",
}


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

    def is_queued(self) -> bool:
        return bool(self._read_state().is_in_queue)

    def merge(self, head: str, method: str | None) -> None:
        """Merge the pull request if it is at `head`, or add it to the target's merge queue."""
        pull = self.read_pull()
        branch_rules = rules.read_branch_rules(self.api, pull.base.ref)
        try:
            if "merge_queue" in branch_rules.kinds or self._read_state().has_queue:
                self.api.at_most_once(partial(self._enqueue, pull.number, head), self._is_queued_or_merged)
            else:
                self._refuse_to_bypass_rules(branch_rules)
                self._merge_directly(pull.number, head, method or self._choose_method(branch_rules.methods))
        except RequestRefusedError as error:
            if error.status == 409:
                raise StepFailedError("HEAD_MOVED", "The pull request's head moved just before the merge.") from error
            if error.status == 405 and "base branch was modified" in error.reason.lower():
                message = "Upstream moved just before the merge. Port the change again."
                raise StepFailedError(codes.UPSTREAM_MOVED, message) from error
            if error.status in (400, 405, 422):
                raise _not_mergeable_error(error.reason) from error
            raise

    def _read_state(self) -> MergeStateReply:
        """Ask GraphQL, because REST shows a queue that is set up in branch protection to admins only."""
        return self.api.query_graphql(_STATE_QUERY, MergeStateReply, id=self.read_pull().node_id)

    def _refuse_to_bypass_rules(self, branch_rules: rules.BranchRules) -> None:
        """GitHub lets an admin's token merge a pull request that the branch's rules block."""
        for waited in self._poll_briefly():
            pull = self.read_pull()
            state = pull.mergeable_state
            if pull.state != "open" or state in (*_UNBLOCKED_STATES, *_STATES_THAT_NOBODY_CAN_MERGE):
                return
            if state != "unknown" and waited >= self.timeouts.settle:  # The state lags behind reviews and checks.
                break
        if state == "behind":
            message = "The branch's rules require a head that is up to date with upstream. Port the change again."
            raise StepFailedError(codes.UPSTREAM_MOVED, message)
        if state != "blocked":
            message = f"GitHub does not say that the branch's rules allow the merge: the state is `{state}`."
            raise UnobservableError("MERGE_STATE_UNKNOWN", message)
        reason = _REVIEW_BLOCKERS.get(self._read_state().review_decision or "") or (
            "The pull request's page names the rule: it may be an unresolved conversation or an unsigned commit."
        )
        kinds = f" The rulesets have: {', '.join(branch_rules.kinds)}." if branch_rules.kinds else ""
        raise WaitingError("MERGE_BLOCKED", f"A rule of {pull.base.ref} blocks the pull request. {reason}{kinds}")

    def _poll_briefly(self) -> Iterator[float]:
        return waiting.poll_forge(self.timeouts, min(self.timeouts.timeout, waiting.MAX_LAG_SECONDS))

    def _choose_method(self, methods: Sequence[str]) -> str:
        """Return the first of the methods that the repository's settings allow."""
        repository = self.api.get("repos.get", RepositoryReply)
        for method in methods:
            if repository.allows_method(method):
                return method
        return "merge"

    def _merge_directly(self, number: int, head: str, method: str) -> None:
        merge = partial(self.api.send, "pulls.merge", UnusedReply, pull_number=number, sha=head, merge_method=method)
        try:
            self.api.at_most_once(merge, lambda: self.read_pull().merged)
        except RequestRefusedError as error:
            if error.status != 405 or "already in progress" not in error.reason.lower():
                raise
            debug("GitHub is still carrying out an earlier request to merge.")
            for _ in self._poll_briefly():
                if self.read_pull().merged:
                    return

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
