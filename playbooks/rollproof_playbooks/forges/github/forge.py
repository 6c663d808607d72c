"""One rollout's branch and pull request on GitHub. Commits travel by git, with the user's own git credentials."""

import re
from collections.abc import Sequence
from functools import cached_property, partial

from rollproof_evidence.errors import UnobservableError
from rollproof_evidence.record import Record, Subject
from rollproof_evidence.redaction import Redactor
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import PrDetails
from rollproof_playbooks.forges.github import address, merging, reviews, token
from rollproof_playbooks.forges.github.api import Api, RequestRefusedError
from rollproof_playbooks.forges.github.ci import CiReader
from rollproof_playbooks.forges.github.replies import PullRequestReply, understood
from rollproof_playbooks.forges.interface import CiSnapshot, PullRequest, Reviews, Timeouts
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.outcome import Step, StepFailedError
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.progress import Progress
from rollproof_runtime.git import GitResult

_READY = "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }"
_NO_ACCESS = re.compile(
    r"permission|denied|authentication failed|could not read (username|password)|not found|error: 40[134]"
    r"|does not appear to be a git repository",
    re.IGNORECASE,
)


class GitHubForge:
    def __init__(
        self, file: PlaybookFile, clone: Clone, records: Sequence[Record], redactor: Redactor, progress: Progress
    ) -> None:
        settings = file.playbook.forge
        assert settings
        self.timeouts = Timeouts(settings.timeout, settings.settle)
        self._address = address.resolve(file)
        found = token.required(self._address.api_url)
        redactor.add(found.value)
        self._api = Api(self._address.api_url, self._address.repo, found, settings.timeout, progress.notify)
        self._method = settings.method
        self._clone = clone
        self._branch, self._target = file.playbook.branch, file.playbook.upstream.branch
        pushes = [record for record in records if record.step == Step.PR]
        self._pushed = {record.subject.commit for record in pushes}
        opened = next(filter(None, map(PrDetails.read, reversed(pushes))), None)
        self._number = opened.number if opened else None

    def branch_head(self) -> str | None:
        ref = f"refs/heads/{self._branch}"
        reply = self._clone.online.attempt("ls-remote", "--", self._address.push_url, ref)
        if reply.code:
            raise self._not_pushed(reply)
        listed = (line.split("\t") for line in reply.output.decode(errors="replace").splitlines())
        return next((commit for commit, name in listed if name == ref), None)

    def push(self, commit: str, lease: str | None) -> None:
        self._pushed.add(commit)
        reply = self._clone.push(self._address.push_url, commit, f"refs/heads/{self._branch}", lease)
        if reply.code:
            raise self._not_pushed(reply)

    def pull_request(self) -> PullRequest | None:
        found = self._request()
        return found.to_pull_request() if found else None

    def open_draft(self, title: str) -> None:
        owner, name = self._head_repo.split("/")
        arguments: dict[str, object] = {"head": self._branch}
        if self._head_repo.lower() != self._address.repo.lower():
            arguments = {"head": f"{owner}:{self._branch}", "maintainer_can_modify": False}
            if self._address.repo.lower().startswith(f"{owner.lower()}/"):
                arguments["head_repo"] = name

        @understood()
        def create() -> None:
            made = self._api.send("pulls.create", title=title, base=self._target, draft=True, **arguments)
            self._number = made["number"]

        self._api.at_most_once(create, self._request)

    def set_body(self, body: str) -> None:
        update = partial(self._api.send, "pulls.update", pull_number=self._existing().number, body=body)
        self._api.at_most_once(update, lambda: self._existing().body == body)

    def mark_ready(self) -> None:
        if (pull := self._existing()).draft:
            mutate = understood()(partial(self._api.graphql, _READY, id=pull.node_id))
            self._api.at_most_once(mutate, lambda: not self._existing().draft)

    def start_ci(self, subject: Subject, commands: CommandRunner) -> None:
        return

    def ci(self, head: str) -> CiSnapshot:
        return self._reader.read(head) if self._request() else CiSnapshot((), (), None)

    def reviews(self, head: str) -> Reviews:
        return reviews.read_reviews(self._api, self._existing(), head)

    def fetch_target(self) -> str:
        pull = self._request()
        if pull and pull.merged and not self._clone.git.commit(pull.head.sha):  # A squash leaves it off the branch.
            self._clone.fetch_ref(self._address.upstream_url, f"refs/pull/{pull.number}/head")
        return self._clone.fetch_branch(self._address.upstream_url, self._target)

    def may_merge(self) -> bool:
        return merging.is_allowed(self._api)

    def is_queued(self) -> bool:
        return self._merger.is_queued()

    def merge(self, head: str, onto: str) -> None:
        self._merger.merge(head, self._method)

    @cached_property
    def _reader(self) -> CiReader:
        return CiReader(self._api, self._existing().number, self._target)

    @cached_property
    def _merger(self) -> merging.Merger:
        return merging.Merger(self._api, self._existing, self.timeouts)

    @cached_property
    def _head_repo(self) -> str:
        with understood():
            name = self._address.repo.partition("/")[2]
            return self._address.head_repo or f"{self._api.get('users.get_authenticated')['login']}/{name}"

    def _existing(self) -> PullRequestReply:
        if found := self._request():
            return found
        raise UnobservableError("NO_PULL_REQUEST", "The forge has no pull request. Run `rollproof pr`.")

    @understood()
    def _request(self) -> PullRequestReply | None:
        """The one that was recorded, or else the branch's open one, or a closed one at a head that we pushed."""
        label = f"{self._head_repo.partition('/')[0]}:{self._branch}"

        def is_ours(pull: PullRequestReply) -> bool:
            return pull.head.ref == self._branch and pull.head.label.lower() in (
                "",
                self._branch.lower(),
                label.lower(),
            )

        found = self._numbered()
        if not (found and is_ours(found)):
            listed = map(PullRequestReply.model_validate, self._api.every("pulls.list", state="all", head=label))
            own = [pull for pull in listed if is_ours(pull) and pull.base.ref == self._target]
            own = [p for p in own if p.state == "open"] or [p for p in own if p.head.sha in self._pushed]
            self._number = own[0].number if own else None
            found = self._numbered()
        if found and found.base.ref != self._target:
            message = f"Pull request {found.number} now targets {found.base.ref}. Point it back at {self._target}."
            raise StepFailedError("PR_RETARGETED", message)
        return found

    def _numbered(self) -> PullRequestReply | None:
        try:
            reply = self._number and self._api.get("pulls.get", pull_number=self._number)
        except RequestRefusedError as error:
            if error.status != 404:  # The playbook may name another repository by now.
                raise
            return None
        return PullRequestReply.model_validate(reply) if reply else None

    def _not_pushed(self, reply: GitResult) -> Exception:
        url, stderr = self._address.push_url, " ".join(reply.stderr.split())
        if b"[remote rejected]" in reply.output:
            why = reply.output.decode(errors="replace").partition("[remote rejected]")[2].partition("\n")[0]
            return StepFailedError("PUSH_REFUSED", f"{url} did not take {self._branch}{why}: {stderr}")
        if _NO_ACCESS.search(stderr):
            return address.no_writable_remote(f"You cannot push to {url}: {stderr}")
        return UnobservableError("FORGE_UNREACHABLE", f"git got no answer from {url}: {stderr}")
