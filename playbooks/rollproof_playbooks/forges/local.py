"""A bare repository as a forge. Its CI runs the playbook's checks on a fresh clone of the pushed head."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from rollproof_evidence import durable, layout
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks import codes
from rollproof_playbooks.checks import playbook_checks
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.forges import local_merge
from rollproof_playbooks.forges.interface import CiResult, CiSnapshot, Conclusion, PullRequest, Reviews, Timeouts
from rollproof_playbooks.git import stale_locks, user_repo
from rollproof_playbooks.git.checkout import Checkout
from rollproof_playbooks.git.clone import ALLOW_BARE, Clone, isolated_git
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.file import PlaybookFile
from rollproof_playbooks.playbook.model import Playbook
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.git import Git

_CONCLUSIONS = {Verdict.PASS: Conclusion.SUCCESS, Verdict.FAIL: Conclusion.FAILURE}


class _StoredPullRequest(StateFile):
    number: int
    branch: str
    title: str
    pushed: str
    """The head that was last pushed through this forge. It is needed if the branch is deleted after a merge."""
    draft: bool = True
    body: str = ""


class _StoredCi(StateFile):
    results: tuple[CiResult, ...]


class _StoredMerge(StateFile):
    """The commit that a head was squashed or rebased into. Git's history does not connect the two."""

    commit: str


