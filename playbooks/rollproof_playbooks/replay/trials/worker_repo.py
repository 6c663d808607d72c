"""Creating a worker's repository, which has the base as one commit and nothing from after the base."""

import os
import shutil
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.grader.task import ReplayTask
from rollproof_playbooks.replay.pins import source

# The author is the same for every task, so that the commit does not reveal when or by whom the fix was made.
_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Replay"), ("EMAIL", "replay@localhost"), ("DATE", "2000-01-01T00:00:00Z"))
}


def create_worker_repo(task: ReplayTask, folder: Path) -> str:
    """Create the repository in a new or empty folder, and return its commit. Only that commit's objects are copied."""
    existed = folder.exists()
    if existed and not (folder.is_dir() and not os.listdir(folder)):
        raise RollproofError("FOLDER_NOT_EMPTY", f"{folder} already exists. Name a new or empty folder.")
    if folder.is_relative_to(task.source.top):
        message = f"{folder} is inside the source repository, where a worker would find the fix. Name another folder."
        raise RollproofError("BAD_CALL", message)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return _populate(task, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        if existed:
            folder.mkdir(exist_ok=True)
        raise


def _populate(task: ReplayTask, folder: Path) -> str:
    commit = task.source.git.with_variables(**_AUTHOR).read_line("commit-tree", "-m", "Start", task.start_tree())
    worker_git = source.scratch_git(folder).with_settings(("core.logAllRefUpdates", "false"))
    source.init_repository(
        worker_git, folder / ".git", "--initial-branch=main", f"--object-format={task.source.algorithm}"
    )
    task.source.copy_objects([commit], folder / ".git/objects")
    worker_git.run("update-ref", "refs/heads/main", commit)
    worker_git.run("read-tree", "--reset", "-u", commit)
    return commit
