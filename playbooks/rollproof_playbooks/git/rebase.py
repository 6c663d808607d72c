"""git rebase in our worktree, stopped at conflicts and taken up again, with resolutions remembered."""

import hashlib
import os
import re
import shlex
from pathlib import Path

from rollproof_playbooks.git.checkout import Checkout, remove_path
from rollproof_playbooks.git.clone import as_committer_of
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.git import GitError, GitResult, terminated
from rollproof_runtime.workspace.files import Tree

_CONFLICT_MARKER = re.compile(rb"^(?:<{7}|>{7}|\|{7})(?: .*)?\r?$", re.MULTILINE)
_MAX_TEXT_BYTES = 256 << 20
_RESOLUTIONS_FILE = "resolutions.json"


class _Resolutions(StateFile):
    """For conflicts that rerere does not record, such as a deleted or binary file: stages to entry."""

    known: dict[str, str] = {}


def forget_resolutions(clone: Path) -> None:
    for path in (clone / "rr-cache", clone.with_name(_RESOLUTIONS_FILE)):
        remove_path(path)


class Rebase:
    def __init__(self, worktree: Checkout, tip: str) -> None:
        self._worktree = worktree
        self._resolutions_path = worktree.path.with_name(_RESOLUTIONS_FILE)
        # The committer is that of the source's tip, and each date the author's, so that a head can be made again.
        git = as_committer_of(worktree.git, tip)
        self._git = git.configured(("rerere.autoUpdate", "true")).using(GIT_EDITOR="true")
        self.reused: list[str] = []

    def is_stopped(self) -> bool:
        return os.path.isdir(self._git.line("rev-parse", "--path-format=absolute", "--git-path", "rebase-merge"))

    def stopped_at(self) -> str:
        return self._git.line("rev-parse", "REBASE_HEAD")

    def start(self, picks: list[str]) -> dict[str, str]:
        """Replay onto the commit that is checked out. Returns the conflicts that it stopped at."""
        todo = self._worktree.path.with_name("todo")
        todo.write_text("".join(f"pick {commit}\n" for commit in picks))
        git = self._git.using(GIT_SEQUENCE_EDITOR=f"cp {shlex.quote(str(todo))}")
        return self._continue_with_saved_resolutions(
            git.attempt("rebase", "--interactive", "--empty=drop", "--committer-date-is-author-date", "HEAD")
        )

    def resume(self, conflicts: dict[str, str]) -> dict[str, str]:
        """After a person has resolved and staged `conflicts`."""
        if not self.is_stopped():  # They ran `git rebase --continue` to the end themselves.
            return {}
        staged = self._index_entries()
        known = (_Resolutions.read(self._resolutions_path) or _Resolutions()).known
        _Resolutions(known=known | {stages: staged.get(path, "") for path, stages in conflicts.items()}).write(
            self._resolutions_path
        )
        return self._continue_with_saved_resolutions(self._commit_and_continue())

    def abandon(self) -> None:
        if self.is_stopped():
            self._git.run("rebase", "--quit")
            self._git.run("rerere", "clear")

    def conflicts(self) -> dict[str, str]:
        """Each unmerged path, with what names this very conflict."""
        found: dict[str, str] = {}
        for line in self._git.fields("ls-files", "--unmerged", "-z"):
            entry, _, path = line.partition("\t")
            found[path] = f"{found.get(path, path)}\t{entry}"
        return found

    def unstaged(self) -> list[str]:
        self._git.attempt("update-index", "-q", "--refresh")
        return self._git.fields("diff-files", "--name-only", "-z")

    def with_markers(self, paths: list[str], sides: list[str]) -> list[str]:
        """The paths that hold a conflict marker that neither side had, as a test's fixture might."""
        tree, found = Tree(str(self._worktree.path)), []
        for path in paths:
            stamp = tree.stamp(path)
            markers = set(_CONFLICT_MARKER.findall((stamp and tree.read(path, _MAX_TEXT_BYTES)) or b""))
            for side in sides if markers else ():
                markers -= set(_CONFLICT_MARKER.findall(self._git.attempt("cat-file", "blob", f"{side}:{path}").output))
            if markers:
                found.append(path)
        return found

    def fingerprint(self) -> str:
        """Changes when a person works on a stopped rebase."""
        state = (
            ("rev-parse", "HEAD"),
            ("diff", "--binary", "--no-ext-diff", "--no-textconv", "HEAD"),
            ("ls-files", "-z", "--stage"),
            ("ls-files", "-z", "--others", "--directory", "--exclude-standard"),
        )
        return hashlib.sha256(b"".join(self._git.run(*command) for command in state)).hexdigest()

    def _continue_with_saved_resolutions(self, reply: GitResult) -> dict[str, str]:
        """Carry on for as long as earlier resolutions settle every conflict."""
        while reply.code:
            by_rerere = re.findall(r"^Staged '(.*)' using previous resolution\.$", reply.stderr, re.MULTILINE)
            conflicts = self.conflicts()
            if not self.is_stopped() or not (conflicts or by_rerere):
                raise GitError(f"git rebase failed: {reply.stderr}")
            known = (_Resolutions.read(self._resolutions_path) or _Resolutions()).known
            settled = {path: known[stages] for path, stages in conflicts.items() if stages in known}
            self._apply_resolutions(settled)
            self.reused += [*by_rerere, *settled]
            if len(settled) < len(conflicts):
                return {path: stages for path, stages in conflicts.items() if path not in settled}
            reply = self._commit_and_continue()
        return {}

    def _apply_resolutions(self, settled: dict[str, str]) -> None:
        for path, entry in settled.items():
            self._git.run("update-index", "--force-remove", "--", path)
            Path(self._worktree.path, path).unlink(missing_ok=True)
            if entry:
                self._git.run("update-index", "-z", "--index-info", stdin=terminated([f"{entry}\t{path}"]))
                self._git.run("checkout-index", "--force", "--index", "--", path)

    def _index_entries(self) -> dict[str, str]:
        return {
            path: entry for entry, path in (line.split("\t", 1) for line in self._git.fields("ls-files", "-z", "-s"))
        }

    def _commit_and_continue(self) -> GitResult:
        """Committed here, because `rebase --continue` would drop the message's lines that start with #."""
        if self._git.attempt("diff-index", "--cached", "--quiet", "HEAD").code:
            date = self._git.line("log", "-1", "--format=%ad", "--date=raw", "REBASE_HEAD")
            commit = ("commit", "--quiet", "--allow-empty-message", "--cleanup=verbatim", "--reuse-message=REBASE_HEAD")
            self._git.using(GIT_COMMITTER_DATE=f"@{date}").run(*commit)
        else:
            self._git.run("rerere")
        return self._git.attempt("rebase", "--continue")
