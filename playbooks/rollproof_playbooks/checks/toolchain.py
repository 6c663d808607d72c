"""Describe what a command depends on outside its checkout: its variables, and the versions of the programs it can run.

A program is identified by its file's status. That needs no `--version`, and covers the programs that it runs in turn.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

# These variables differ between terminals or between runs, and say nothing about what a command builds.
_SESSION_VARIABLES = re.compile(
    r"(TERM|TMUX|ITERM|KITTY|ALACRITTY|WEZTERM|GHOSTTY|KONSOLE|GNOME_TERMINAL|VSCODE|VTE|WT|ZELLIJ|STARSHIP|ATUIN)(_.*)?"
    r"|(XDG_SESSION|XDG_SEAT|XDG_VT|DBUS|SSH|ROLLPROOF|GITHUB_RUN|GITHUB_ACTION|GITHUB_STEP)\w*"
    r"|(WAYLAND_)?DISPLAY|XAUTHORITY|WINDOW(ID)?|STY|SHLVL|GPG_TTY|LINES|COLUMNS|COLORTERM|LS_COLORS|NO_COLOR|PS[12]"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|WSL_INTEROP|SECURITYSESSIONID|GITHUB_(ENV|PATH|OUTPUT|STATE)"
)
# The files under HOME that choose a tool's version, or the registry that it installs from.
_SETTINGS_FILES = (
    ".tool-versions",
    ".config/mise/config.toml",
    ".volta/tools/user/platform.json",
    ".rustup/settings.toml",
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
)


def describe(command: str, variables: Mapping[str, str]) -> str:
    """Return text that changes when a variable, a program on PATH or a version manager's choice changes."""
    lines = [f"{name}={value}" for name, value in sorted(variables.items()) if not _SESSION_VARIABLES.fullmatch(name)]
    for path in _list_files(command, variables):
        with suppress(OSError):
            status = os.stat(path)
            lines.append(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ino}")
    return "\0".join(lines)


def _list_files(command: str, variables: Mapping[str, str]) -> Iterator[str]:
    for folder in dict.fromkeys(map(os.path.realpath, variables.get("PATH", os.defpath).split(os.pathsep))):
        with suppress(OSError):
            yield from (f"{folder}/{name}" for name in sorted(os.listdir(folder)) if not name.startswith("."))
        if folder.endswith("/shims"):  # pyenv, rbenv and nodenv keep their choice beside their shims.
            yield f"{os.path.dirname(folder)}/version"
    yield from (f"{variables.get('HOME')}/{name}" for name in _SETTINGS_FILES)
    for path in re.findall(r"(?<![\w.])/[\w./+-]+", command):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            yield path
