"""A bare repository as a forge. Its CI runs the playbook's checks on a fresh clone of the pushed head."""

import hashlib
import os
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from rollproof_evidence import durable, layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks import playbook_checks
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.forges.interface import CiResult, CiSnapshot, Conclusion, PullRequest, Reviews, Timeouts
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.git.clone import Clone, as_committer_of, isolated_git
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.git import Git

_CONCLUSIONS = {Verdict.PASS: Conclusion.SUCCESS, Verdict.FAIL: Conclusion.FAILURE}


class _StoredPull(StateFile):
    number: int
    branch: str
    title: str
    pushed: str
    """The head last pushed through this forge, for when the branch is deleted after a merge."""
    draft: bool = True
    body: str = ""


class _StoredCi(StateFile):
    results: tuple[CiResult, ...]


class LocalForge:
    timeouts = Timeouts()

    def __init__(self, path: Path, playbook: Playbook, clone: Clone) -> None:
        self._path = path
        self._git = Git(path, (("safe.bareRepository", "all"),))
        self._playbook = playbook
        self._clone = clone
        self._branch = f"refs/heads/{playbook.branch}"
        self._target = f"refs/heads/{playbook.upstream.branch}"
        self._pulls = path / "rollproof" / "pulls"
        self._pull_path = self._pulls / f"{hashlib.sha256(playbook.branch.encode()).hexdigest()[:16]}.json"

    @classmethod
    def for_rehearsal(cls, path: Path, base: str, playbook: Playbook, clone: Clone) -> Self:
        """A private upstream that stands at the port's base."""
        path.parent.mkdir(parents=True, exist_ok=True)
        clone.git.run("clone", "--quiet", "--mirror", "--template=", ".", str(path))
        isolated_git(path).run("update-ref", f"refs/heads/{playbook.upstream.branch}", base)
        isolated_git(path).run("update-ref", "-d", f"refs/heads/{playbook.branch}")
        return cls(path, playbook, clone)

    def branch_head(self) -> str | None:
        return self._git.commit(self._branch)

    def push(self, commit: str, lease: str | None) -> None:
        self._push(commit, self._branch, lease)
        if _StoredPull.read(self._pull_path):
            self._update(pushed=commit)

    def pull_request(self) -> PullRequest | None:
        stored = _StoredPull.read(self._pull_path)
        if stored is None:
            return None
        head = self.branch_head() or stored.pushed
        return PullRequest(stored.number, str(self._pull_path), head, stored.draft, stored.body, self._merged_as(head))

    def open_draft(self, title: str) -> None:
        self._pulls.mkdir(parents=True, exist_ok=True)
        with durable.locked(self._pulls):
            number = 1 + sum(name.endswith(".json") for name in layout.names(self._pulls))
            pushed = str(self.branch_head())
            _StoredPull(number=number, branch=self._playbook.branch, title=title, pushed=pushed).write(self._pull_path)

    def set_body(self, body: str) -> None:
        self._update(body=body)

    def mark_ready(self) -> None:
        self._update(draft=False)

    def start_ci(self, subject: Subject, commands: CommandRunner) -> None:
        head = str(subject.commit)
        self._ci_path(head).unlink(missing_ok=True)
        fresh = Checkout(self._clone.path.with_name("scratch") / "ci", self._path, linked=False)
        try:
            found = playbook_checks.run_all(self._playbook, fresh, subject, commands).checks
        finally:
            fresh.remove()
        results = (
            CiResult(item.name, head, _CONCLUSIONS.get(item.verdict, Conclusion.UNKNOWN), item.summary, item.log)
            for item in found
        )
        _StoredCi(results=tuple(results)).write(self._ci_path(head))

    def ci(self, head: str) -> CiSnapshot:
        stored = _StoredCi.read(self._ci_path(head))
        return CiSnapshot(stored.results if stored else (), (), self.pull_request())

    def reviews(self, head: str) -> Reviews:
        return Reviews()

    def may_merge(self) -> bool:
        return True

    def is_queued(self) -> bool:
        return False

    def fetch_target(self) -> str:
        return self._clone.fetch_branch(str(self._path), self._playbook.upstream.branch)

    def merge(self, head: str, onto: str) -> None:
        """A fast-forward where it can be, so that what is merged is the very commit that was checked."""
        git, merged = self._clone.git, head
        if not git.is_ancestor(onto, head):
            reply = git.attempt("merge-tree", "--write-tree", "--no-messages", onto, head)
            if reply.code == 1:
                raise StepFailedError("UPSTREAM_MOVED", "The head conflicts with upstream now. Port it again.")
            merged = as_committer_of(git, head).line(
                "commit-tree",
                "-p",
                onto,
                "-p",
                head,
                "-m",
                f"Merge {self._playbook.branch}",
                reply.checked().decode().strip(),
            )
        if self.branch_head() != head:
            raise StepFailedError("HEAD_MOVED", "The pull request's branch moved just before the merge.")
        self._push(merged, self._target, onto)

    def _push(self, commit: str, ref: str, lease: str | None) -> None:
        code = "UPSTREAM_MOVED" if ref == self._target else "BRANCH_MOVED"
        reply = self._clone.push(str(self._path), commit, ref, lease, code)
        if reply.code:
            raise StepFailedError("PUSH_REFUSED", f"{self._path} did not take {ref}: {reply.stderr}")

    def _merged_as(self, head: str) -> str | None:
        """The first commit on the target's own line that has the head in it, whoever put it there."""
        if not self._git.commit(head) or not self._git.is_ancestor(head, self._target):
            return None
        merged = head
        for line in self._git.line("rev-list", "--first-parent", "--parents", f"{head}..{self._target}").splitlines():
            commit, *parents = line.split()
            if parents[:1] == [head]:
                return head
            if not self._git.is_ancestor(head, commit):
                break
            merged = commit
        return merged

    def _update(self, **changes: object) -> None:
        with durable.locked(self._pulls):
            if stored := _StoredPull.read(self._pull_path):
                stored.model_copy(update=changes).write(self._pull_path)

    def _ci_path(self, head: str) -> Path:
        return self._path / "rollproof" / "ci" / f"{self._pull_path.stem}-{head}.json"


def find_upstream(file: PlaybookFile) -> Path:
    forge = file.playbook.forge
    if forge is None:
        raise RollproofError("NO_FORGE", "The runtime is reloaded after a merge, which needs a forge. Add one.")
    upstream = _path_of(user_repo.remote_url(file.repository, file.playbook.upstream.remote))
    path = _path_of(user_repo.remote_url(file.repository, forge.path, "forge.path")) if forge.path else upstream
    is_bare = Git(path).using(GIT_DIR=str(path)).attempt("rev-parse", "--is-bare-repository").output == b"true\n"
    if path != upstream or not is_bare:
        raise RollproofError(
            "BAD_FORGE",
            "forge: outside a rehearsal, the local forge must be the upstream itself, and that must be a bare "
            f"repository on this machine. Upstream is {file.playbook.upstream.remote}.",
        )
    return path


def _path_of(url: str) -> Path:
    return Path(os.path.realpath(unquote(url.removeprefix("file://")) if url.startswith("file://") else url))
