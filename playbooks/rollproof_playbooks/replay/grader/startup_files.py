"""Finding the files with ordinary names that take part in starting the tests, and are therefore tooling."""

import json
import os
from collections.abc import Sequence

from rollproof_evidence import diagnostics
from rollproof_playbooks.replay.pins import commands
from rollproof_playbooks.replay.pins.source import SUBMODULE_MODE, SourceRepository
from rollproof_playbooks.replay.test_runners.registry import RUNNERS

_PACKAGE_MANAGERS = {"npm", "pnpm", "yarn"}


def find_startup_files(command: Sequence[str], source: SourceRepository, tree: str) -> set[str]:
    """Return the files that the command or its package scripts name, and those that a runner's configuration loads."""
    entries = source.list_tree(tree)
    words = commands.split_words(command)
    if "package.json" in entries and _PACKAGE_MANAGERS.intersection(map(os.path.basename, words)):
        (package_json,) = source.read_blobs([entries["package.json"].blob])
        words += commands.split_words(_select_scripts(package_json, words))
    paths = (os.path.normpath(word.removeprefix(f"{source.top}/")) for word in words)
    command_files = {path for path in paths if path in entries and entries[path].mode != SUBMODULE_MODE}

    startup_files = set(command_files)
    for runner in RUNNERS.values():
        startup_files |= runner.find_startup_files(source, tree, command_files)
    if "make" in words:
        startup_files.add("Makefile")
    return startup_files


def _select_scripts(package_json: bytes, words: Sequence[str]) -> list[str]:
    """Return the scripts that the words name, with their "pre" scripts. A malformed package.json has none."""
    try:
        package = json.loads(package_json)
    except ValueError as error:
        diagnostics.debug(f"package.json is not valid JSON: {error}")
        return []
    match package:
        case {"scripts": dict(scripts)}:
            selected = [scripts.get(name, "") for word in words for name in (f"pre{word}", word)]
            if all(isinstance(script, str) for script in selected):
                return selected
    diagnostics.debug("package.json has no usable scripts.")
    return []
