"""What a playbook's commands inherit: no forge token, and nothing that leads back to the user's checkout."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

_TOKEN_VARIABLES = re.compile(r"(GH|GITHUB)_(\w+_)?(TOKEN|PAT)|ROLLPROOF_(TOKEN|KEY)|ACTIONS_\w+_TOKEN")
_CHECKOUT_VARIABLES = re.compile(
    r"VIRTUAL_ENV(_PROMPT)?|PYTHON(PATH|HOME)|UV_PROJECT(_ENVIRONMENT)?|NODE_PATH|INIT_CWD|(OLD)?PWD|_"
    r"|npm_(package_.*|lifecycle_.*|config_local_prefix)"
    r"|GIT_(?!SSH|SSL_|ASKPASS|CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|AUTHOR_|COMMITTER_|EXEC_PATH).*"
)
_ALWAYS_KEPT = {"HOME", "TMPDIR"}


def without_tokens() -> dict[str, str]:
    """Nor a copy of one under another name."""
    tokens = {value for name, value in os.environ.items() if _TOKEN_VARIABLES.fullmatch(name) and len(value) >= 8}
    return {
        name: value
        for name, value in os.environ.items()
        if not _TOKEN_VARIABLES.fullmatch(name) and value not in tokens
    }


def for_commands(checkouts: Iterable[str], secret_names: Iterable[str] = ()) -> dict[str, str]:
    tops = tuple(os.path.join(os.path.realpath(top), "") for top in checkouts)
    secrets = set(secret_names)
    kept = {}
    for name, value in without_tokens().items():
        if _CHECKOUT_VARIABLES.fullmatch(name) or name in secrets:
            continue
        parts = value.split(os.pathsep)
        clear = [part for part in parts if name in _ALWAYS_KEPT or not _is_under(part, tops)]
        if name == "PATH":
            clear = [part for part in clear if os.path.isabs(part) and not _is_user_python_environment(part, tops)]
        if clear:
            kept[name] = os.pathsep.join(clear)
    return kept


def _is_under(path: str, tops: tuple[str, ...]) -> bool:
    return os.path.isabs(path) and os.path.join(os.path.realpath(path), "").startswith(tops)


def _is_user_python_environment(folder: str, tops: tuple[str, ...]) -> bool:
    """The active virtual environment, or any Python that has the checkout as an editable install."""
    prefix = Path(folder).parent
    if (active := os.environ.get("VIRTUAL_ENV")) and os.path.realpath(active) == os.path.realpath(prefix):
        return True
    if not ((prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists()):
        return False
    for pattern in ("*.pth", "*.egg-link", "*.dist-info/direct_url.json"):
        for path in prefix.glob(f"lib/python*/site-packages/{pattern}"):
            with suppress(OSError):
                named = re.findall(r'(?:^|file://)(/[^\n"]*)', path.read_text(errors="replace"), re.MULTILINE)
                if any(_is_under(unquote(each), tops) for each in named):
                    return True
    return False
