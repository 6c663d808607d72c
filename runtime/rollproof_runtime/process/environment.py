"""The few environment variables that our child processes inherit, and the search for a program."""

import os
from collections.abc import Iterable

from rollproof_evidence.diagnostics import DEBUG_VARIABLE

_SAFE_VARIABLES = {"HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"}
_RUNTIME_PREFIXES = ("PYTHON", "LD_", "DYLD_", "XDG_CONFIG_HOME", "GIT_EXEC_PATH", "ROLLPROOF_MARK")
_RUNTIME_VARIABLES = (
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
    DEBUG_VARIABLE,
    # These two say where a supervisor's crash log goes.
    "ROLLPROOF_HOME",
    "XDG_DATA_HOME",
)


def minimal_environment(extra_names: Iterable[str] = ()) -> dict[str, str]:
    """Return the environment for a worker or a verifier: the safe variables, and those in `extra_names`."""
    names = _SAFE_VARIABLES.union(extra_names)
    return {name: value for name, value in os.environ.items() if name in names or name.startswith("LC_")}


def for_runtime_process() -> dict[str, str]:
    """Return the environment for a reaper or a supervisor. It holds no secrets, because the worker could read it."""
    return minimal_environment(
        name for name in os.environ if name.startswith(_RUNTIME_PREFIXES) or name in _RUNTIME_VARIABLES
    )


def find_program(name: str, folder: str, search_path: str | None) -> str | None:
    """Return a program's path. A bare name is looked up on the search path, and a relative path starts at `folder`."""
    search_folders = [""] if os.sep in name else (search_path or os.defpath).split(os.pathsep)
    for search_folder in search_folders:
        path = os.path.join(folder, search_folder, os.path.expanduser(name))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None
