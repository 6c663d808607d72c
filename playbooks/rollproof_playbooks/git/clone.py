"""Rollproof's own bare clone. All git work happens here, so the user's repository is never written to."""

import hashlib
import os
import shutil
from functools import cached_property
from pathlib import Path

from rollproof_evidence import durable
from rollproof_evidence.errors import RollproofError, UnobservableError
from rollproof_evidence.record import Subject
from rollproof_playbooks import codes
from rollproof_playbooks.git import ownership, transfer, trees, user_repo
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.playbook.model import Upstream
from rollproof_runtime.git import Git, GitResult
from rollproof_runtime.workspace.repository import Repository

_FETCH = ("fetch", "--progress", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--update-shallow")
ALLOW_BARE = ("safe.bareRepository", "all")
BRANCHES_PREFIX = "refs/rollproof/branches/"
"""Where the clone keeps upstream's long-lived branches."""
_HEADS_PREFIX = "refs/rollproof/heads/"
_OBJECT_PATTERNS = ("objects/??/[0-9a-f]*", "objects/pack/pack-*.pack", "objects/pack/pack-*.idx", "lfs/objects/*/*/*")
# These settings are written to the clone, so that they also apply to a person who resolves a conflict there.
_SETTINGS = {"core.autocrlf": "false", "core.attributesFile": os.devnull, "rerere.enabled": "true"}


def isolated_git(folder: Path) -> Git:
    """Return a git runner that ignores the user's settings, so that the same inputs give the same commits."""
    return Git(folder, (("core.attributesFile", os.devnull), ALLOW_BARE)).with_variables(
        GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1", GIT_ATTR_NOSYSTEM="1"
    )


def as_committer_of(git: Git, commit: str) -> Git:
    """Return `git`, set to commit under the name and email of `commit`'s committer."""
    name, email = git.read_line("log", "-1", "--format=%cn%x00%ce", commit).split("\0")
    return git.with_settings(("user.name", name or "unknown"), ("user.email", email))


def _read_boundaries(git_folder: Path) -> set[bytes]:
    """Return the lines that name the commits at which a shallow repository's history ends."""
    shallow = git_folder / "shallow"
    return set(shallow.read_bytes().splitlines(True)) if shallow.exists() else set()


class Clone:
    """A bare clone of the user's `repository`, at `path`."""

    def __init__(self, path: Path, repository: Repository, upstream: Upstream) -> None:
        self.path = path
        self.git = isolated_git(path)
        self.repository = repository
        self.upstream = upstream

    @cached_property
    def upstream_url(self) -> str:
        return user_repo.remote_url(self.repository, self.upstream.remote)

    @property
    def target_ref(self) -> str:
        """The ref for upstream's target branch. Its reflog has every base that was fetched from there."""
        digest = hashlib.sha256(f"{self.upstream.remote}\0{self.upstream.branch}".encode()).hexdigest()
        return f"refs/rollproof/targets/{digest[:16]}"

    @cached_property
    def remote_git(self) -> Git:
        """A git runner for talking to remotes, with the user's credentials and transport settings."""
        # A pack is always indexed, because git reports no progress while it unpacks one.
        git = Git(self.path, (ALLOW_BARE, ("fetch.unpackLimit", "1")))
        return user_repo.with_credentials(git, self.repository)

    def create_if_missing(self) -> None:
        """Create the clone if it does not exist. For a partial clone, start empty and fetch what is needed later."""
        if self.path.exists():
            return
        draft = self.path.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        git = Git(self.path.parent)
        if self._is_repository_partial():
            git.run("init", "--bare", "--template=", f"--object-format={self.repository.algorithm}", str(draft))
        else:
            # Hard links would let git touch the user's files: it updates the time of an object that already exists.
            source = self.repository.common_dir
            git.run("clone", "--bare", "--no-hardlinks", "--template=", "--origin=origin", "--", source, str(draft))
            isolated_git(draft).run("config", "--remove-section", "remote.origin")
        for key, value in _SETTINGS.items():
            isolated_git(draft).run("config", key, value)
        draft.rename(self.path)

    def refresh_user_refs(self) -> None:
        """Give the clone the user's branches and tags as they are now. A build may name its version after a tag."""
        if not self._is_repository_partial():
            refspecs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            git = Git(self.path, (ALLOW_BARE,))
            git.run(*_FETCH, "--prune", "--update-head-ok", "--", self.repository.common_dir, *refspecs)

    def take_objects_from(self, other: Path) -> None:
        """Link every object that another of Rollproof's clones has and this one lacks, and keep its ported heads."""
        if not other.exists():
            return
        heads = isolated_git(other).run("for-each-ref", "--format=update %(refname) %(objectname)", _HEADS_PREFIX)
        # The other clone may be in use. The second pass gets whatever an object from the first one refers to.
        for pattern in (*_OBJECT_PATTERNS, *_OBJECT_PATTERNS):
            for source in other.glob(pattern):
                target = self.path / source.relative_to(other)
                if not target.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    os.link(source, target)
        shallow = self.path / "shallow"
        if shallow.exists() and (other / "shallow").exists():
            boundaries = _read_boundaries(self.path) | _read_boundaries(other)
            durable.write(shallow, b"".join(sorted(boundaries)))
        self.git.run("update-ref", "--stdin", stdin=heads)

    def _deepen(self, commit: str) -> None:
        """Take the history that the user has fetched since their shallow repository was cloned."""
        is_shallower = _read_boundaries(self.path) - _read_boundaries(Path(self.repository.common_dir))
        if is_shallower and not self._is_repository_partial():
            self._fetch_user_commits([commit], "--unshallow")

    def _is_repository_partial(self) -> bool:
        return any(setting.key.endswith((".promisor", ".partialclone")) for setting in self.repository.settings())

    def fetch_upstream(self) -> str:
        """Fetch the target branch and upstream's other long-lived branches, and return the target's commit."""
        prefixes: tuple[str, ...] = ownership.LONG_LIVED_PREFIXES
        if (self.path / "shallow").exists():  # Each further branch could bring its whole history.
            prefixes = () if self.upstream.branch in ownership.MAIN_BRANCHES else ownership.MAIN_BRANCHES
        refspecs = [f"+refs/heads/{prefix}*:{BRANCHES_PREFIX}{prefix}*" for prefix in prefixes]
        git = self.remote_git.with_settings(("core.logAllRefUpdates", "always"))
        return self._fetch(git, self.upstream_url, f"refs/heads/{self.upstream.branch}", self.target_ref, refspecs)

    def fetch_branch(self, url: str, branch: str) -> str:
        """Fetch a branch, and return its current commit."""
        return self.fetch_ref(url, f"refs/heads/{branch}")

    def fetch_ref(self, url: str, ref: str) -> str:
        """Fetch a full ref name, and return its current commit."""
        return self._fetch(self.remote_git, url, ref, "refs/rollproof/fetched", [])

    def list_remote_ref(self, url: str, ref: str, *options: str) -> GitResult:
        arguments = ("ls-remote", *options, "--", url, ref)
        return transfer.run(self.remote_git, *arguments, max_silence=transfer.MAX_FETCH_SILENCE_SECONDS)

    def _fetch(self, git: Git, url: str, ref: str, target: str, more_refspecs: list[str]) -> str:
        arguments = (*_FETCH, "--prune", "--", url, f"+{ref}:{target}", *more_refspecs)
        result = transfer.run(git, *arguments, max_silence=transfer.MAX_FETCH_SILENCE_SECONDS)
        if result.code:
            if self.list_remote_ref(url, ref, "--exit-code").code == 2:
                raise RollproofError(
                    "UNKNOWN_REF", f"upstream.branch: {url} has no branch {ref.removeprefix('refs/heads/')}."
                )
            stderr = result.stderr.partition("\n\n")[0]
            raise UnobservableError("UPSTREAM_UNREACHABLE", f"Could not fetch {url}: {stderr}")
        return self.git.read_line("rev-parse", target)

    def fetch_source(self, source: user_repo.SourceRange) -> None:
        """Fetch the change's commits from the user's repository, unless the clone already has them."""
        self._deepen(source.tip)
        missing = [commit for commit in (source.tip, source.after) if commit and not self.git.resolve_commit(commit)]
        if missing:
            self._fetch_user_commits(missing)

    def _fetch_user_commits(self, commits: list[str], *flags: str) -> None:
        # Version 2 of the protocol can fetch any commit, whether or not a branch ends at it.
        git = Git(self.path, (("protocol.version", "2"), ALLOW_BARE))
        git.run(*_FETCH, *flags, "--", self.repository.git_dir, *commits)

    def push(
        self, url: str, commit: str, ref: str, lease: str | None, moved_code: str = codes.BRANCH_MOVED
    ) -> GitResult:
        """Push `commit` to `ref`, but only if the remote ref is at `lease`. If `lease` is None, it must not exist."""
        flags = (
            "--porcelain",
            "--progress",
            "--no-follow-tags",
            "--no-recurse-submodules",
            f"--force-with-lease={ref}:{lease or ''}",
        )
        arguments = ("push", *flags, "--", url, f"{commit}:{ref}")
        result = transfer.run(self.remote_git, *arguments, max_silence=transfer.MAX_PUSH_SILENCE_SECONDS)
        if b"(stale info)" in result.output:
            raise StepFailedError(moved_code, f"{ref} moved on the forge before the push. Nothing was overwritten.")
        return result

    def keep_commit(self, commit: str) -> None:
        """Protect a commit from garbage collection. It may hold conflict resolutions that exist nowhere else."""
        self.git.run("update-ref", f"{_HEADS_PREFIX}{commit}", commit)

    def subject(self, commit: str, base: str | None) -> Subject:
        return Subject(commit=commit, tree=trees.read_tree_id(self.git, commit), base=base)
