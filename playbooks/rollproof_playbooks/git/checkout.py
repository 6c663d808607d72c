"""A folder of ours with one commit in it. It knows what we put there, and so what a person did."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rollproof_evidence.model import Model
from rollproof_playbooks.git.clone import isolated_git
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.git import readable, terminated
from rollproof_runtime.workspace import index
from rollproof_runtime.workspace.files import folders_above
from rollproof_runtime.workspace.index import Index
from rollproof_runtime.workspace.repository import Repository


class SetupOutput(Model):
    """A setup command that has run, and the untracked paths that it made."""

    key: str
    paths: tuple[str, ...]


class _CheckoutState(StateFile):
    placed: str | None = None
    in_use: bool = False
    made: tuple[SetupOutput, ...] = ()


class Checkout:
    """A worktree of `repository` if `linked`, else a clone of it."""

    def __init__(
        self, path: Path, repository: Path, *, linked: bool = True, notify: Callable[[str], object] = str
    ) -> None:
        self.path = path
        # If a command removes .git, git must fail, and not go on to a repository of the user's above us.
        self.git = isolated_git(path).using(GIT_CEILING_DIRECTORIES=str(path.parent))
        self.set_aside = path.with_name(f"{path.name}.set-aside")
        self._repository = repository
        self._linked = linked
        self._notify = notify
        self._state_path = path.with_name(f"{path.name}.json")

    @property
    def setup_outputs(self) -> tuple[SetupOutput, ...]:
        return self._state.made

    def update_state(self, **changes: object) -> None:
        self._state.model_copy(update=changes).write(self._state_path)

    def find_user_changes(self) -> str | None:
        """What is here that we did not put here."""
        if not self.path.exists() or self._state.placed is None:
            return None
        if self._state.in_use:
            self._restore()
        if (head := self.git.commit("HEAD")) != self._state.placed:
            return f"a commit that is not the port's, {(head or 'none')[:12]}"
        paths = sorted(self._changed_paths())
        return f"uncommitted changes to {', '.join(map(readable, paths[:5]))}" if paths else None

    def check_out(self, commit: str, *, known_clean: bool = False) -> None:
        """`just_looked` is for a caller that has this moment found no person's work here."""
        if not known_clean and (work := self.find_user_changes()):
            raise StepFailedError(
                "WORKTREE_DIRTY",
                f"{self.path} has {work}. Move what you want to keep to your source branch, "
                "then discard the rest with `rollproof port --discard`.",
            )
        if self._state.placed is None or not self.path.exists():
            self._create(commit)
        elif self._state.placed == commit:
            return
        self._empty_submodules()
        self.update_state(placed=commit, in_use=True)
        self.git.run("checkout", "--quiet", "--force", "--detach", commit)
        self.update_state(in_use=False)

    def discard(self, commit: str | None = None) -> None:
        """Go back to a commit, by default the one that we placed. What differs is set aside."""
        if self.path.exists() and self._state.placed:
            self.update_state(placed=commit or self._state.placed)
            self._restore()

    def stray_paths(self) -> set[str]:
        """Untracked and ignored paths that no setup made. A wholly untracked folder is one path."""
        return self._without_setup_outputs(self.git.fields("ls-files", "-z", "--others", "--directory"))

    def remove_stray_paths(self) -> None:
        for path in self.stray_paths():
            remove_path(self.path / path)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """What commands do to the tree meanwhile is set aside afterwards, or next time if we are killed.

        A caller that has seen that they did nothing says so with `note(in_use=False)`.
        """
        self.update_state(in_use=True)
        try:
            yield
        finally:
            if self._state.in_use:
                self._restore(routine=True)
            else:
                self._remove_index_lock()

    def remove(self) -> None:
        for path in (self.path, self._state_path):
            remove_path(path)
        if self._linked and self._repository.exists():
            isolated_git(self._repository).run("worktree", "prune")

    @property
    def _state(self) -> _CheckoutState:
        return _CheckoutState.read(self._state_path) or _CheckoutState()

    def _create(self, commit: str) -> None:
        self.remove()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        git = isolated_git(self._repository)
        if self._linked:
            git.run("worktree", "add", "--force", "--force", "--detach", "--no-checkout", str(self.path), commit)
        else:
            git.run(
                "clone", "--quiet", "--no-checkout", "--template=", "--config=core.autocrlf=false", ".", str(self.path)
            )
            if not self.git.commit(commit):  # A clone of a shallow repository gets only its branches.
                self.git.run("fetch", "--quiet", "--update-shallow", "origin", commit)

    def _empty_submodules(self) -> None:
        """A setup filled them for another commit, and git would leave them so."""
        if (self.path / ".gitmodules").exists():
            self.update_state(made=())
            for entry in self.git.fields("ls-files", "--stage", "-z"):
                if entry.startswith("160000 ") and (folder := self.path / entry.partition("\t")[2]).is_dir():
                    remove_path(folder)
                    folder.mkdir()

    def _changed_paths(self) -> set[str]:
        """Tracked paths that are edited, or hidden from git status, and untracked ones that no setup made."""
        status = Repository.around(str(self.path)).status()
        return {*status.modified, *status.staged, *self._hidden_paths(), *self._without_setup_outputs(status.untracked)}

    def _hidden_paths(self) -> list[str]:
        return Index(self.git.run(*index.LIST)).unchecked()

    def _without_setup_outputs(self, paths: Iterable[str]) -> set[str]:
        made = {path for each in self.setup_outputs for path in each.paths}
        holders = {folder for path in made for folder in folders_above(path)}
        return {p for p in paths if p not in made and p not in holders and made.isdisjoint(folders_above(p))}

    def _remove_index_lock(self) -> None:
        """A command that was killed may have been git."""
        Path(self.git.line("rev-parse", "--absolute-git-dir"), "index.lock").unlink(missing_ok=True)

    def _restore(self, *, routine: bool = False) -> None:
        """A person may have been typing here too, so what differs is moved away and not deleted."""
        self._remove_index_lock()
        placed = self._state.placed or "HEAD"
        paths = self._changed_paths()
        if (head := self.git.commit("HEAD")) != placed and head:
            self.git.run("update-ref", f"refs/rollproof/set-aside/{head}", head)
        if paths or head != placed:
            # Only what commands leave in the usual way is replaced, the next time that they do.
            routine = routine and head == placed and paths.isdisjoint(self.git.fields("ls-files", "-z"))
            target = self.set_aside / (
                "leftovers" if routine else f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
            )
            remove_path(target)
            for path in paths:
                if os.path.lexists(self.path / path):
                    (target / path).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(self.path / path, target / path)
            if not routine and target.exists():
                self._notify(f"What differed in the worktree was moved to {target}.")
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                self.git.run("update-index", flag, "-z", "--stdin", stdin=terminated(self._hidden_paths()))
            self.git.run("checkout", "--quiet", "--force", "--detach", placed)
        self.update_state(in_use=False)


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        for folder, _, _ in os.walk(path):  # Go's module cache, for one, is read-only.
            os.chmod(folder, 0o700)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
