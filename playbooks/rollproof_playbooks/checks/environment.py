"""The environment of a playbook's commands. It has no forge token, and nothing that points to the user's checkout."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from rollproof_evidence.diagnostics import suppress_and_log

_TOKEN_VARIABLES = re.compile(r"(GH|GITHUB)_(\w+_)?(TOKEN|PAT)|ROLLPROOF_(TOKEN|KEY)|ACTIONS_\w+_TOKEN")
_CHECKOUT_VARIABLES = re.compile(
    r"VIRTUAL_ENV(_PROMPT)?|PYTHON(PATH|HOME)|UV_PROJECT(_ENVIRONMENT)?|NODE_PATH|INIT_CWD|(OLD)?PWD|_"
    r"|npm_(package_.*|lifecycle_.*|config_local_prefix)"
    r"|GIT_(?!SSH|SSL_|ASKPASS|CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|AUTHOR_|COMMITTER_|EXEC_PATH).*"
)
_ALWAYS_KEPT = {"HOME", "TMPDIR"}


def environment_without_tokens() -> dict[str, str]:
    """Return this process's environment without forge and Rollproof tokens, or copies of them under other names."""
    tokens = {value for name, value in os.environ.items() if _TOKEN_VARIABLES.fullmatch(name) and len(value) >= 8}
    return {
        name: value
        for name, value in os.environ.items()
        if not _TOKEN_VARIABLES.fullmatch(name) and value not in tokens
    }


def build_command_environment(checkouts: Iterable[str], secret_names: Iterable[str] = ()) -> dict[str, str]:
    """Return the environment for commands, without tokens, the named secrets, or any path into `checkouts`."""
    roots = to_roots(checkouts)
    secrets = set(secret_names)
    environment = {}
    for name, value in environment_without_tokens().items():
        if _CHECKOUT_VARIABLES.fullmatch(name) or name in secrets:
            continue
        parts = [part for part in value.split(os.pathsep) if name in _ALWAYS_KEPT or not is_under(part, roots)]
        if name == "PATH":
            parts = [part for part in parts if os.path.isabs(part) and not _is_user_python_environment(part, roots)]
        if parts:
            environment[name] = os.pathsep.join(parts)
    return environment


def to_roots(folders: Iterable[str]) -> tuple[str, ...]:
    """Return the folders' real paths, each with a final slash."""
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


def is_under(path: str, roots: tuple[str, ...]) -> bool:
    return os.path.isabs(path) and os.path.join(os.path.realpath(path), "").startswith(roots)


def _is_user_python_environment(bin_folder: str, roots: tuple[str, ...]) -> bool:
    """Return whether a folder on PATH is in the active virtualenv, or in one with an editable install of a checkout."""
    prefix = Path(bin_folder).parent
    active = os.environ.get("VIRTUAL_ENV")
    if active and os.path.realpath(active) == os.path.realpath(prefix):
        return True
    if not ((prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists()):
        return False
    return any(has_editable_install(site, roots) for site in prefix.glob("lib/python*/site-packages"))


def has_editable_install(site_packages: Path, roots: tuple[str, ...]) -> bool:
    """Return whether a Python's package folder has an editable install of something under `roots`."""
    for pattern in ("*.pth", "*.egg-link", "__editable__*.py", "*.dist-info/direct_url.json"):
        for path in site_packages.glob(pattern):
            with suppress_and_log(OSError):
                targets = re.findall(
                    r"""(?:^|file://|['"])(/[^\n"']*)""", path.read_text(errors="replace"), re.MULTILINE
                )
                if any(is_under(unquote(target), roots) for target in targets):
                    return True
    return False
