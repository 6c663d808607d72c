"""Asking a repository about itself, without writing to it or running what it has configured."""

import os
import re
from dataclasses import dataclass

from rollproof_runtime.git import Git, GitError, RunningGit, split
from rollproof_runtime.workspace.files import Listing, Tree, is_folder

_TIMEOUT = 120
_NOTHING_HIDDEN = (
    ("core.checkStat", "default"),
    ("core.ignoreCase", "false"),
    ("core.ignoreStat", "false"),
    ("core.trustCtime", "true"),
    ("core.untrackedCache", "false"),
)
_RUNS_A_PROGRAM = re.compile(
    r"core\.(fsmonitor|hookspath|sshcommand|editor|pager|askpass|gitproxy|alternaterefscommand)"
    r"|sequence\.editor|interactive\.difffilter|uploadpack\.packobjectshook|init\.templatedir"
    r"|diff\.external|diff\..*\.(command|textconv)|filter\..*\.(clean|smudge|process)|merge\..*\.driver"
    r"|(difftool|mergetool|browser|man|guitool)\..*\.(cmd|path)|(tar|trailer)\..*\.(cmd|command)"
    r"|credential\.(.*\.)?helper|gpg\.(.*\.)?(program|defaultkeycommand)|remote\..*\.(uploadpack|receivepack|vcs)"
    r"|protocol\.(ext\.)?allow|sendemail\..*(cmd|smtpserver)|imap\.tunnel|pager\..*|hook\..*",
    re.DOTALL,
)
_FILTER = re.compile(r"filter\.(.*)\.(clean|smudge|process)", re.DOTALL)


@dataclass(frozen=True)
class Setting:
    scope: str
    key: str
    value: str

    @property
    def runs_a_program(self) -> bool:
        if self.key.startswith(("alias.", "submodule.")):
            return self.value.startswith("!")
        return bool(_RUNS_A_PROGRAM.fullmatch(self.key)) and self.value not in ("false", "never", "")


@dataclass(frozen=True)
class GitStatus:
    modified: tuple[str, ...]
    """Tracked, and not what the index holds."""
    staged: tuple[str, ...]
    untracked: tuple[str, ...]
    ignored: tuple[str, ...]

    @property
    def dirty(self) -> bool:
        return bool(self.modified or self.staged or self.untracked)


@dataclass(frozen=True)
class Repository:
    """Pinned by its folders, so that nothing written later can point git elsewhere."""

    top: str
    git_dir: str
    common_dir: str
    algorithm: str

    @classmethod
    def around(cls, folder: str) -> "Repository":
        git = Git(folder, timeout=_TIMEOUT)
        questions = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
        answers = git.line("rev-parse", "--path-format=absolute", *questions).split("\n")
        if len(answers) != len(questions):  # A folder's name has a newline in it.
            answers = [git.line("rev-parse", "--path-format=absolute", question) for question in questions]
        found = cls(*answers)
        if os.path.commonpath([found.top, os.path.realpath(folder)]) != found.top:
            raise GitError(f"core.worktree makes {found.top} the work tree, not {folder}.")
        return found

    @property
    def git(self) -> Git:
        # With no protocol allowed, a partial clone cannot start a transport to fetch what it lacks.
        variables = {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": self.top, "GIT_ALLOW_PROTOCOL": "none"}
        return Git(self.top, _NOTHING_HIDDEN, variables, _TIMEOUT)

    @property
    def stash_log(self) -> str:
        return os.path.join(self.common_dir, "logs", "refs", "stash")

    def head(self) -> str | None:
        """None while HEAD is unborn."""
        reply = self.git.attempt("rev-parse", "--quiet", "--verify", "HEAD^{commit}")
        if reply.code == 1 and not reply.stderr and self.git.attempt("rev-parse", "--verify", "HEAD").code:
            return None  # Otherwise HEAD names a commit that is missing.
        return reply.checked().decode().strip()

    def settings(self) -> tuple[Setting, ...]:
        fields = self.git.fields("config", "--list", "--show-scope", "-z")
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return tuple(Setting(scope, *text.partition("\n")[::2]) for scope, text in pairs if scope != "command")

    def start_status(self, settings: tuple[Setting, ...], *paths: str, submodules: bool = False) -> RunningGit:
        """git status runs clean filters on files that it cannot judge by their times, so none is left on."""
        off = [
            (f"filter.{name}.{key}", value)
            for name in filter_names(settings)
            for key, value in (("clean", ""), ("process", ""), ("required", "false"))
        ]
        return self.git.configured(*off).start(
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
        """Whether other worktrees use the same hooks and config."""
        linked = os.path.join(self.common_dir, "worktrees")
        return os.path.isdir(linked) and bool(os.listdir(linked))

    def hooks(self, folder: str) -> dict[str, str]:
        """A fingerprint of each hook in a folder."""
        tree, found, folders = Tree(os.path.realpath(folder)), {}, [""]
        while folders:
            below = folders.pop()
            for name, stamp in (tree.listing(below) or Listing()).entries().items():
                if is_folder(stamp):
                    folders.append(f"{below}{name}/")
                elif not name.endswith(".sample"):
                    found[below + name] = f"{stamp[0]:o}:{tree.blob_id(below + name, 'sha256')}"
        return found


def filter_names(settings: tuple[Setting, ...]) -> set[str]:
    return {match[1] for setting in settings if (match := _FILTER.fullmatch(setting.key))}


def value_of(settings: tuple[Setting, ...], key: str) -> str | None:
    return next((setting.value for setting in reversed(settings) if setting.key == key), None)


def read_status(running: RunningGit) -> GitStatus:
    lines = split(running.wait().checked())
    return GitStatus(
        modified=tuple(line[3:] for line in lines if line[1] not in " ?!"),
        staged=tuple(line[3:] for line in lines if line[0] not in " ?!"),
        untracked=tuple(line[3:] for line in lines if line[0] == "?"),
        ignored=tuple(line[3:] for line in lines if line[0] == "!"),
    )
