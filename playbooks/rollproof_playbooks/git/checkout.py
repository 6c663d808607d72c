"""A checkout that Rollproof manages. It records what Rollproof put there, so a person's changes can be told apart."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rollproof_evidence.model import Model
from rollproof_playbooks.git import lfs, line_endings, trees
from rollproof_playbooks.git.clone import Clone, isolated_git
from rollproof_playbooks.outcome import StepFailedError
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.git import join_nul
from rollproof_runtime.workspace import index
from rollproof_runtime.workspace.files import folders_above
from rollproof_runtime.workspace.index import Index
from rollproof_runtime.workspace.repository import Repository

_SUBMODULE_MODE = "160000"


class SetupOutput(Model):
    """A setup command that has run, and the untracked paths that it created."""

    key: str
    """A digest of the command, its variables and tools, and all earlier setup commands."""
    paths: tuple[str, ...]


class CheckoutState(StateFile):
    """What Rollproof has done to a checkout. It is stored beside the checkout's folder."""

    placed: str | None = None
    """The commit that Rollproof last checked out."""
    in_use: bool = False
    """Whether git or a command may have changed the tree since. It stays set if Rollproof is killed."""
    made: tuple[SetupOutput, ...] = ()
    """The setup commands whose output is in the checkout, in order."""
    attributes: str | None = None
    """The listing of the .gitattributes files that every file was written under. None if that is not known."""


