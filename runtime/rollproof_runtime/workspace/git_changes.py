"""Changes inside one repository's .git folder: to its index, HEAD, hooks and config."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from rollproof_runtime.git import GitError
from rollproof_runtime.workspace import index
from rollproof_runtime.workspace.files import get_mode, read_stamp
from rollproof_runtime.workspace.index import Index
from rollproof_runtime.workspace.origin import Origin
from rollproof_runtime.workspace.repository import Setting

_SHARED_FILE_REASON = "The file changed, but other worktrees or repositories share it, so the author is unknown."


class _ControlChange(NamedTuple):
    """A changed hook, or a changed config file whose settings run a program."""

    name: str
    """The path inside .git."""
    fingerprint: str
    is_shared: bool
    """Whether other worktrees or repositories could have made the change."""


class GitChanges:
    """The differences from one repository's baseline. Paths are relative to the top of the outermost repository."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.head = origin.head
        self.staged: dict[str, str] = {}
        """The current index entries of each path whose entries differ."""
        self.committed: dict[str, str] = {}
        """Paths that a move of HEAD changed to something that the baseline's index did not have."""
        self.control: dict[str, str] = {}
        """The fingerprint of each changed hook or config file."""
        self.unknown: dict[str, str] = {}
        """Paths that could not be judged, with the reason."""
        self._index_stamp = origin.index_stamp
        self._git_path = f"{origin.prefix}.git"

    def refresh(self) -> None:
        """Read the repository again. A part that cannot be read is listed in `unknown`."""
        self.unknown = {}
        if self.origin.prefix and not os.path.lexists(os.path.join(self.origin.repository.top, ".git")):
            return  # The nested repository was removed. The walk reports that, with all its files.
        for part, read_part in (
            ("index", self._read_index),
            ("HEAD", self._read_head),
            ("config", self._read_control),
        ):
            try:
                read_part()
            except (GitError, OSError) as error:
                self.unknown[f"{self._git_path}/{part}"] = str(error)

    def describe_leftovers(self) -> Iterator[str]:
        """Describe what a worker that was stopped in the middle of a git operation may have left to clean up."""
        repository = self.origin.repository
        stash_stamp = read_stamp(repository.stash_log)
        if stash_stamp and stash_stamp != self.origin.stash_stamp:
            yield "The stash has changed, and may hold uncommitted work from before: see `git stash list`."
        lock_path = os.path.join(repository.git_dir, "index.lock")
        if os.path.exists(lock_path):
            yield f"{lock_path} was left behind."

    def _read_index(self) -> None:
        origin = self.origin
        stamp = read_stamp(os.path.join(origin.repository.git_dir, "index"))
        if stamp == self._index_stamp:
            return
        if stamp and not stat.S_ISREG(get_mode(stamp)):
            raise GitError("The index is not a regular file.")
        current = Index(origin.repository.git.run(*index.LS_FILES_ARGUMENTS))
        differing_paths = origin.index.find_differing_paths(current)
        self.staged = {origin.prefix + path: current.entries(path) for path in differing_paths}
        self._index_stamp = stamp

    def _read_head(self) -> None:
        origin = self.origin
        git = origin.repository.git
        head = origin.repository.head()
        if head == self.head:
            return
        committed = {}
        # An unborn HEAD is compared as the empty tree.
        trees = [commit or git.read_line("hash-object", "-t", "tree", os.devnull) for commit in (origin.head, head)]
        fields = git.read_fields("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", *trees)
        for change, path in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, blob_id, status = change.split()
            committed_blob = None if status == "D" else (mode, blob_id)
            if committed_blob != origin.index.blob(path):
                committed[origin.prefix + path] = f"{mode} {blob_id}"
        self.head = head
        self.committed = committed

    def _read_control(self) -> None:
        has_other_worktrees = self.origin.shared and self.origin.repository.is_shared()
        changes = [*self._find_hook_changes(has_other_worktrees), *self._find_config_changes(has_other_worktrees)]
        self.control = {}
        for change in changes:
            path = f"{self._git_path}/{change.name}"
            if change.is_shared:
                self.unknown[path] = _SHARED_FILE_REASON
            else:
                self.control[path] = change.fingerprint

    def _find_hook_changes(self, has_other_worktrees: bool) -> Iterator[_ControlChange]:
        repository = self.origin.repository
        for folder, before in self.origin.hooks.items():
            now = repository.hooks(folder)
            is_in_repository = folder.startswith((f"{repository.top}/", f"{repository.common_dir}/"))
            is_shared = has_other_worktrees or not is_in_repository
            for name in before.keys() | now.keys():
                if before.get(name) != now.get(name):
                    yield _ControlChange(f"hooks/{name}", now.get(name, "gone"), is_shared)

    def _find_config_changes(self, has_other_worktrees: bool) -> Iterator[_ControlChange]:
        before = self.origin.settings
        now = self.origin.repository.settings()
        for scope in sorted({setting.scope for setting in (*before, *now)}):
            program_settings = _select_program_settings(now, scope)
            if program_settings == _select_program_settings(before, scope):
                continue
            fingerprint = repr(program_settings)
            if scope == "worktree":
                yield _ControlChange("config.worktree", fingerprint, is_shared=False)
            else:
                yield _ControlChange("config", fingerprint, is_shared=has_other_worktrees or scope != "local")


def _select_program_settings(settings: tuple[Setting, ...], scope: str) -> list[tuple[str, str]]:
    """Return the key and value of each setting in a scope that makes git run a program."""
    return [(setting.key, setting.value) for setting in settings if setting.scope == scope and setting.runs_a_program]
