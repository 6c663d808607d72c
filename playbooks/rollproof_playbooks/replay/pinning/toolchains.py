"""Working out, when a task is pinned, what its command needs in the sandbox."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.grader import dependencies
from rollproof_playbooks.replay.pins.manifest import PinnedDependency, PinnedEnvironment, RunnerName
from rollproof_runtime.process import environment
from rollproof_runtime.process.environment import find_program

_ASK_PYTHON = """
import importlib.util, json, site, sys
found = bool(importlib.util.find_spec("pytest"))
packages = site.getsitepackages() + [path for path in sys.path if path.endswith("-packages")]
print(json.dumps([sys.executable, sys.prefix, sys.base_prefix, packages, found]))
"""
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_NAMES = ("python", "python3")


@dataclass(frozen=True)
class _Python:
    executable: str
    prefix: str
    base_prefix: str
    packages: list[str]
    has_pytest: bool


def discover_toolchain(
    runner: RunnerName, typed: str | None, top: Path, tracked: Collection[str], extra: Iterable[str]
) -> tuple[tuple[str, ...], PinnedEnvironment]:
    """The command as words, and its environment without the hashes."""
    command = _words(typed, top) if typed else ()
    find = _for_pytest if runner is RunnerName.PYTEST else _for_vitest
    command, found = find(command, top, tracked)
    more = []
    for name in extra:
        path = Path(os.path.abspath(top / os.path.expanduser(name)))
        if not path.exists():
            raise RollproofError("BAD_CALL", f"--deps {name}: there is no {path}.")
        more.append(_dependency(path, top))
    # A script of the user's own, beside the repository.
    script = Path(command[0])
    if script.is_absolute() and script.is_file() and not script.is_relative_to(top):
        shown = [*(top / each.path for each in (*found.dependencies, *more)), *map(Path, found.interpreters)]
        if not (dependencies.is_system_path(script) or any(map(script.is_relative_to, shown))):
            more.append(_dependency(script, top))
    unique = {(each.path, each.at): each for each in (*found.dependencies, *more)}
    return command, found.model_copy(update={"dependencies": tuple(unique.values())})


def _words(typed: str, top: Path) -> tuple[str, ...]:
    try:
        words = shlex.split(typed)
    except ValueError as error:
        raise RollproofError("BAD_CALL", f"--command: {error}.") from error
    if not words or {"&&", "||", "|", ";"}.intersection(words):
        raise RollproofError("BAD_CALL", "--command is one program with its arguments. Put any more in a script.")
    if re.match(r"\w+=", words[0]):
        return ("env", *words)
    program = os.path.expanduser(words[0])
    if os.sep in program and not (top / program).exists() and os.path.exists(program):  # Typed from where the user is.
        program = os.path.abspath(program)
    return (program, *words[1:])


def _for_pytest(command: tuple[str, ...], top: Path, _: Collection[str]) -> tuple[tuple[str, ...], PinnedEnvironment]:
    """The Python that the command names, or else the first with pytest: the repository's, PATH's, our own."""
    own = os.pathsep.join([str(top / ".venv/bin"), str(top / "venv/bin")])
    candidates: list[str | None] = []
    for word in dependencies.split_words(command):
        if _PYTHON.fullmatch(name := os.path.basename(word)) or name in ("pytest", "py.test"):
            for found in filter(None, (find_program(word, str(top), path) for path in (own, os.environ.get("PATH")))):
                beside = (os.path.join(os.path.dirname(found), each) for each in _NAMES)
                candidates += [found] if _PYTHON.fullmatch(name) else beside
            if os.sep in word and not candidates:
                raise RollproofError("PROGRAM_NOT_FOUND", f"--command: there is no {word}. Quote a path with spaces.")
            if os.sep in word:
                break
    else:
        candidates += [find_program(name, "/", at) for at in (own, os.environ.get("PATH")) for name in _NAMES]
        candidates.append(sys.executable)
    pythons = (_ask_python(each, top) for each in dict.fromkeys(candidates) if each)
    if (python := next((each for each in pythons if each and each.has_pytest), None)) is None:
        advice = "Install it, or name another with --command 'DIR/bin/python -m pytest'."
        raise RollproofError("PROGRAM_NOT_FOUND", f"No Python with pytest was found. {advice}")
    roots = [Path(python.prefix)] if python.prefix != python.base_prefix else []
    roots += [path for path in map(Path, python.packages) if path.is_dir() and not any(map(path.is_relative_to, roots))]
    return command or (os.path.basename(python.executable), "-m", "pytest"), PinnedEnvironment(
        search_path=(_named(Path(python.executable).parent, top),),
        interpreters=_interpreters(Path(python.base_prefix), Path(python.executable).resolve().parents[1]),
        dependencies=tuple(_dependency(root, top) for root in roots),
    )


def _for_vitest(
    command: tuple[str, ...], top: Path, tracked: Collection[str]
) -> tuple[tuple[str, ...], PinnedEnvironment]:
    packages = {"", *(os.path.dirname(path) for path in tracked if os.path.basename(path) == "package.json")}
    folders = [folder for package in sorted(packages) if (folder := top / package / "node_modules").is_dir()]
    found = [_dependency(folder, top) for folder in folders]
    words = dependencies.split_words(command or ("vitest",))
    programs = [find_program(word, "/", os.environ.get("PATH")) for word in words if word == "vitest" and not folders]
    for path in (Path(word) for word in (*words, *filter(None, programs)) if os.path.isabs(word)):
        if outer := [folder for folder in path.resolve().parents if folder.name == "node_modules"]:
            at = None if any(each.at == "node_modules" for each in found) else "node_modules"
            found += [PinnedDependency(path=str(outer[-1]), at=at)] * all(
                top / each.path != outer[-1] for each in found
            )
    if not found:
        advice = "Install the project's dependencies there first: the grader installs nothing."
        raise RollproofError("PROGRAM_NOT_FOUND", f"{top} has no node_modules. {advice}")
    named = next((word for word in words if word.endswith("/node")), "node")
    if not (
        node := _ask([find_program(named, str(top), os.environ.get("PATH")) or named, "-p", "process.execPath"], top)
    ):
        raise RollproofError("PROGRAM_NOT_FOUND", "node is not on PATH.")
    return command or ("vitest", "run"), PinnedEnvironment(
        search_path=("node_modules/.bin", _named(Path(node).parent, top)),
        interpreters=_interpreters(Path(node).parents[1]),
        dependencies=tuple(found),
    )


def _dependency(path: Path, top: Path) -> PinnedDependency:
    """One that the repository reaches through a link is pinned by where it really is."""
    real = path.resolve()
    if top.is_relative_to(real) or real.is_relative_to(top / ".git"):
        raise RollproofError("BAD_CALL", f"{path} cannot be a dependency: it would show the tests the repository.")
    if path.is_relative_to(top):
        return PinnedDependency(path=_named(real, top), at=_named(path, top))
    return PinnedDependency(path=str(path))


def _interpreters(*prefixes: Path) -> tuple[str, ...]:
    both = {each for prefix in prefixes for each in (prefix, prefix.resolve())}
    return tuple(sorted(str(prefix) for prefix in both if not dependencies.is_system_path(prefix / "bin")))


def _named(path: Path, top: Path) -> str:
    return str(path.relative_to(top) if path.is_relative_to(top) else path)


def _ask_python(program: str, top: Path) -> _Python | None:
    """The program itself is asked, as it may be a version manager's shim."""
    with suppress(TypeError, ValueError):
        return _Python(*json.loads(_ask([program, "-I", "-c", _ASK_PYTHON], top)))
    return None


def _ask(argv: list[str], top: Path) -> str:
    variables = environment.minimal(name for name in os.environ if name.startswith(("PYENV_", "ASDF_", "MISE_")))
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(argv, cwd=top, env=variables, input=b"", capture_output=True, timeout=60, check=True)
        return os.fsdecode(done.stdout).strip()
    return ""