class Checkout:
    """A folder with one commit checked out: a worktree of the clone, or a separate clone of `copy_of`."""

    def __init__(
        self,
        path: Path,
        clone: Clone,
        *,
        copy_of: Path | None = None,
        notify: Callable[[str], object] = lambda message: None,
        port_folder: Path | None = None,
    ) -> None:
        self.path = path
        # If a command removes .git, git must fail. It must not find a user's repository in a parent folder.
        self.git = isolated_git(path).with_variables(GIT_CEILING_DIRECTORIES=str(path.parent))
        self.set_aside = path.with_name(f"{path.name}.set-aside")
        self.clone = clone
        self.port_folder = port_folder or path.parent
        """The folder of the rollout that ports here. It holds the port's state and the saved resolutions."""
        self.is_worktree = copy_of is None
        """Whether this is a worktree, which later runs use again. A separate clone is used for one run."""
        self._repository = copy_of or clone.path
        self._notify = notify
        self.setup_records_path = path.with_name(f"{path.name}.setup.json")
        self._state_path = find_state_path(path)

    @property
    def setup_outputs(self) -> tuple[SetupOutput, ...]:
        return self._state.made

    def update_state(self, **changes: object) -> None:
        """Change fields of the stored state: `placed`, `in_use` or `made`."""
        self._state.model_copy(update=changes).write(self._state_path)

    def find_user_changes(self) -> str | None:
        """Describe the changes in the checkout that Rollproof did not make. Return None if there are none."""
        if not self.path.exists() or self._state.placed is None:
            return None
        if self._state.in_use:
            self._restore()
        head = self.git.resolve_commit("HEAD")
        if head != self._state.placed:
            return f"a commit that is not part of the port ({(head or 'none')[:12]})"
        paths = self._changed_paths()
        return f"uncommitted changes to {trees.list_paths(paths)}" if paths else None

    def check_out(self, commit: str, *, known_clean: bool = False) -> None:
        """Check out a commit, or raise WORKTREE_DIRTY if that would overwrite a person's changes.

        `known_clean` skips the search for such changes. Pass it only if `find_user_changes` has just found none.
        """
        user_changes = None if known_clean else self.find_user_changes()
        if user_changes:
            raise StepFailedError(
                "WORKTREE_DIRTY",
                f"{self.path} has {user_changes}. Move what you want to keep to your source branch, "
                "then discard the rest with `rollproof port --discard`.",
            )
        is_new = self._state.placed is None or not self.path.exists()
        if is_new:
            self._create(commit)
        elif self._state.placed == commit:
            return
        self.empty_submodules()
        self.update_state(placed=commit, in_use=True)
        self.git.run("checkout", "--quiet", "--force", "--detach", commit)
        attributes = self._list_attributes()
        is_uniform = is_new or attributes == self._state.attributes
        self.update_state(in_use=False, attributes=attributes if is_uniform else None)

    def match_fresh_clone(self) -> None:
        """Give the files the bytes that a fresh clone would: converted by today's attributes, and with LFS content."""
        attributes = self._list_attributes()
        commit = str(self._state.placed)
        if self._state.attributes != attributes:  # git leaves a file alone if only its attributes change.
            self.update_state(in_use=True)
            for path in self.git.read_fields("ls-files", "-z"):
                if not (self.path / path).is_dir():
                    (self.path / path).unlink(missing_ok=True)
            self.git.run("checkout", "--quiet", "--force", "--detach", commit)
            self.update_state(attributes=attributes, in_use=False)
        if attributes and lfs.is_installed() and lfs.is_used(self.git, commit):
            lfs.fill_checkout(self.clone, self.git, commit)

    def list_submodules(self) -> list[str]:
        if not (self.path / ".gitmodules").exists():
            return []
        entries = self.git.read_fields("ls-files", "--stage", "-z")
        return [entry.partition("\t")[2] for entry in entries if entry.startswith(f"{_SUBMODULE_MODE} ")]

    def find_edited_submodules(self) -> list[str]:
        """Return the submodules that are at another commit, or in which a tracked file was changed."""
        pathspecs = [f":(literal){path}" for path in self.list_submodules()]
        if not pathspecs:
            return []
        return self.git.read_fields("diff", "--ignore-submodules=untracked", "--name-only", "-z", "--", *pathspecs)

    def empty_submodules(self) -> None:
        """Empty each submodule's folder. git would leave what a setup put there for another commit."""
        for path in self.list_submodules():
            if (self.path / path).is_dir():
                remove_path(self.path / path)
                (self.path / path).mkdir()

    def discard(self, commit: str | None = None) -> None:
        """Reset to `commit`, or to the last commit checked out. Changed files are moved to the set-aside folder."""
        if self.path.exists() and self._state.placed:
            self.update_state(placed=commit or self._state.placed)
            self._restore()

    def stray_paths(self) -> set[str]:
        """Return the untracked and ignored paths that no setup created. A wholly untracked folder is one path."""
        return self._without_setup_outputs(self.git.read_fields("ls-files", "-z", "--others", "--directory"))

    def remove_stray_paths(self) -> None:
        for path in self.stray_paths():
            remove_path(self.path / path)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Mark the checkout as used by commands, and set their changes aside when the block ends.

        If Rollproof is killed, the next run sets the changes aside. A caller that has seen that the commands changed
        nothing can skip this work with `update_state(in_use=False)`.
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
        for path in (self.path, self._state_path, self.setup_records_path):
            remove_path(path)
        if self.is_worktree and self._repository.exists():
            isolated_git(self._repository).run("worktree", "prune")

    @property
    def _state(self) -> CheckoutState:
        return read_state(self.path)

    def _create(self, commit: str) -> None:
        self.remove()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        git = isolated_git(self._repository)
        if self.is_worktree:
            git.run("worktree", "add", "--force", "--force", "--detach", "--no-checkout", str(self.path), commit)
        else:
            git.run(
                "clone", "--quiet", "--no-checkout", "--template=", "--config=core.autocrlf=false", ".", str(self.path)
            )
            if not self.git.resolve_commit(commit):  # A clone of a shallow repository gets only its branches.
                self.git.run("fetch", "--quiet", "--update-shallow", "origin", commit)

    def _changed_paths(self) -> set[str]:
        """Return tracked paths that are edited or hidden from git status, and untracked paths that no setup created."""
        status = Repository.discover(str(self.path)).status()
        modified = set(status.modified)
        if modified:  # That status ran with no filter, so it may have taken a file's LFS content for an edit.
            line_endings.exempt_unnormalized(self.git, modified)
            modified.intersection_update(self.git.read_fields("diff", "--no-renames", "--name-only", "-z"))
        untracked = self._without_setup_outputs(status.untracked)
        return {*modified, *status.staged, *self._hidden_paths(), *self.find_edited_submodules(), *untracked}

    def _list_attributes(self) -> str:
        return self.git.read_line("ls-files", "--stage", "--", ":(glob)**/.gitattributes")

    def _hidden_paths(self) -> list[str]:
        """Return the paths that are marked assume-unchanged or skip-worktree."""
        return Index(self.git.run(*index.LS_FILES_ARGUMENTS)).list_unchecked_paths()

    def _without_setup_outputs(self, paths: Iterable[str]) -> set[str]:
        """Leave out the paths that a setup created, the paths inside them, and the folders that contain them."""
        created = {path for output in self.setup_outputs for path in output.paths}
        parents = {folder for path in created for folder in folders_above(path)}
        return {
            path
            for path in paths
            if path not in created and path not in parents and created.isdisjoint(folders_above(path))
        }

    def _remove_index_lock(self) -> None:
        """Remove the index lock that a killed git command may have left."""
        Path(self.git.read_line("rev-parse", "--absolute-git-dir"), "index.lock").unlink(missing_ok=True)

    def _restore(self, *, routine: bool = False) -> None:
        """Reset the checkout to the commit that Rollproof checked out.

        Changed files are moved away and not deleted, because a person may have been editing here too.
        `routine` means that commands have just finished in the normal way, so untracked files are expected.
        """
        self._remove_index_lock()
        placed = self._state.placed or "HEAD"
        paths = self._changed_paths()
        head = self.git.resolve_commit("HEAD")
        if head and head != placed:
            self.git.run("update-ref", f"refs/rollproof/set-aside/{head}", head)
        if paths or head != placed:
            only_leftovers = routine and head == placed and paths.isdisjoint(self.git.read_fields("ls-files", "-z"))
            self._move_aside(paths, only_leftovers=only_leftovers)
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                self.git.run("update-index", flag, "-z", "--stdin", stdin=join_nul(self._hidden_paths()))
            self.git.run("checkout", "--quiet", "--force", "--detach", placed)
        self.update_state(in_use=False)

    def _move_aside(self, paths: Iterable[str], *, only_leftovers: bool) -> None:
        """Move paths to the set-aside folder. Leftovers of commands replace the last ones; anything else is kept."""
        if only_leftovers:
            target = self.set_aside / "leftovers"
        else:
            target = self.set_aside / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        remove_path(target)
        for path in paths:
            if os.path.lexists(self.path / path):
                (target / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.path / path, target / path)
        if not only_leftovers and target.exists():
            self._notify(f"The changed files in the worktree were moved to {target}.")


def read_state(checkout: Path) -> CheckoutState:
    return CheckoutState.read(find_state_path(checkout)) or CheckoutState()


def find_state_path(checkout: Path) -> Path:
    return checkout.with_name(f"{checkout.name}.json")


def remove_path(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        for folder, _, _ in os.walk(path):  # Some folders are read-only, such as Go's module cache.
            os.chmod(folder, 0o700)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
