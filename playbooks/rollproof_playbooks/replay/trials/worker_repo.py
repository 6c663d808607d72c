"""A worker's repository: the base as one commit, with nothing from after it."""

import os
import shutil
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.grader.task import ReplayTask
from rollproof_playbooks.replay.pins import source

# The same for every task, so that the commit says nothing of when or by whom the fix was made.
_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Replay"), ("EMAIL", "replay@localhost"), ("DATE", "2000-01-01T00:00:00Z"))
}


def create_worker_repo(task: ReplayTask, folder: Path) -> str:
    """Returns the commit. Its objects are copied, and none but its own."""
    existed = folder.exists()
    if existed and not (folder.is_dir() and not os.listdir(folder)):
        raise RollproofError("FOLDER_NOT_EMPTY", f"{folder} is there already. Name a new or empty folder.")
    if folder.is_relative_to(task.source.top):
        raise RollproofError(
            "BAD_CALL", f"{folder} is inside the source repository, where a worker would find the fix."
        )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return _fill(task, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        if existed:
            folder.mkdir(exist_ok=True)
        raise


def _fill(task: ReplayTask, folder: Path) -> str:
    commit = task.source.git.using(**_AUTHOR).line("commit-tree", "-m", "Start", task.start_tree())
    theirs = source.isolated_git(folder).configured(("core.logAllRefUpdates", "false"))
    source.init_repository(theirs, folder / ".git", "--initial-branch=main", f"--object-format={task.source.algorithm}")
    task.source.copy_objects([commit], folder / ".git/objects")
    theirs.run("update-ref", "refs/heads/main", commit)
    theirs.run("read-tree", "--reset", "-u", commit)
    return commit
