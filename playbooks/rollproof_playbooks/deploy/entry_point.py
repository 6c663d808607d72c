"""Find the file whose code a process runs: its program, or the script or module that its interpreter was given.

Other arguments do not count. A global program can be given a settings file in the checkout, and is still not its code.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from rollproof_evidence.diagnostics import debug, suppress_and_log
from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks.checks.command_runner import capture_output
from rollproof_runtime.process.environment import find_program

_PYTHON = re.compile(r"(python|pypy)[\d.]*[a-z]?", re.IGNORECASE)
# Each interpreter, with its options that take the next word as their value.
_INTERPRETERS = {
    "node": "-r --require --import --loader --experimental-loader --env-file --env-file-if-exists -C --conditions",
    "bun": "-r --preload --env-file --port --cwd",
    "deno": "-c --config --import-map --lock --cert",
    "java": "-cp -classpath --class-path -p --module-path",
    "dotnet": "--depsfile --runtimeconfig",
    "ruby": "-r -I",
    "perl": "-I",
    "php": "-c -d -S -t",
}
_SUBCOMMANDS = ("run", "serve", "exec")
_INLINE_CODE = ("-e", "--eval", "--print")
_PYTHON_VALUE_OPTIONS = ("-W", "-X", "--check-hash-based-pycs")
_APPLICATION_SERVERS = ("uvicorn", "gunicorn", "hypercorn", "daphne", "granian", "fastmcp", "mcp")
"""Python programs that serve the application that an argument names, as `package.module:app` or `server.py`."""
_APPLICATION = re.compile(r"(?P<file>.+\.py)(:\w+)?|(?P<module>\w+(\.\w+)*):[\w.()]+")
_FIND_MODULE = """\
import importlib.machinery, importlib.util, sys
if len(sys.argv) > 2:
    sys.path.insert(0, sys.argv[2])
name, *inner = sys.argv[1].split(".")
spec = importlib.util.find_spec(name)
while spec and inner and spec.submodule_search_locations:
    spec = importlib.machinery.PathFinder.find_spec(inner.pop(0), list(spec.submodule_search_locations))
print(spec.origin or next(iter(spec.submodule_search_locations)) if spec else "")
"""


@dataclass(frozen=True)
class _Launch:
    argv: Sequence[str]
    folders: tuple[Path, ...]
    """Where a relative path may start. The process may have changed its folder since it was started."""
    variables: dict[str, str]

    def find_file(self, word: str, suffixes: Sequence[str] = ("",)) -> Path | None:
        paths = (folder / f"{word}{suffix}" for folder in self.folders for suffix in suffixes)
        return next((path.resolve() for path in paths if os.path.exists(path)), None)


def find_entry(pid: int) -> Path | None:
    """Return the real path of a process's entry program or module, or None if it cannot be observed."""
    with suppress_and_log(psutil.Error, OSError):
        process = psutil.Process(pid)
        program = Path(process.exe())
        launch = _read_launch(process)
        if _PYTHON.fullmatch(program.name):
            return _find_python_entry(launch)
        interpreter = re.sub(r"(js)?[\d.]*(\.exe)?$", "", program.name)
        if interpreter in _INTERPRETERS:
            return _find_script(launch, _INTERPRETERS[interpreter].split())
        parent = process.parent()
        if parent and parent.name() == "go" and "run" in parent.cmdline():  # `go run` builds into a folder of its own.
            return _find_go_package(_read_launch(parent))
        return program
    return None


def _read_launch(process: psutil.Process) -> _Launch:
    variables = process.environ()
    folders = filter(None, (process.cwd(), variables.get("PWD")))
    return _Launch(process.cmdline(), tuple(map(Path, folders)), variables)


def _find_script(launch: _Launch, value_options: Sequence[str]) -> Path | None:
    words = iter(launch.argv[1:])
    for word in words:
        if word in _INLINE_CODE:
            return None
        if word in value_options:
            next(words, None)
        elif not word.startswith("-") and word not in _SUBCOMMANDS:
            return launch.find_file(word, ("", ".js")) if word else None
    return None


def _find_go_package(launch: _Launch) -> Path | None:
    arguments = launch.argv[launch.argv.index("run") + 1 :]
    package = next((word for word in arguments if not word.startswith("-")), "")
    return launch.find_file(package) if package and "@" not in package else None


def _find_python_entry(launch: _Launch) -> Path | None:
    index = 1
    while index < len(launch.argv) and launch.argv[index].startswith("-"):
        option = launch.argv[index]
        if option in _PYTHON_VALUE_OPTIONS:
            index += 1
        elif re.match(r"-[bBdEiIOPqsSuv]*c", option):
            return None
        elif match := re.fullmatch(r"(-[bBdEiIOPqsSuv]*)m(.*)", option):
            interpreter = [*launch.argv[:index], *([match[1]] if match[1] != "-" else [])]
            module, *arguments = filter(None, [match[2], *launch.argv[index + 1 :]])
            if module in _APPLICATION_SERVERS:
                return _find_application(launch, interpreter, arguments)
            return _find_module(launch, interpreter, module)
        index += 1
    if index >= len(launch.argv) or not launch.argv[index]:
        return None
    script, *arguments = launch.argv[index:]
    if os.path.basename(script) in _APPLICATION_SERVERS:
        return _find_application(launch, launch.argv[:index], arguments) or launch.find_file(script)
    return launch.find_file(script)


def _find_application(launch: _Launch, interpreter: Sequence[str], arguments: list[str]) -> Path | None:
    folder = "."
    for previous, word in zip(["", *arguments], arguments, strict=False):
        option, _, value = word.partition("=") if word.startswith("--") else (previous, "", word)
        if option in ("--app-dir", "--chdir"):
            folder = value
    for previous, word in zip(["", *arguments], arguments, strict=False):
        match = _APPLICATION.fullmatch(word)
        if match and previous not in ("-c", "--config", "-b", "--bind") and not word.startswith("-"):
            if match["file"]:
                return launch.find_file(match["file"])
            return _find_module(launch, interpreter, match["module"], folder)
    return None


def _find_module(launch: _Launch, interpreter: Sequence[str], module: str, *first_folder: str) -> Path | None:
    """Ask the process's own interpreter where a module is. The module is not imported."""
    name, *options = interpreter
    for folder in launch.folders:
        program = find_program(name, str(folder), launch.variables.get("PATH"))
        if program is None or not folder.is_dir():
            continue
        try:
            argv = (program, *options, "-c", _FIND_MODULE, module, *first_folder)
            origin = capture_output(argv, folder, launch.variables).rpartition("\n")[2]
        except UnobservableError as error:
            debug(f"Could not find the module {module}: {error.message}")
            continue
        if origin:
            return (folder / origin).resolve()
    return None
