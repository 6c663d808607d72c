"""The baseline's ignore rules, as git itself reads them. Rules added since hide nothing."""

import os
from collections.abc import Iterable
from contextlib import suppress

from rollproof_runtime.git import Git, GitError, split, terminated
from rollproof_runtime.workspace.baseline import Baseline, Origin
from rollproof_runtime.workspace.files import parent


class IgnoreRules:
    """Keeps a copy of the rules in an empty repository under `scratch`, and asks git about that."""

    def __init__(self, baseline: Baseline, scratch: str) -> None:
        self._baseline = baseline
        self._scratch = scratch
        self._copies: dict[str, str] = {}
        self._known = dict.fromkeys(baseline.listings, False) | dict.fromkeys(baseline.ignored_folders, True)
        with suppress(OSError):  # Now, while the disk has room: a worker may fill it.
            for origin in baseline.origins:
                self._copy(origin)

    def learn(self, paths: Iterable[str]) -> None:
        """Find out about files and folders, with one git process for each repository."""
        asked: dict[str, list[str]] = {}
        for path in paths:
            if path not in self._known:
                if self._known.get(parent(path)):
                    self._known[path] = True
                else:
                    asked.setdefault(self._baseline.origin_of(path).prefix, []).append(path)
        for prefix, batch in asked.items():
            try:
                self._ask(self._baseline.origin_of(prefix), batch)
            except (GitError, OSError):
                continue

    def ignores(self, path: str) -> bool | None:
        """None if git could not say."""
        return self._known.get(path)

    def _ask(self, origin: Origin, paths: list[str]) -> None:
        copy = self._copies.get(origin.prefix) or self._copy(origin)
        for as_folders in (False, True):
            # "./" keeps a name from being read as pathspec magic.
            names = {
                f"./{path[len(origin.prefix) :].rstrip('/')}": path
                for path in paths
                if path.endswith("/") is as_folders
            }
            if names:
                self._check(copy, names, as_folders=as_folders)

    def _check(self, copy: str, names: dict[str, str], *, as_folders: bool) -> None:
        # git looks at the disk to tell whether a rule for folders applies.
        made = [path for name in names if as_folders for path in _make_folders(copy, name)]
        try:
            git = Git(copy, (("core.excludesFile", os.devnull), ("core.ignoreCase", "false")), timeout=120)
            reply = git.attempt("check-ignore", "--no-index", "--stdin", "-z", stdin=terminated(list(names)))
        finally:
            for path in reversed(made):
                os.rmdir(path)
        ignored = set(split(b"" if reply.code == 1 else reply.checked()))
        self._known |= {path: name in ignored for name, path in names.items()}

    def _copy(self, origin: Origin) -> str:
        copy = os.path.join(self._scratch, f"rules-{len(self._copies)}")
        files = {".git/HEAD": b"ref: refs/heads/main\n", ".git/info/exclude": origin.excludes}
        for folder, rules in self._baseline.rules.items():
            if self._baseline.origin_of(folder) is origin:
                files[f"{folder[len(origin.prefix) :]}.gitignore"] = rules
        for folder in (".git/objects", ".git/refs", *map(os.path.dirname, files)):
            os.makedirs(os.path.join(copy, folder), exist_ok=True)
        for name, content in files.items():
            with open(os.path.join(copy, name), "wb") as file:
                file.write(content)
        self._copies[origin.prefix] = copy
        return copy


def _make_folders(top: str, name: str) -> list[str]:
    """Make a folder and those above it, and return the ones that are new."""
    made = []
    for part in name.split("/")[1:]:
        top = os.path.join(top, part)
        if not os.path.lexists(top):
            os.mkdir(top)
            made.append(top)
    return made
