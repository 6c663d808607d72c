"""A repository's work areas. Each is a clone with its two worktrees, and one run at a time uses it.

Runs take the areas in turn, so the next change finds the last one's setup. There is a further area only while the
others are in use, or hold work that a person has not finished. A rollout's folder has the link `port`, which leads to
the worktree of the area that has its commits. Release 0.2.0 kept an area in each rollout's own folder.
"""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence import durable, layout
from rollproof_playbooks.git import port_state, stale_locks
from rollproof_playbooks.git.checkout import Checkout, remove_path
from rollproof_playbooks.git.clone import Clone
from rollproof_playbooks.playbook.model import Upstream
from rollproof_playbooks.state_file import StateFile
from rollproof_runtime.git import Git, marking
from rollproof_runtime.polling import poll
from rollproof_runtime.process import marks, watchdog
from rollproof_runtime.workspace.repository import Repository

_CLONE = "clone.git"
_WORKTREE = "port"
_RESOLUTIONS = "rr-cache"
_MAX_WAIT_SECONDS = 120
"""How long a rollout waits for its own area, while another run looks whether that area is free."""


class _LastUser(StateFile):
    rollout: str | None
    """The folder of the rollout that used the area last. None after a run that has no rollout."""


@dataclass(frozen=True)
class WorkArea:
    folder: Path
    repository: Repository
    upstream: Upstream

    @property
    def clone(self) -> Clone:
        return Clone(self.folder / _CLONE, self.repository, self.upstream)

    @property
    def scratch(self) -> Path:
        """The folder for files that last one run: the local forge's CI clone, and a rehearsal's forge and server."""
        return self.folder / "scratch"

    @property
    def last_user(self) -> Path | None:
        stored = _LastUser.read(self.folder / "user.json")
        return Path(stored.rollout) if stored and stored.rollout else None

    def worktree(self, notify: Callable[[str], object] = lambda message: None) -> Checkout:
        return Checkout(self.folder / _WORKTREE, self.clone, notify=notify, port_folder=self.last_user)

    def base_worktree(self) -> Checkout:
        return Checkout(self.folder / "base", self.clone)

    def holds_unfinished_work(self) -> bool:
        port = port_state.read(self.worktree())
        return bool((port and not port.head) or self.worktree().find_user_changes())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out, and clear up after a killed run. Raise BlockingIOError if the area is in use."""
        (self.folder / "lock").mkdir(parents=True, exist_ok=True)
        mark = marks.new_mark()
        with (
            durable.locked(self.folder / "lock", wait=False),
            watchdog.watch(mark, self.folder / "watchdog"),
            marking(mark),
        ):
            stale_locks.remove_from_clone(self.folder / _CLONE)
            remove_path(self.scratch)
            try:
                yield
            finally:
                remove_path(self.scratch)


@dataclass(frozen=True)
class WorkAreas:
    """The work areas in one repository's folder."""

    folder: Path
    repository: Repository
    upstream: Upstream

    def list_shared(self) -> list[WorkArea]:
        numbers = sorted(int(name) for name in layout.list_folder(self.folder) if name.isdecimal())
        return [self._area(self.folder / str(number)) for number in numbers]

    def find_for(self, rollout: Path) -> WorkArea | None:
        """Return the area that has a rollout's commits."""
        folder = (rollout / _WORKTREE).resolve().parent
        return self._area(folder) if (folder / _CLONE).exists() else None

    def reading_git(self) -> Git:
        """Return a git runner that can read the commits of the user's repository and of every area, with no lock."""
        quoted = (str(area.clone.path / "objects").replace("\\", "\\\\").replace('"', '\\"') for area in self._clones())
        folders = os.pathsep.join(f'"{folder}"' for folder in quoted)
        return self.repository.git.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES=folders, GIT_NO_LAZY_FETCH="1")

    def lease(self, stack: ExitStack, rollout: Path | None) -> WorkArea:
        """Lock an area until `stack` closes, and prepare it for a rollout, or for a run that has no rollout."""
        own = self.find_for(rollout) if rollout else None
        numbered = (self._area(self.folder / str(number)) for number in itertools.count(1))
        area = next(area for area in itertools.chain(filter(None, [own]), numbered) if _try_lock(stack, area, rollout))
        existed = area.clone.path.exists()
        area.clone.create_if_missing()
        if own and own != area:
            area.clone.take_objects_from(own.clone.path)
        if rollout is None or area.last_user != rollout:
            if existed and area.folder != rollout:
                area.clone.refresh_user_refs()
            _LastUser(rollout=str(rollout) if rollout else None).write(area.folder / "user.json")
        if rollout and area.folder != rollout:
            self.move_rollout(rollout, area)
            # git keeps its recorded resolutions in the clone, but they are the rollout's.
            (rollout / _RESOLUTIONS).mkdir(exist_ok=True)
            _replace_link(area.clone.path / _RESOLUTIONS, rollout / _RESOLUTIONS)
        return area

    def move_rollout(self, rollout: Path, area: WorkArea) -> None:
        """Note that a rollout's commits are in `area` from now on."""
        own_resolutions = rollout / _CLONE / _RESOLUTIONS
        if own_resolutions.is_dir():
            own_resolutions.rename(rollout / _RESOLUTIONS)
        _replace_link(rollout / _WORKTREE, area.folder / _WORKTREE)

    def _clones(self) -> list[WorkArea]:
        return [area for area in self.list_shared() if area.clone.path.exists()]

    def _area(self, folder: Path) -> WorkArea:
        return WorkArea(folder, self.repository, self.upstream)


def _try_lock(stack: ExitStack, area: WorkArea, rollout: Path | None) -> bool:
    """Lock an area, unless it is in use or holds another rollout's unfinished work."""

    def is_ours() -> bool:
        return rollout is not None and rollout in (area.folder, area.last_user)

    for _ in poll(_MAX_WAIT_SECONDS, 0.05):
        with suppress(BlockingIOError), ExitStack() as attempt:
            attempt.enter_context(area.locked())
            if not is_ours() and area.holds_unfinished_work():
                return False
            stack.enter_context(attempt.pop_all())
            return True
        if not is_ours():
            break
    return False


def _replace_link(link: Path, target: Path) -> None:
    if not (link.is_symlink() and link.readlink() == target):
        draft = link.with_name(f"{link.name}.draft")
        draft.unlink(missing_ok=True)
        draft.symlink_to(target)
        if not link.is_symlink():
            remove_path(link)
        draft.replace(link)
