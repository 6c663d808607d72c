"""Working out, when a task is pinned, what its command needs in the sandbox."""

import os
import re
import shlex
from collections.abc import Collection, Iterable
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.grader.dependencies import is_system_path
from rollproof_playbooks.replay.pins import commands
from rollproof_playbooks.replay.pins.manifest import PinnedDependency, PinnedEnvironment
from rollproof_playbooks.replay.test_runners.interface import TestRunner

_SHELL_OPERATORS = {"&&", "||", "|", ";"}


def discover_toolchain(
    runner: TestRunner, command_line: str | None, top: Path, fix_paths: Collection[str], extra_deps: Iterable[str]
) -> tuple[tuple[str, ...], PinnedEnvironment]:
    """Return the command as words, and its environment. The dependencies are not hashed yet."""
    command = _parse_command(command_line, top) if command_line else ()
    toolchain = runner.find_toolchain(command, top, fix_paths)
    interpreters = _list_interpreters(toolchain.interpreter_prefixes)
    dependencies = [*toolchain.dependencies, *(_parse_dependency(name, top) for name in extra_deps)]

    # The program may be the user's own script, outside the repository.
    program = Path(toolchain.command[0])
    if program.is_absolute() and program.is_file() and not is_system_path(program):
        visible = [top, *(top / dependency.path for dependency in dependencies), *map(Path, interpreters)]
        if not any(map(program.is_relative_to, visible)):
            dependencies.append(commands.make_dependency(program, top))

    unique = {(dependency.path, dependency.at): dependency for dependency in dependencies}
    environment = PinnedEnvironment(
        search_path=toolchain.search_path, interpreters=interpreters, dependencies=tuple(unique.values())
    )
    return toolchain.command, environment


def _parse_command(command_line: str, top: Path) -> tuple[str, ...]:
    try:
        words = shlex.split(command_line)
    except ValueError as error:
        raise RollproofError("BAD_CALL", f"--command: {error}.") from error
    if not words or _SHELL_OPERATORS.intersection(words):
        message = "--command must be one program with its arguments. To run several commands, put them in a script."
        raise RollproofError("BAD_CALL", message)
    first_word, *arguments = words
    if re.match(r"\w+=", first_word):
        return ("env", *words)
    program = os.path.expanduser(first_word)
    if os.sep in program and not (top / program).exists() and os.path.exists(program):
        program = os.path.abspath(program)  # The path is relative to the user's working directory.
    return (program, *arguments)


def _parse_dependency(name: str, top: Path) -> PinnedDependency:
    path = Path(os.path.abspath(top / os.path.expanduser(name)))
    if not path.exists():
        raise RollproofError("BAD_CALL", f"--deps {name}: {path} does not exist.")
    return commands.make_dependency(path, top)


def _list_interpreters(prefixes: Collection[Path]) -> tuple[str, ...]:
    """Return the prefixes and their real paths, except those that the sandbox shows as part of the system."""
    all_prefixes = {*prefixes, *(prefix.resolve() for prefix in prefixes)}
    return tuple(sorted(str(prefix) for prefix in all_prefixes if not is_system_path(prefix / "bin")))
