"""Remove the lock files that a killed git command has left. git itself never does, and fails until they are gone."""

import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from rollproof_evidence.diagnostics import debug

_LIVE_LOCK_SECONDS = 1
"""How long a lock gets to disappear by itself, in case its holder is not visible from here."""


def remove_from_clone(clone: Path) -> None:
    """Remove the locks in Rollproof's clone and its worktrees, and the worktrees that git did not finish adding."""
    patterns = ("*.lock", "refs/**/*.lock", "logs/**/*.lock", "worktrees/*/*.lock", "worktrees/*/rebase-merge/*.lock")
    locks = [path for pattern in patterns for path in clone.glob(pattern)]
    # git locks a worktree while it adds it. Until then its HEAD is invalid, which fails every fetch.
    half_added = [path.parent for path in clone.glob("worktrees/*/locked") if not path.with_name("index").exists()]
    remove([*locks, *half_added], clone.parent)


def remove(locks: Iterable[Path], folder: Path) -> None:
    """Remove these locks, unless git is running in `folder`."""
    found = [lock for lock in locks if lock.exists()]
    if not found:
        return
    time.sleep(_LIVE_LOCK_SECONDS)
    if _is_git_running_in(folder):
        return
    for lock in found:
        debug(f"Removing {lock}, which a killed git command has left.")
        if lock.is_dir():
            shutil.rmtree(lock)
        else:
            lock.unlink(missing_ok=True)


def _is_git_running_in(folder: Path) -> bool:
    import psutil  # Slow to import, and seldom needed.

    return any(
        process.info["cwd"] and Path(process.info["cwd"]).is_relative_to(os.path.realpath(folder))
        for process in psutil.process_iter(["name", "cwd"])
        if (process.info["name"] or "").startswith("git")
    )
