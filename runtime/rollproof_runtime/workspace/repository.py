"""Reading a repository's state without writing to it or running any program that it has configured."""

import os
import re
from dataclasses import dataclass

from rollproof_runtime.git import Git, GitError, RunningGit, split_nul
from rollproof_runtime.workspace.files import FileTree, Listing, get_mode, is_folder

_TIMEOUT_SECONDS = 120
_STRICT_STATUS_SETTINGS = (
    ("core.checkStat", "default"),
    ("core.ignoreCase", "false"),
    ("core.ignoreStat", "false"),
    ("core.trustCtime", "true"),
    ("core.untrackedCache", "false"),
)
"""Overrides for the settings that could make git overlook a change."""
_PROGRAM_KEY = re.compile(
    r"core\.(fsmonitor|hookspath|sshcommand|editor|pager|askpass|gitproxy|alternaterefscommand)"
    r"|sequence\.editor|interactive\.difffilter|uploadpack\.packobjectshook|init\.templatedir"
    r"|diff\.external|diff\..*\.(command|textconv)|filter\..*\.(clean|smudge|process)|merge\..*\.driver"
    r"|(difftool|mergetool|browser|man|guitool)\..*\.(cmd|path)|(tar|trailer)\..*\.(cmd|command)"
    r"|credential\.(.*\.)?helper|gpg\.(.*\.)?(program|defaultkeycommand)|remote\..*\.(uploadpack|receivepack|vcs)"
    r"|protocol\.(ext\.)?allow|sendemail\..*(cmd|smtpserver)|imap\.tunnel|pager\..*|hook\..*",
    re.DOTALL,
)
_FILTER_KEY = re.compile(r"filter\.(?P<name>.*)\.(clean|smudge|process)", re.DOTALL)


@dataclass(frozen=True)
class Setting:
    """One git config entry. The order of the fields is a stored format: see `storage`."""

    scope: str
    key: str
    value: str

    @property
    def runs_a_program(self) -> bool:
        if self.key.startswith(("alias.", "submodule.")):
            return self.value.startswith("!")
        return bool(_PROGRAM_KEY.fullmatch(self.key)) and self.value not in ("false", "never", "")


@dataclass(frozen=True)
class GitStatus:
    modified: tuple[str, ...]
    """Tracked files that differ from the index."""
    staged: tuple[str, ...]
    untracked: tuple[str, ...]
    ignored: tuple[str, ...]

    @property
    def dirty(self) -> bool:
        return bool(self.modified or self.staged or self.untracked)


@dataclass(frozen=True)
class Repository:
    """A git repository, pinned to its folders so that nothing written later can point git elsewhere.

    The order of the fields is a stored format: see `storage`.
    """

    top: str
    git_dir: str
    common_dir: str
    algorithm: str
    """The hash algorithm of object ids: sha1 or sha256."""

    @classmethod
    def discover(cls, folder: str) -> "Repository":
        """Return the repository that contains a folder. Raises GitError if there is none."""
        git = Git(folder, timeout=_TIMEOUT_SECONDS)
        options = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
        values = git.read_line("rev-parse", "--path-format=absolute", *options).split("\n")
        if len(values) != len(options):  # A folder's name has a newline in it.
            values = [git.read_line("rev-parse", "--path-format=absolute", option) for option in options]
        repository = cls(*values)
        if os.path.commonpath([repository.top, os.path.realpath(folder)]) != repository.top:
            raise GitError(f"core.worktree makes {repository.top} the work tree, not {folder}.")
        return repository

    @property
    def git(self) -> Git:
        # With no protocol allowed, a partial clone cannot start a transport to fetch what it lacks.
        variables = {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": self.top, "GIT_ALLOW_PROTOCOL": "none"}
        return Git(self.top, _STRICT_STATUS_SETTINGS, variables, _TIMEOUT_SECONDS)

    @property
    def stash_log(self) -> str:
        return os.path.join(self.common_dir, "logs", "refs", "stash")

    def head(self) -> str | None:
        """Return the commit id of HEAD, or None while HEAD is unborn."""
        result = self.git.try_run("rev-parse", "--quiet", "--verify", "HEAD^{commit}")
        # The second command tells an unborn HEAD from a HEAD that names a missing commit, which is an error.
        if result.code == 1 and not result.stderr and self.git.try_run("rev-parse", "--verify", "HEAD").code:
            return None
        return result.check_output().decode().strip()

    def settings(self) -> tuple[Setting, ...]:
        """Return the config entries of every scope, apart from our own overrides."""
        fields = self.git.read_fields("config", "--list", "--show-scope", "-z")
        settings = []
        for scope, entry in zip(fields[::2], fields[1::2], strict=True):
            if scope != "command":
                key, _, value = entry.partition("\n")
                settings.append(Setting(scope, key, value))
        return tuple(settings)

    def start_status(self, settings: tuple[Setting, ...], *paths: str, submodules: bool = False) -> RunningGit:
        """Start `git status` with every filter turned off.

        Git would otherwise run clean filters on the files that it cannot judge by their times.
        """
        filters_off = [
            (f"filter.{name}.{key}", value)
            for name in find_filter_names(settings)
            for key, value in (("clean", ""), ("process", ""), ("required", "false"))
        ]
        return self.git.with_settings(*filters_off).start(
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--ignored=matching",
            f"--ignore-submodules={'dirty' if submodules else 'all'}",
            "--",
            *paths,
        )

    def status(self, *paths: str) -> GitStatus:
        return read_status(self.start_status(self.settings(), *paths, submodules=True))

    def is_shared(self) -> bool:
        """Return whether other worktrees use the same hooks and config."""
        worktrees_folder = os.path.join(self.common_dir, "worktrees")
        return os.path.isdir(worktrees_folder) and bool(os.listdir(worktrees_folder))

    def hooks(self, folder: str) -> dict[str, str]:
        """Return a fingerprint of each hook in a folder, by the hook's path in that folder."""
        tree = FileTree(os.path.realpath(folder))
        fingerprints = {}
        pending = [""]
        while pending:
            subfolder = pending.pop()
            listing = tree.list_folder(subfolder) or Listing()
            for name, stamp in listing.entries().items():
                path = subfolder + name
                if is_folder(stamp):
                    pending.append(f"{path}/")
                elif not name.endswith(".sample"):
                    fingerprints[path] = f"{get_mode(stamp):o}:{tree.hash_file(path, 'sha256')}"
        return fingerprints


def find_filter_names(settings: tuple[Setting, ...]) -> set[str]:
    matches = (_FILTER_KEY.fullmatch(setting.key) for setting in settings)
    return {match["name"] for match in matches if match}


def get_setting(settings: tuple[Setting, ...], key: str) -> str | None:
    """Return the value that git uses for a key, which is the last one, or None if the key is not set."""
    for setting in reversed(settings):
        if setting.key == key:
            return setting.value
    return None


def read_status(running: RunningGit) -> GitStatus:
    """Wait for a command from `Repository.start_status`, and parse its output."""
    # Each line is the index's status letter, the work tree's status letter, a space and the path.
    lines = split_nul(running.wait().check_output())
    return GitStatus(
        modified=tuple(line[3:] for line in lines if line[1] not in " ?!"),
        staged=tuple(line[3:] for line in lines if line[0] not in " ?!"),
        untracked=tuple(line[3:] for line in lines if line[0] == "?"),
        ignored=tuple(line[3:] for line in lines if line[0] == "!"),
    )
