"""One rollout's branch and pull request on GitHub. Commits are pushed by git, with the user's own git credentials."""

import re
from collections.abc import Sequence
from functools import cached_property, partial

from rollproof_evidence.diagnostics import debug
from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.record import Record, Subject
from rollproof_evidence.redaction import Redactor
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import PrDetails
from rollproof_playbooks.forges.github import access, address, merging, reviews, token
from rollproof_playbooks.forges.github.api import GitHubApi
from rollproof_playbooks.forges.github.ci import CiReader
from rollproof_playbooks.forges.github.errors import RequestRefusedError
from rollproof_playbooks.forges.github.replies import (
    GitHubAccount,
    GraphQlMutationReply,
    PullRequestNumberReply,
    PullRequestReply,
    UnusedReply,
)
from rollproof_playbooks.forges.interface import CiSnapshot, PullRequest, Reviews, Timeouts
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.progress import Progress
from rollproof_playbooks.step_specs import Step
from rollproof_runtime.git import GitResult

_MARK_READY_MUTATION = (
    "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }"
)
_NO_ACCESS = re.compile(
    r"permission|denied|authentication failed|could not read (username|password)|not found|error: 40[134]"
    r"|does not appear to be a git repository",
    re.IGNORECASE,
)


class GitHubForge:
    """The `Forge` for GitHub and GitHub Enterprise."""

    def __init__(
        self, file: PlaybookFile, clone: Clone, records: Sequence[Record], redactor: Redactor, progress: Progress
    ) -> None:
        settings = file.playbook.forge
        assert settings
        self.timeouts = Timeouts(settings.timeout, settings.settle)
        self._address = address.resolve_address(file)
        api_token = token.require_token(self._address.api_url)
        redactor.add(api_token.value)
        self._api = GitHubApi(self._address.api_url, self._address.repo, api_token, settings.timeout, progress.notify)
        self._method = settings.method
        self._clone = clone
        self._branch = file.playbook.branch
        self._target = file.playbook.upstream.branch
        pr_records = [record for record in records if record.step == Step.PR]
        self._pushed_commits = {record.subject.commit for record in pr_records}
        self._number = _find_recorded_number(pr_records)

    @property
    def push_url(self) -> str:
        return self._address.push_url

    def branch_head(self) -> str | None:
        ref = f"refs/heads/{self._branch}"
        result = self._clone.list_remote_ref(self._address.push_url, ref)
        if result.code:
            raise self._push_error(result)
        for line in result.output.decode(errors="replace").splitlines():
            commit, name = line.split("\t")
            if name == ref:
                return commit
        return None

    def has_merged(self, head: str) -> bool:
        listed = self._api.get_list("pulls.list", PullRequestReply, state="closed", head=self._head_label)
        numbers = [pull.number for pull in listed if pull.head.sha == head]
        return any(self._api.get("pulls.get", PullRequestReply, pull_number=number).merged for number in numbers)

    def push(self, commit: str, lease: str | None) -> None:
        self._pushed_commits.add(commit)
        result = self._clone.push(self._address.push_url, commit, f"refs/heads/{self._branch}", lease)
        if result.code:
            raise self._push_error(result)

    def pull_request(self) -> PullRequest | None:
        pull = self._find_pull()
        return pull.to_pull_request() if pull else None

    def open_draft(self, title: str) -> None:
        arguments = {"title": title, "base": self._target, "draft": True, **self._head_arguments()}

        def create() -> None:
            self._number = self._api.send("pulls.create", PullRequestNumberReply, **arguments).number

        self._api.at_most_once(create, self._find_pull)

    def set_body(self, body: str) -> None:
        number = self._require_pull().number
        update = partial(self._api.send, "pulls.update", UnusedReply, pull_number=number, body=body)
        self._api.at_most_once(update, lambda: self._require_pull().body == body)

    def mark_ready(self) -> None:
        pull = self._require_pull()
        if pull.draft:
            mutate = partial(self._api.send_graphql, _MARK_READY_MUTATION, GraphQlMutationReply, id=pull.node_id)
            self._api.at_most_once(mutate, lambda: not self._require_pull().draft)

    def start_ci(self, subject: Subject, commands: CommandRunner) -> None:
        """Do nothing, because the push has already started CI."""

    def ci(self, head: str) -> CiSnapshot:
        if self._find_pull() is None:
            return CiSnapshot((), (), None)
        return self._ci_reader.read(head)

    def commit_ci(self, commit: str) -> CiSnapshot:
        return CiReader(self._api, 0, self._target).read_commit(commit)

    def reviews(self, head: str) -> Reviews:
        return reviews.read_reviews(self._api, self._require_pull(), head)

    def fetch_target(self) -> str:
        pull = self._find_pull()
        # After a squash merge the head is not on the target branch, so it is fetched separately.
        if pull and pull.merged and not self._clone.git.resolve_commit(pull.head.sha):
            self._clone.fetch_ref(self._address.upstream_url, f"refs/pull/{pull.number}/head")
        return self._clone.fetch_branch(self._address.upstream_url, self._target)

    def may_merge(self) -> bool:
        return merging.may_merge(self._api)

    def is_queued(self) -> bool:
        return self._merger.is_queued()

    def merge(self, head: str, onto: str) -> None:
        self._merger.merge(head, self._method)

    @cached_property
    def _ci_reader(self) -> CiReader:
        return CiReader(self._api, self._require_pull().number, self._target)

    @cached_property
    def _merger(self) -> merging.PullRequestMerger:
        return merging.PullRequestMerger(self._api, self._require_pull, self.timeouts)

    @cached_property
    def _head_repo(self) -> str:
        """The owner/name of the repository that holds the branch."""
        access.refuse_moved_repository(self._api)
        if self._address.head_repo:
            return self._address.head_repo
        _, name = self._address.repo.split("/")
        return f"{self._api.get('users.get_authenticated', GitHubAccount).login}/{name}"

    @property
    def _head_label(self) -> str:
        """The branch as GitHub names it across forks: owner:branch."""
        owner, _, _ = self._head_repo.partition("/")
        return f"{owner}:{self._branch}"

    def _head_arguments(self) -> dict[str, object]:
        """Return the arguments of `pulls.create` that say where the branch is."""
        base_repo = self._address.repo.lower()
        if self._head_repo.lower() == base_repo:
            return {"head": self._branch}
        arguments: dict[str, object] = {"head": self._head_label, "maintainer_can_modify": False}
        owner, _, _ = self._head_repo.partition("/")
        if base_repo.startswith(f"{owner.lower()}/"):
            arguments["head_repo"] = self._head_repo
        return arguments

    def _require_pull(self) -> PullRequestReply:
        if pull := self._find_pull():
            return pull
        raise UnobservableError("NO_PULL_REQUEST", "The forge has no pull request. Run `rollproof pr`.")

    def _find_pull(self) -> PullRequestReply | None:
        """Return the recorded pull request, or else the one that GitHub lists for the branch."""
        label = self._head_label
        pull = self._read_pull()
        if not (pull and _is_from_branch(pull, self._branch, label)):
            self._number = self._look_up_number(label)
            pull = self._read_pull()
        if pull and pull.base.ref != self._target:
            message = f"Pull request {pull.number} now targets {pull.base.ref}. Point it back at {self._target}."
            raise StepFailedError("PR_RETARGETED", message)
        return pull

    def _look_up_number(self, label: str) -> int | None:
        """Return the number of the branch's open pull request, or else of a closed one at a head that we pushed."""
        listed = self._api.get_list("pulls.list", PullRequestReply, state="all", head=label)
        ours = [pull for pull in listed if _is_from_branch(pull, self._branch, label) and pull.base.ref == self._target]
        for pull in ours:
            if pull.state == "open":
                return pull.number
        for pull in ours:
            if pull.head.sha in self._pushed_commits:
                return pull.number
        return None

    def _read_pull(self) -> PullRequestReply | None:
        """Read the pull request by its number, if a number is known."""
        if not self._number:
            return None
        try:
            return self._api.get("pulls.get", PullRequestReply, pull_number=self._number)
        except RequestRefusedError as error:
            if error.status != 404:  # The playbook may name another repository by now.
                raise
            debug(f"{self._address.repo} has no pull request {self._number}.")
            return None

    def _push_error(self, result: GitResult) -> Exception:
        """Return the error for a git command that failed against the push remote."""
        url = self._address.push_url
        stderr = " ".join(result.stderr.split())
        if rejection := re.search(r"\[remote rejected\](?P<reason>.*)", result.output.decode(errors="replace")):
            message = f"{url} rejected the push of {self._branch}{rejection['reason']}: {stderr}"
            return StepFailedError("PUSH_REFUSED", message)
        if _NO_ACCESS.search(stderr):
            return address.no_writable_remote_error(f"You cannot push to {url}: {stderr}")
        return UnobservableError("FORGE_UNREACHABLE", f"git got no answer from {url}: {stderr}")


def _find_recorded_number(pr_records: Sequence[Record]) -> int | None:
    """Return the pull request's number from the newest record that has one."""
    for record in reversed(pr_records):
        if details := PrDetails.read(record):
            return details.number
    return None


def _is_from_branch(pull: PullRequestReply, branch: str, label: str) -> bool:
    return pull.head.ref == branch and (pull.head.label or "").lower() in ("", branch.lower(), label.lower())
