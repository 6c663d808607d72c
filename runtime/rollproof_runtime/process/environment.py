"""The little that a worker or a verifier inherits."""

import os
from collections.abc import Iterable

_SAFE_VARIABLES = {"HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"}


def minimal(also: Iterable[str] = ()) -> dict[str, str]:
    names = _SAFE_VARIABLES.union(also)
    return {name: value for name, value in os.environ.items() if name in names or name.startswith("LC_")}


def for_runtime_process() -> dict[str, str]:
    """For a keeper or a supervisor, whose environment its worker could read."""
    needed = ("PYTHON", "LD_", "DYLD_", "XDG_CONFIG_HOME", "GIT_EXEC_PATH", "ROLLPROOF_MARK")
    settings = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
    return minimal(name for name in os.environ if name.startswith(needed) or name in settings)


def find_program(name: str, folder: str, search_path: str | None) -> str | None:
    """Where a program is: on the search path if it is a bare name, else absolute or under `folder`."""
    places = [""] if os.sep in name else (search_path or os.defpath).split(os.pathsep)
    for place in places:
        path = os.path.join(folder, place, os.path.expanduser(name))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None
