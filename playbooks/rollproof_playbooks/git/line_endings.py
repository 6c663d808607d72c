"""Cope with a file that was committed with CRLF before .gitattributes marked it as text.

git converts such a file when it reads it, and so reports an edit that nobody made, which stops every rebase. With the
attribute `text=auto`, git leaves a file alone if it was committed with CRLF, and converts any other file as before.
"""

import os
import re
from collections.abc import Collection
from pathlib import Path

from rollproof_runtime.git import Git

_PATHS_PER_COMMAND = 500


def exempt_unnormalized(git: Git, modified: Collection[str]) -> bool:
    """Set `text=auto` on the unnormalized files among those that git reports as modified. Return whether any was."""
    paths = sorted(modified)
    patterns = []
    for start in range(0, len(paths), _PATHS_PER_COMMAND):
        pathspecs = [f":(literal){path}" for path in paths[start : start + _PATHS_PER_COMMAND]]
        for entry in git.read_fields("ls-files", "--eol", "-z", "--", *pathspecs):
            description, _, path = entry.partition("\t")
            in_index, _on_disk, attribute, *_ = description.split()
            if in_index in ("i/crlf", "i/mixed", "i/-text") and attribute == "attr/text":
                patterns.append(_quote_pattern(path))
    if not patterns:
        return False
    attributes = Path(git.read_line("rev-parse", "--path-format=absolute", "--git-path", "info/attributes"))
    attributes.parent.mkdir(exist_ok=True)
    with attributes.open("a") as file:
        file.writelines(f"{pattern} text=auto\n" for pattern in patterns)
    git.try_run("update-index", "-q", "--refresh")
    return True


def _quote_pattern(path: str) -> str:
    """Return a .gitattributes pattern that matches only this path."""
    pattern = os.fsencode("/" + re.sub(r"([*?\[\\])", r"\\\1", path))
    return '"' + "".join(f"\\{byte:03o}" for byte in pattern) + '"'
