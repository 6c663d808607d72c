"""Files with ordinary names that take part in starting the tests, and so are tooling."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress

from rollproof_playbooks.replay.grader import dependencies
from rollproof_playbooks.replay.pins.source import SUBMODULE_MODE, SourceRepository

_CONFIGURATION = re.compile(r"(^|/)vite(st)?\.(.*\.)?(config|workspace)\.[cm]?[jt]s$")
_HOOKS = re.compile(r"""(?:setupFiles|globalSetup)["']?\s*:\s*(\[[^\]]*\]|[^\n]*)""")
_QUOTED = re.compile(r"""["'`]([^"'`\n]+)["'`]""")
_IMPORTED = re.compile(r"""(?:from|import|require)[\s(]*["'](\.\.?/[^"'\n]+)["']""")
_ENDINGS = ("", ".ts", ".js", ".mts", ".mjs", "/index.ts", "/index.js")


def named(command: Sequence[str], source: SourceRepository, tree: str) -> set[str]:
    """What the command names, itself or in a package script; and what Vitest's configuration imports or sets up."""
    entries, words = source.list_tree(tree), dependencies.split_words(command)
    if "package.json" in entries and {"npm", "pnpm", "yarn"}.intersection(map(os.path.basename, words)):
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            scripts = json.loads(source.read_blobs([entries["package.json"].blob])[0])["scripts"]
            words += dependencies.split_words(
                scripts.get(f"{when}{word}", "") for word in words for when in ("pre", "")
            )
    inside = (os.path.normpath(word.removeprefix(f"{source.top}/")) for word in words)
    found = {path for path in inside if path in entries and entries[path].mode != SUBMODULE_MODE}
    paths = [path for path in entries if _CONFIGURATION.search(path) or (path in found and "config" in path)]
    for path, content in zip(paths, source.read_blobs([entries[each].blob for each in paths]), strict=True):
        text = os.fsdecode(content)
        for hook in (*_QUOTED.findall(" ".join(_HOOKS.findall(text))), *_IMPORTED.findall(text)):
            stem = os.path.normpath(os.path.join(os.path.dirname(path), hook))
            found.update(each + ending for each in {stem, stem.removesuffix(".js")} for ending in _ENDINGS)
    return found | ({"Makefile"} if "make" in words else set())
