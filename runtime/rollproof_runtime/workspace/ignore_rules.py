"""The baseline's ignore rules, evaluated by git itself. A rule that was added after the baseline hides nothing."""

import os
from collections.abc import Iterable

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_runtime.git import Git, GitError, join_nul, split_nul
from rollproof_runtime.workspace.baseline import Baseline
from rollproof_runtime.workspace.files import parent_folder
from rollproof_runtime.workspace.origin import Origin

_CHECK_SETTINGS = (("core.excludesFile", os.devnull), ("core.ignoreCase", "false"))
_CHECK_TIMEOUT_SECONDS = 120
_NOTHING_IGNORED_EXIT_CODE = 1


class IgnoreRules:
    """A copy of each repository's rules in an empty repository under `scratch`, which git is asked about."""

    def __init__(self, baseline: Baseline, scratch: str) -> None:
        self._baseline = baseline
        self._scratch = scratch
        self._copy_folders: dict[str, str] = {}
        """For each repository's prefix, the folder that holds the copy of its rules."""
        self._is_ignored = dict.fromkeys(baseline.listings, False) | dict.fromkeys(baseline.ignored_folders, True)
        with suppress_and_log(OSError):  # Copy the rules now, because a worker may fill the disk later.
            for origin in baseline.origins:
                self._copy_rules(origin)

    def check_paths(self, paths: Iterable[str]) -> None:
        """Find out which of these files and folders are ignored, with one batch for each repository."""
        batches: dict[str, list[str]] = {}
        for path in paths:
            if path not in self._is_ignored:
                if self._is_ignored.get(parent_folder(path)):
                    self._is_ignored[path] = True
                else:
                    batches.setdefault(self._baseline.find_origin(path).prefix, []).append(path)
        for prefix, batch in batches.items():
            with suppress_and_log(GitError, OSError):
                self._check_batch(self._baseline.find_origin(prefix), batch)

    def is_ignored(self, path: str) -> bool | None:
        """Return the answer that `check_paths` found for a path, or None if git could not give one."""
        return self._is_ignored.get(path)

    def _check_batch(self, origin: Origin, paths: list[str]) -> None:
        copy_folder = self._copy_folders.get(origin.prefix) or self._copy_rules(origin)
        for are_folders in (False, True):
            # "./" keeps a name from being read as pathspec magic.
            paths_by_name = {
                f"./{path[len(origin.prefix) :].rstrip('/')}": path
                for path in paths
                if path.endswith("/") is are_folders
            }
            if paths_by_name:
                ignored = _run_check_ignore(copy_folder, list(paths_by_name), are_folders=are_folders)
                self._is_ignored |= {path: name in ignored for name, path in paths_by_name.items()}

    def _copy_rules(self, origin: Origin) -> str:
        """Write one repository's rules into a new, empty repository, and return its folder."""
        copy_folder = os.path.join(self._scratch, f"rules-{len(self._copy_folders)}")
        files = {".git/HEAD": b"ref: refs/heads/main\n", ".git/info/exclude": origin.excludes}
        for folder, rules in self._baseline.rules.items():
            if self._baseline.find_origin(folder) is origin:
                files[f"{folder[len(origin.prefix) :]}.gitignore"] = rules
        for folder in (".git/objects", ".git/refs", *map(os.path.dirname, files)):
            os.makedirs(os.path.join(copy_folder, folder), exist_ok=True)
        for name, content in files.items():
            with open(os.path.join(copy_folder, name), "wb") as file:
                file.write(content)
        self._copy_folders[origin.prefix] = copy_folder
        return copy_folder


def _run_check_ignore(copy_folder: str, names: list[str], *, are_folders: bool) -> set[str]:
    """Return the names that git ignores."""
    created_folders = []
    if are_folders:  # git looks at the disk to tell whether a rule for folders applies.
        for name in names:
            created_folders += _create_folders(copy_folder, name)
    try:
        git = Git(copy_folder, _CHECK_SETTINGS, timeout=_CHECK_TIMEOUT_SECONDS)
        result = git.try_run("check-ignore", "--no-index", "--stdin", "-z", stdin=join_nul(names))
    finally:
        for path in reversed(created_folders):
            os.rmdir(path)
    if result.code == _NOTHING_IGNORED_EXIT_CODE:
        return set()
    return set(split_nul(result.check_output()))


def _create_folders(top: str, name: str) -> list[str]:
    """Create the folder `name`, which starts with "./", and its parents. Return the folders that are new."""
    created = []
    path = top
    for part in name.split("/")[1:]:
        path = os.path.join(path, part)
        if not os.path.lexists(path):
            os.mkdir(path)
            created.append(path)
    return created
