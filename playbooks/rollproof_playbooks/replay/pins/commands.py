"""Inspecting a task's test command: its words, its programs, and the dependencies that a pin records for it."""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from rollproof_evidence.diagnostics import suppress_and_log
from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.pins.manifest import PinnedDependency
from rollproof_runtime.process import environment

_PROBE_TIMEOUT_SECONDS = 60
_VERSION_MANAGER_PREFIXES = ("PYENV_", "ASDF_", "MISE_")


def split_words(command: Iterable[str]) -> list[str]:
    """Return each argument, followed by the words inside it, such as those of a shell script or --config=FILE."""
    words: list[str] = []
    for argument in command:
        inner_words = re.findall(r"[^\s='\";]+", argument)
        words.extend(dict.fromkeys([argument, *inner_words]))
    return words


def probe_program(argv: list[str], top: Path) -> str:
    """Run a program in the repository and return its stdout. Return an empty string if the program fails."""
    variables = environment.minimal_environment(
        name for name in os.environ if name.startswith(_VERSION_MANAGER_PREFIXES)
    )
    with suppress_and_log(OSError, subprocess.SubprocessError):
        result = subprocess.run(
            argv, cwd=top, env=variables, input=b"", capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS, check=True
        )
        return os.fsdecode(result.stdout).strip()
    return ""


def make_dependency(path: Path, top: Path) -> PinnedDependency:
    """Describe a path as a dependency. If the repository reaches it through a link, its real location is pinned."""
    real_path = path.resolve()
    if top.is_relative_to(real_path) or real_path.is_relative_to(top / ".git"):
        raise RollproofError("BAD_CALL", f"{path} cannot be a dependency: it would expose the repository to the tests.")
    if path.is_relative_to(top):
        return PinnedDependency(path=relative_if_inside(real_path, top), at=relative_if_inside(path, top))
    return PinnedDependency(path=str(path))


def relative_if_inside(path: Path, top: Path) -> str:
    """Return the path relative to `top` if it is inside `top`, and unchanged otherwise."""
    return str(path.relative_to(top) if path.is_relative_to(top) else path)
