"""Run git rebase in Rollproof's worktree: stop at conflicts, resume, and reuse earlier resolutions."""

import hashlib
import os
import re
import shlex
from pathlib import Path

from rollproof_playbooks.git import line_endings
from rollproof_playbooks.git.checkout import Checkout, remove_path
from rollproof_playbooks.git.clone import as_committer_of
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.git import GitError, GitResult, join_nul
from rollproof_runtime.workspace.files import FileTree

_CONFLICT_MARKER = re.compile(rb"^(?:<{7}|>{7}|\|{7})(?: .*)?\r?$", re.MULTILINE)
_MAX_TEXT_BYTES = 256 << 20
_RESOLUTIONS_FILE = "resolutions.json"


class _Resolutions(StateFile):
    """Saved resolutions, for the conflicts that rerere does not record, such as a deleted or binary file."""

    known: dict[str, str] = {}
    """Maps a conflict's key (see `Rebase.conflicts`) to the index entry that resolved it, or "" for a deletion."""


def forget_resolutions(worktree: Checkout) -> None:
    """Delete every saved conflict resolution, both rerere's and Rollproof's."""
    for path in (*worktree.clone.path.glob("rr-cache/*"), worktree.port_folder / _RESOLUTIONS_FILE):
        remove_path(path)


class Rebase:
    """A rebase of the source that ends at `tip`. `reused` collects the paths that saved resolutions resolved."""

    def __init__(self, worktree: Checkout, tip: str) -> None:
        self._worktree = worktree
        self._resolutions_path = worktree.port_folder / _RESOLUTIONS_FILE
        # Commits get the tip's committer and their own author date, so that the same inputs give the same head.
        git = as_committer_of(worktree.git, tip)
        self._git = git.with_settings(("rerere.autoUpdate", "true")).with_variables(GIT_EDITOR="true")
        self.reused: list[str] = []

    def is_stopped(self) -> bool:
        return os.path.isdir(self._git.read_line("rev-parse", "--path-format=absolute", "--git-path", "rebase-merge"))

    def stopped_at(self) -> str:
        """Return the commit that could not be applied."""
        return self._git.read_line("rev-parse", "REBASE_HEAD")

    def start(self, picks: list[str]) -> dict[str, str]:
        """Replay `picks` onto the commit that is checked out. Return the conflicts if the rebase stops."""
        todo = self._worktree.path.with_name("todo")
        todo.write_text("".join(f"pick {commit}\n" for commit in picks))
        git = self._git.with_variables(GIT_SEQUENCE_EDITOR=f"cp {shlex.quote(str(todo))}")
        command = ("rebase", "--interactive", "--empty=drop", "--committer-date-is-author-date", "HEAD")
        result = git.try_run(*command)
        if result.code and not self.is_stopped() and self._exempt_unnormalized():
            result = git.try_run(*command)
        return self._continue_with_saved_resolutions(result)

    def resume(self, conflicts: dict[str, str]) -> dict[str, str]:
        """Save how a person resolved and staged `conflicts`, and continue. Return the next conflicts, if any."""
        if not self.is_stopped():  # The person has run `git rebase --continue` to the end.
            return {}
        staged = self._index_entries()
        resolutions = {key: staged.get(path, "") for path, key in conflicts.items()}
        _Resolutions(known=self._read_resolutions() | resolutions).write(self._resolutions_path)
        return self._continue_with_saved_resolutions(self._commit_and_continue())

    def abandon(self) -> None:
        if self.is_stopped():
            self._git.run("rebase", "--quit")
            self._git.run("rerere", "clear")

    def conflicts(self) -> dict[str, str]:
        """Map each unmerged path to a key for its exact conflict: the path and the index entries of its stages."""
        keys: dict[str, str] = {}
        for line in self._git.read_fields("ls-files", "--unmerged", "-z"):
            entry, _, path = line.partition("\t")
            keys[path] = f"{keys.get(path, path)}\t{entry}"
        return keys

    def unstaged(self) -> list[str]:
        """Return the paths that have unstaged edits."""
        self._exempt_unnormalized()
        return self._list_modified()

    def find_conflict_markers(self, paths: list[str], sides: list[str]) -> list[str]:
        """Return the paths that contain a conflict marker.

        A marker that one of the `sides` commits already has in that file, as a test fixture might, does not count.
        """
        tree = FileTree(str(self._worktree.path))
        marked = []
        for path in paths:
            content = tree.read(path, _MAX_TEXT_BYTES) if tree.stamp(path) else None
            markers = set(_CONFLICT_MARKER.findall(content or b""))
            if not markers:
                continue
            for side in sides:
                side_content = self._git.try_run("cat-file", "blob", f"{side}:{path}").output
                markers -= set(_CONFLICT_MARKER.findall(side_content))
            if markers:
                marked.append(path)
        return marked

    def fingerprint(self) -> str:
        """Return a digest of the worktree, which changes when a person works on a stopped rebase."""
        commands = (
            ("rev-parse", "HEAD"),
            ("diff", "--binary", "--no-ext-diff", "--no-textconv", "HEAD"),
            ("ls-files", "-z", "--stage"),
            ("ls-files", "-z", "--others", "--directory", "--exclude-standard"),
        )
        return hashlib.sha256(b"".join(self._git.run(*command) for command in commands)).hexdigest()

    def _continue_with_saved_resolutions(self, result: GitResult) -> dict[str, str]:
        """Continue the rebase while saved resolutions resolve every conflict. Return the conflicts that remain."""
        while result.code:
            by_rerere = re.findall(r"^Staged '(.*)' using previous resolution\.$", result.stderr, re.MULTILINE)
            conflicts = self.conflicts()
            if self._exempt_unnormalized() and self.is_stopped() and not (conflicts or by_rerere):
                result = self._git.try_run("rebase", "--continue")
                continue
            if not self.is_stopped() or not (conflicts or by_rerere):
                raise GitError(f"git rebase failed: {result.stderr}")
            saved = self._read_resolutions()
            resolved = {path: saved[key] for path, key in conflicts.items() if key in saved}
            self._apply_resolutions(resolved)
            self.reused += [*by_rerere, *resolved]
            if len(resolved) < len(conflicts):
                return {path: key for path, key in conflicts.items() if path not in resolved}
            result = self._commit_and_continue()
        return {}

    def _list_modified(self) -> list[str]:
        self._git.try_run("update-index", "-q", "--refresh")
        return self._git.read_fields("diff-files", "--ignore-submodules=untracked", "--name-only", "-z")

    def _exempt_unnormalized(self) -> bool:
        return line_endings.exempt_unnormalized(self._git, self._list_modified())

    def _read_resolutions(self) -> dict[str, str]:
        resolutions = _Resolutions.read(self._resolutions_path)
        return resolutions.known if resolutions else {}

    def _apply_resolutions(self, entries: dict[str, str]) -> None:
        for path, entry in entries.items():
            self._git.run("update-index", "--force-remove", "--", path)
            file = Path(self._worktree.path, path)
            if file.is_symlink() or not file.is_dir():  # A folder here is a submodule, or belongs to other paths.
                file.unlink(missing_ok=True)
            if entry:
                self._git.run("update-index", "-z", "--index-info", stdin=join_nul([f"{entry}\t{path}"]))
                self._git.run("checkout-index", "--force", "--index", "--", path)

    def _index_entries(self) -> dict[str, str]:
        lines = (line.split("\t", 1) for line in self._git.read_fields("ls-files", "-z", "-s"))
        return {path: entry for entry, path in lines}

    def _commit_and_continue(self) -> GitResult:
        """Commit the resolution and continue. `rebase --continue` alone would drop message lines that start with #."""
        if self._git.try_run("diff-index", "--cached", "--quiet", "HEAD").code:
            date = self._git.read_line("log", "-1", "--format=%ad", "--date=raw", "REBASE_HEAD")
            commit = ("commit", "--quiet", "--allow-empty-message", "--cleanup=verbatim", "--reuse-message=REBASE_HEAD")
            self._git.with_variables(GIT_COMMITTER_DATE=f"@{date}").run(*commit)
        else:
            self._git.run("rerere")
        return self._git.try_run("rebase", "--continue")
