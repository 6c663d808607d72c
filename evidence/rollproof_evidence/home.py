"""Where Rollproof keeps its files: the platform's user folders, or all under ROLLPROOF_HOME."""

import os
from pathlib import Path

import platformdirs

HOME_VARIABLE = "ROLLPROOF_HOME"


def config_dir() -> Path:
    """Return the folder for keys, tokens and settings."""
    return _folder_from_environment("config") or platformdirs.user_config_path("rollproof").resolve()


def data_dir() -> Path:
    """Return the folder for evidence, clones, worktrees and the runtime's state."""
    return _folder_from_environment("data") or platformdirs.user_data_path("rollproof").resolve()


def _folder_from_environment(name: str) -> Path | None:
    home = os.environ.get(HOME_VARIABLE)
    return expand_path(home).resolve() / name if home else None


def expand_path(path: "str | os.PathLike[str]") -> Path:
    """Expand a leading ~. An unknown ~user is left as it is, as in a shell; `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))
