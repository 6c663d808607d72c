"""Our own bare clone. All git work happens here, so the user's repository is never written to."""

import os
import shutil
from pathlib import Path

from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Subject
from rollproof_playbooks.git import user_repo
from rollproof_playbooks.outcome import StepFailedError
from rollproof_runtime.git import Git, GitResult
from rollproof_runtime.workspace.repository import Repository

# Written to the clone, so that they also hold for a person who resolves a conflict there.
_SETTINGS = {"core.autocrlf": "false", "core.attributesFile": os.devnull, "rerere.enabled": "true"}


def isolated_git(folder: Path) -> Git:
    """git with none of the user's settings, so that the same inputs give the same commits."""
    return Git(folder, (("core.attributesFile", os.devnull),)).using(
        GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1", GIT_ATTR_NOSYSTEM="1"
    )


def as_committer_of(git: Git, commit: str) -> Git:
    name, email = git.line("log", "-1", "--format=%cn%x00%ce", commit).split("\0")
    return git.configured(("user.name", name or "unknown"), ("user.email", email))


class Clone:
    def __init__(self, path: Path, repository: Repository) -> None:
        self.path = path
        self.git = isolated_git(path)
        self._repository = repository

    @property
    def online(self) -> Git:
        return user_repo.with_credentials(Git(self.path, (("safe.bareRepository", "all"),)), self._repository)

    def ensure(self) -> None:
        if self.path.exists():
            return
        draft = self.path.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        git = Git(self.path.parent)
        if any(setting.key.endswith((".promisor", ".partialclone")) for setting in self._repository.settings()):
            git.run("init", "--bare", "--template=", f"--object-format={self._repository.algorithm}", str(draft))
        else:
            # Without hard links: git touches the times of objects that it finds it has already.
            source = self._repository.common_dir
            git.run("clone", "--bare", "--no-hardlinks", "--template=", "--origin=origin", "--", source, str(draft))
            isolated_git(draft).run("config", "--remove-section", "remote.origin")
        for key, value in _SETTINGS.items():
            isolated_git(draft).run("config", key, value)
        draft.rename(self.path)

    def fetch_branch(self, url: str, branch: str) -> str:
        """The branch's commit as of now."""
        return self.fetch_ref(url, f"refs/heads/{branch}")

    def fetch_ref(self, url: str, ref: str) -> str:
        target = "refs/rollproof/fetched"
        reply = self.online.attempt(*_FETCH, "--", url, f"+{ref}:{target}")
        if reply.code:
            if self.online.attempt("ls-remote", "--exit-code", "--", url, ref).code == 2:
                raise RollproofError(
                    "UNKNOWN_REF", f"upstream.branch: {url} has no branch {ref.removeprefix('refs/heads/')}."
                )
            stderr = reply.stderr.partition("\n\n")[0]
            raise UnobservableError("UPSTREAM_UNREACHABLE", f"Could not fetch {url}: {stderr}")
        return self.git.line("rev-parse", target)

    def fetch_source(self, source: user_repo.SourceRange) -> None:
        if missing := [commit for commit in (source.tip, source.after) if commit and not self.git.commit(commit)]:
            # Version 2 of the protocol hands over any commit, whether or not a branch ends at it.
            git = Git(self.path, (("protocol.version", "2"), ("safe.bareRepository", "all")))
            git.run(*_FETCH, "--", self._repository.git_dir, *missing)

    def push(self, url: str, commit: str, ref: str, lease: str | None, moved_code: str = "BRANCH_MOVED") -> GitResult:
        """Only if the ref is at `lease`, or with None, is not there."""
        flags = (
            "--porcelain",
            "--no-follow-tags",
            "--no-recurse-submodules",
            f"--force-with-lease={ref}:{lease or ''}",
        )
        reply = self.online.attempt("push", *flags, "--", url, f"{commit}:{ref}")
        if b"(stale info)" in reply.output:
            raise StepFailedError(moved_code, f"{ref} moved on the forge meanwhile. Nothing was overwritten.")
        return reply

    def keep_commit(self, commit: str) -> None:
        """A head may hold resolutions that exist nowhere else."""
        self.git.run("update-ref", f"refs/rollproof/heads/{commit}", commit)

    def subject(self, commit: str, base: str | None) -> Subject:
        return Subject(commit=commit, tree=self.git.line("rev-parse", f"{commit}^{{tree}}"), base=base)


_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--update-shallow")
