"""What has changed inside one repository's .git: its index, its HEAD, its hooks and its config."""

import os
import stat
from collections.abc import Iterator

from rollproof_runtime.git import GitError
from rollproof_runtime.workspace import index
from rollproof_runtime.workspace.baseline import Origin
from rollproof_runtime.workspace.files import stamp_of
from rollproof_runtime.workspace.index import Index
from rollproof_runtime.workspace.repository import Setting


class GitChanges:
    """Paths start at the top of the outermost repository."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.head = origin.head
        self.staged: dict[str, str] = {}
        """The index entries of each path whose entries differ."""
        self.committed: dict[str, str] = {}
        """Paths that HEAD's move changed, to something that the baseline's index did not hold."""
        self.control: dict[str, str] = {}
        self.unknown: dict[str, str] = {}
        self._index_stamp = origin.index_stamp
        self._name = f"{origin.prefix}.git"

    def read(self) -> None:
        self.unknown = {}
        if self.origin.prefix and not os.path.lexists(os.path.join(self.origin.repository.top, ".git")):
            return  # The walk finds it gone, with all its files.
        for part, read in (
            ("index", self._read_index),
            ("HEAD", self._read_head),
            ("config", self._read_control),
        ):
            try:
                read()
            except (GitError, OSError) as error:
                self.unknown[f"{self._name}/{part}"] = str(error)

    def remarks(self) -> Iterator[str]:
        """What a worker that was ended in the middle of git's work may have left for a person."""
        repository = self.origin.repository
        if (stash := stamp_of(repository.stash_log)) and stash != self.origin.stash_stamp:
            yield "The stash has changed, and may hold uncommitted work from before: see `git stash list`."
        if os.path.exists(lock := os.path.join(repository.git_dir, "index.lock")):
            yield f"{lock} was left behind."

    def _read_index(self) -> None:
        origin = self.origin
        stamp = stamp_of(os.path.join(origin.repository.git_dir, "index"))
        if stamp == self._index_stamp:
            return
        if stamp and not stat.S_ISREG(stamp[0]):
            raise GitError("The index is not a regular file.")
        now = Index(origin.repository.git.run(*index.LIST))
        self.staged = {origin.prefix + path: now.entries(path) for path in origin.index.differing(now)}
        self._index_stamp = stamp

    def _read_head(self) -> None:
        origin, git = self.origin, self.origin.repository.git
        head = origin.repository.head()
        if head == self.head:
            return
        committed = {}
        trees = [commit or git.line("hash-object", "-t", "tree", os.devnull) for commit in (origin.head, head)]
        fields = git.fields("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", *trees)
        for change, path in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, blob, kind = change.split()
            if (None if kind == "D" else (mode, blob)) != origin.index.blob(path):
                committed[origin.prefix + path] = f"{mode} {blob}"
        self.head, self.committed = head, committed

    def _read_control(self) -> None:
        origin, repository = self.origin, self.origin.repository
        shared = origin.shared and repository.is_shared()
        found: list[tuple[str, str, bool]] = []
        for folder, before in origin.hooks.items():
            now = repository.hooks(folder)
            for name in before.keys() | now.keys():
                if before.get(name) != now.get(name):
                    inside = folder.startswith((f"{repository.top}/", f"{repository.common_dir}/"))
                    found.append((f"hooks/{name}", now.get(name, "gone"), shared or not inside))
        settings = repository.settings()
        for scope in sorted({setting.scope for setting in (*origin.settings, *settings)}):
            if (programs := _programs(settings, scope)) != _programs(origin.settings, scope):
                name = "config.worktree" if scope == "worktree" else "config"
                found.append((name, repr(programs), scope != "worktree" and (shared or scope != "local")))
        self.control = {f"{self._name}/{name}": state for name, state, theirs in found if not theirs}
        self.unknown |= {
            f"{self._name}/{name}": "It changed, and other worktrees or repositories share it."
            for name, _, theirs in found
            if theirs
        }


def _programs(settings: tuple[Setting, ...], scope: str) -> list[tuple[str, str]]:
    return [(each.key, each.value) for each in settings if each.scope == scope and each.runs_a_program]