class LocalForge:
    timeouts = Timeouts()

    def __init__(self, path: Path, playbook: Playbook, clone: Clone, pushed: Collection[str | None] = ()) -> None:
        """`pushed` has the heads that this rollout has pushed, or has begun to push."""
        self._path = path
        self._pushed = set(pushed)
        self._git = Git(path, (ALLOW_BARE,))
        self._playbook = playbook
        self._clone = clone
        self._scratch = clone.path.with_name("scratch")
        self._branch_ref = f"refs/heads/{playbook.branch}"
        self._target_ref = f"refs/heads/{playbook.upstream.branch}"
        self._branch_id = hashlib.sha256(playbook.branch.encode()).hexdigest()[:16]
        self._pulls_folder = path / "rollproof" / "pulls"
        self._pull_path = self._pulls_folder / f"{self._branch_id}.json"

    @classmethod
    def for_rehearsal(cls, path: Path, base: str, playbook: Playbook, clone: Clone) -> Self:
        """Create a private upstream whose branch is at the port's base."""
        path.parent.mkdir(parents=True, exist_ok=True)
        clone.git.run("clone", "--quiet", "--mirror", "--template=", ".", str(path))
        isolated_git(path).run("update-ref", f"refs/heads/{playbook.upstream.branch}", base)
        isolated_git(path).run("update-ref", "-d", f"refs/heads/{playbook.branch}")
        return cls(path, playbook, clone)

    @property
    def push_url(self) -> str:
        return str(self._path)

    def branch_head(self) -> str | None:
        return self._git.resolve_commit(self._branch_ref)

    def has_merged(self, head: str) -> bool:
        return self._find_merged_commit(head) is not None

    def push(self, commit: str, lease: str | None) -> None:
        if self._pull_path.exists() and self.pull_request() is None:  # The branch's name is being used again.
            self._pull_path.rename(self._pull_path.with_stem(f"{self._branch_id}-{os.urandom(4).hex()}"))
        self._pushed.add(commit)
        self._push(commit, self._branch_ref, lease, codes.BRANCH_MOVED)
        if _StoredPullRequest.read(self._pull_path):
            self._update_pull_request(pushed=commit)

    def pull_request(self) -> PullRequest | None:
        stored = _StoredPullRequest.read(self._pull_path)
        if stored is None:
            return None
        head = self.branch_head() or stored.pushed
        merged = self._find_merged_commit(head)
        if merged and self._pushed.isdisjoint((head, stored.pushed)):  # It was another rollout's, and is finished.
            return None
        return PullRequest(stored.number, str(self._pull_path), head, stored.draft, stored.body, merged)

    def open_draft(self, title: str) -> None:
        self._pulls_folder.mkdir(parents=True, exist_ok=True)
        with durable.locked(self._pulls_folder):
            number = 1 + sum(name.endswith(".json") for name in layout.list_folder(self._pulls_folder))
            pull_request = _StoredPullRequest(
                number=number, branch=self._playbook.branch, title=title, pushed=str(self.branch_head())
            )
            pull_request.write(self._pull_path)

    def set_body(self, body: str) -> None:
        self._update_pull_request(body=body)

    def mark_ready(self) -> None:
        self._update_pull_request(draft=False)

    def start_ci(self, subject: Subject, commands: CommandRunner) -> None:
        head = str(subject.commit)
        self._state_path("ci", head).unlink(missing_ok=True)
        fresh_clone = Checkout(self._scratch / "ci", self._clone, copy_of=self._path)
        try:
            checks = playbook_checks.run_all(self._playbook, fresh_clone, subject, commands).checks
        finally:
            fresh_clone.remove()
        results = tuple(
            CiResult(check.name, head, _CONCLUSIONS.get(check.verdict, Conclusion.UNKNOWN), check.summary, check.log)
            for check in checks
        )
        _StoredCi(results=results).write(self._state_path("ci", head))

    def ci(self, head: str) -> CiSnapshot:
        stored = _StoredCi.read(self._state_path("ci", head))
        return CiSnapshot(stored.results if stored else (), (), self.pull_request())

    def commit_ci(self, commit: str) -> CiSnapshot:
        runs = sorted((self._path / "rollproof" / "ci").glob(f"*-{commit}.json"), key=os.path.getmtime)
        stored = _StoredCi.read(runs[-1]) if runs else None
        return CiSnapshot(stored.results if stored else (), (), None, needs_pull=False)

    def reviews(self, head: str) -> Reviews:
        return Reviews()

    def may_merge(self) -> bool:
        return True

    def is_queued(self) -> bool:
        return False

    def fetch_target(self) -> str:
        return self._clone.fetch_branch(str(self._path), self._playbook.upstream.branch)

    def merge(self, head: str, onto: str) -> None:
        stored = _StoredPullRequest.read(self._pull_path)
        request = local_merge.MergeRequest(head, onto, self._playbook.branch, stored.title if stored else head)
        method = self._playbook.forge.method if self._playbook.forge else None
        merged = local_merge.create_merge(self._clone, request, method, self._scratch / "merge")
        if self.branch_head() != head:
            raise StepFailedError("HEAD_MOVED", "The pull request's branch moved just before the merge.")
        if not self._clone.git.is_ancestor(head, merged):
            # This is written before the push, so that a kill cannot leave a merge that nobody can find.
            _StoredMerge(commit=merged).write(self._state_path("merges", head))
        self._push(merged, self._target_ref, onto, codes.UPSTREAM_MOVED)

    def _push(self, commit: str, ref: str, lease: str | None, moved_code: str) -> None:
        # The git that receives the push is our own child, so a kill can have left its locks.
        stale_locks.remove([self._path / f"{ref}.lock", self._path / "HEAD.lock"], self._path)
        result = self._clone.push(str(self._path), commit, ref, lease, moved_code)
        if result.code:
            raise StepFailedError("PUSH_REFUSED", f"{self._path} refused the push to {ref}: {result.stderr}")

    def _is_in_target(self, commit: str) -> bool:
        return self._git.resolve_commit(commit) is not None and self._git.is_ancestor(commit, self._target_ref)

    def _find_merged_commit(self, head: str) -> str | None:
        """Return the first commit on the target's first-parent line that contains the head, whoever merged it."""
        rewritten = _StoredMerge.read(self._state_path("merges", head))
        if rewritten and self._is_in_target(rewritten.commit):
            return rewritten.commit
        if not self._is_in_target(head):
            return None
        merged = head
        newest_first = self._git.read_line("rev-list", "--first-parent", "--parents", f"{head}..{self._target_ref}")
        for line in newest_first.splitlines():
            commit, *parents = line.split()
            if parents[:1] == [head]:  # The merge was a fast-forward.
                return head
            if not self._git.is_ancestor(head, commit):
                break
            merged = commit
        return merged

    def _update_pull_request(self, **changes: object) -> None:
        with durable.locked(self._pulls_folder):
            if stored := _StoredPullRequest.read(self._pull_path):
                stored.model_copy(update=changes).write(self._pull_path)

    def _state_path(self, folder: str, head: str) -> Path:
        return self._path / "rollproof" / folder / f"{self._branch_id}-{head}.json"


def find_upstream(file: PlaybookFile) -> Path:
    """Return the path of the bare repository that serves as the forge."""
    settings = file.playbook.forge
    if settings is None:
        raise no_forge_error()
    upstream = _as_path(user_repo.remote_url(file.repository, file.playbook.upstream.remote))
    path = _as_path(user_repo.remote_url(file.repository, settings.path, "forge.path")) if settings.path else upstream
    is_bare = (
        Git(path).with_variables(GIT_DIR=str(path)).try_run("rev-parse", "--is-bare-repository").output == b"true\n"
    )
    if path != upstream or not is_bare:
        raise RollproofError(
            "BAD_FORGE",
            "forge: outside a rehearsal, the local forge must be the upstream itself, and that must be a bare "
            f"repository on this machine. Upstream is {file.playbook.upstream.remote}.",
        )
    return path


def no_forge_error() -> RollproofError:
    return RollproofError("NO_FORGE", "The runtime is reloaded after a merge, which needs a forge. Add `forge`.")


def _as_path(url: str) -> Path:
    if url.startswith("file://"):
        url = unquote(url.removeprefix("file://"))
    return Path(os.path.realpath(url))
