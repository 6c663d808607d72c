"""Merging one exact head, directly or through a merge queue."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.forges import waiting
from rollproof_playbooks.forges.github import rules
from rollproof_playbooks.forges.github.api import Api, RequestRefusedError
from rollproof_playbooks.forges.github.replies import PullRequestReply, understood
from rollproof_playbooks.forges.interface import Timeouts
from rollproof_playbooks.outcome import StepFailedError

_IN_QUEUE = "query($id: ID!) { node(id: $id) { ... on PullRequest { isInMergeQueue } } }"
_SWITCHES = {"merge": "allow_merge_commit", "squash": "allow_squash_merge", "rebase": "allow_rebase_merge"}


@understood()
def is_allowed(api: Api) -> bool:
    """An app's token is shown no rights of its own, or all of them as false. Then the merge itself will tell."""
    rights = api.get("repos.get").get("permissions") or {}
    return bool(rights.get("push") or not rights.get("pull"))


@dataclass
class Merger:
    api: Api
    pull: Callable[[], PullRequestReply]
    timeouts: Timeouts
    _has_queue: bool = False

    @understood()
    def is_queued(self) -> bool:
        pull = self.pull()
        if not (self._has_queue or rules.read(self.api, pull.base.ref).has_queue):
            return False
        return bool(self.api.query(_IN_QUEUE, id=pull.node_id)["node"]["isInMergeQueue"])

    @understood()
    def merge(self, head: str, method: str | None) -> None:
        pull = self.pull()
        demanded = rules.read(self.api, pull.base.ref)
        self._has_queue = demanded.has_queue
        try:
            if self._has_queue or not self._merge_directly(pull.number, head, method or self._method(demanded)):
                self._has_queue = True
                self.api.at_most_once(partial(self._enqueue, pull.number, head), self._has_left_us)
        except RequestRefusedError as error:
            if error.status == 409:
                raise StepFailedError("HEAD_MOVED", "The pull request's head moved just before the merge.") from error
            if error.status in (400, 405, 422):
                raise StepFailedError("NOT_MERGEABLE", f"GitHub will not merge it: {error.reason}") from error
            raise

    def _method(self, demanded: rules.BranchRules) -> str:
        repository = self.api.get("repos.get")
        return next((each for each in demanded.methods if repository.get(_SWITCHES[each], True)), "merge")

    def _merge_directly(self, number: int, head: str, method: str) -> bool:
        """False for a queue that is set up in branch protection, which only an admin can read."""
        merge = partial(self.api.send, "pulls.merge", pull_number=number, sha=head, merge_method=method)
        try:
            self.api.at_most_once(merge, lambda: self.pull().merged)
        except RequestRefusedError as error:
            if error.status == 405 and "merge queue" in error.reason.lower():
                return False
            raise
        return True

    def _enqueue(self, number: int, head: str) -> None:
        try:
            reply = self.api.send("pulls.merge_async", pull_number=number, sha=head, merge_action="merge_queue")
        except RequestRefusedError as error:
            if error.status != 409:
                raise
            raise UnobservableError("MERGE_ENQUEUED", "An earlier request to merge it is still pending.") from error
        for _ in waiting.polls(self.timeouts, self.timeouts.timeout):
            if reply["status"] == "pending":
                reply = self.api.get("pulls.get_merge_async_result", pull_number=number, uuid=reply["details"]["uuid"])
            if reply["status"] == "failed":
                raise StepFailedError("NOT_MERGEABLE", f"GitHub will not merge it: {reply['details']['message']}")
            if reply["status"] != "pending":
                return

    def _has_left_us(self) -> bool:
        return self.is_queued() or self.pull().merged
